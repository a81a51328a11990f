/** Looks for a command's program as exec will, so that `run` can explain a failure before the command replaces it. */
import { accessSync, constants, type Stats, statSync } from 'node:fs';
import { delimiter, isAbsolute, relative, resolve } from 'node:path';
import { hasCode } from '../../api/errors.ts';
import type { Outcome } from './child-command.ts';
import { bytesOf } from './environment.ts';
import type { Task } from './prepare-run.ts';

export function whyNotRunnable(program: string, { dir, environment, resources }: Task): Outcome | undefined {
  // Node cannot read an argument that is not UTF-8, so only the exec can tell.
  if (program.includes('\ufffd')) return undefined;
  const name = relative(dir, resolve(dir, program));
  const packed = resources.find(
    (file) => file.kind !== 'archive' && !file.directory && name.startsWith(`${file.name}/`),
  );
  if (packed) {
    const remedy = 'If it is an archive, name it with --archives to have it unpacked.';
    return { status: 126, problem: `${program} cannot be run, since ${packed.name} is a file. ${remedy}` };
  }

  const isPath = program.includes('/');
  const searched = isPath ? [''] : (environment.get('PATH') ?? '').split(delimiter);
  const flaws: string[] = [];
  for (const directory of searched) {
    const path = directory === '' ? bytesOf(program) : `${directory}/${bytesOf(program)}`;
    const file = Buffer.from(isAbsolute(path) ? path : `${bytesOf(dir)}/${path}`, 'latin1');
    let stats: Stats | undefined;
    try {
      stats = statSync(file, { throwIfNoEntry: isPath });
      if (stats?.isFile()) return void accessSync(file, constants.X_OK);
      if (stats) flaws.push('it is not a file');
    } catch (error) {
      if (stats) flaws.push('it is not executable');
      // A directory in PATH that may not be entered need not have the program.
      else if (isPath && hasCode(error, 'EACCES')) flaws.push('a directory on its path may not be entered');
      else if (isPath && hasCode(error, 'ENOTDIR')) flaws.push('its path goes through a file');
    }
  }
  if (flaws.length === 0) return { status: 127, problem: `${program}: command not found` };
  return { status: 126, problem: `${program} cannot be run, since ${flaws[0]}` };
}
