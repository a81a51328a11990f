/**
 * Closes the descriptors that this process inherited. Node hides only the first few from its children, so another, such
 * as the lock of `exec 200>file; flock 200`, would stay open in the watcher or in an automatic agent.
 */
import { closeSync, readFileSync } from 'node:fs';
import { ignoreErrors, namesIn } from './ignore-errors.ts';

const O_CLOEXEC = 0o2000000;

export function closeInheritedDescriptors(ownerPid: number): void {
  for (const fd of namesIn(`/proc/${ownerPid}/fd`).map(Number)) {
    if (fd <= 2) continue;
    ignoreErrors(() => {
      const [, flags = ''] = /^flags:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8')) ?? [];
      if ((Number.parseInt(flags, 8) & O_CLOEXEC) === 0) closeSync(fd);
    });
  }
}
