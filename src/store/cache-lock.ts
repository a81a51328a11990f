/**
 * One agent to a cache. The lock is a listening socket, which the kernel closes however its owner dies and which works
 * across containers. A dead owner's socket cannot be replaced atomically, so each owner takes the next number instead.
 */
import { randomUUID } from 'node:crypto';
import { link, mkdir, readdir, rm } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { hasCode } from '../api/errors.ts';
import { isListening, listenUnix } from '../os/unix-socket.ts';

/** Resolves with a function that unlocks, or with undefined if a live process has the lock. */
export async function tryLock(directory: string): Promise<(() => void) | undefined> {
  await mkdir(directory, { recursive: true, mode: 0o700 });
  const server = createServer((socket) => socket.destroy()).unref();
  const candidate = join(directory, randomUUID());
  await listenUnix(server, candidate);
  for (;;) {
    const earlier = await generations(directory);
    const latest = Math.max(0, ...earlier);
    if (await isListening(join(directory, `${latest}`))) {
      server.close();
      return undefined;
    }
    try {
      await link(candidate, join(directory, `${latest + 1}`));
    } catch (error) {
      if (hasCode(error, 'EEXIST')) continue;
      throw error;
    }
    // A process that was slow to get here may have taken a number that later owners have already cleared away.
    if (Math.max(...(await generations(directory))) !== latest + 1) continue;
    for (const old of [candidate, ...earlier.map((n) => join(directory, `${n}`))]) await rm(old, { force: true });
    return () => server.close();
  }
}

export async function isLocked(directory: string): Promise<boolean> {
  return isListening(join(directory, `${Math.max(0, ...(await generations(directory)))}`));
}

async function generations(directory: string): Promise<number[]> {
  return (await readdir(directory)).filter((name) => /^\d+$/.test(name)).map(Number);
}
