/** Checks that a run's command can be started, and runs it as a child where no launcher can exec it. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants as fileModes, type Stats, statSync } from 'node:fs';
import { constants } from 'node:os';
import { delimiter, isAbsolute, relative, resolve } from 'node:path';
import { hasCode, messageOf } from '../../api/errors.ts';
import { processIdOf, statusFieldsOf } from '../../os/process-id.ts';
import { bytesOf, textOf } from './environment.ts';
import { KEYBOARD_SIGNALS } from './launcher.ts';
import type { Task } from './task.ts';
import { startWatcher } from './watcher.ts';

const FORWARDED = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGALRM', 'SIGXCPU', 'SIGPWR'];

interface Outcome {
  /** The exit status that a shell would give. */
  status: number;
  signal?: NodeJS.Signals;
  /** Why the command did not start. */
  problem?: string;
}

/** Looks for the program as exec will, so that `run` can explain a failure before the command replaces it. */
export function whyNotRunnable(program: string, { dir, environment, resources }: Task): Outcome | undefined {
  // Node cannot read an argument that is not UTF-8, so only the exec can tell.
  if (program.includes('\ufffd')) return undefined;
  const name = relative(dir, resolve(dir, program));
  const files = resources.filter(({ kind, directory }) => kind !== 'archive' && !directory);
  const packed = files.find((file) => name.startsWith(`${file.name}/`));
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
      if (stats?.isFile()) return void accessSync(file, fileModes.X_OK);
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

/** `run` has no launcher as process 1, or as `node dcache-p2p.cjs`. */
export async function runAsChild([program = '', ...args]: readonly string[], task: Task): Promise<Outcome> {
  // The title hides the arguments, which may hold a password.
  process.title = 'dcache-p2p run';
  const env = Object.fromEntries([...task.environment].map((entry) => entry.map(textOf)));
  let send: ((signal: NodeJS.Signals) => void) | undefined;
  let stopWatcher: (() => void) | undefined;
  // A terminal signals its whole foreground group, and a second Ctrl-C would cut the command's clean-up short.
  const forward = (signal: NodeJS.Signals) => (KEYBOARD_SIGNALS.includes(signal) && isInForeground()) || send?.(signal);
  for (const signal of FORWARDED) process.on(signal, forward);
  try {
    const child = spawn(program, args, { cwd: task.dir, env, stdio: 'inherit' });
    send = (signal) => child.kill(signal);
    if (child.pid) stopWatcher = startWatcher({ ...task.state, child: processIdOf(child.pid) });
    const [status, signal] = (await once(child, 'exit')) as [number, NodeJS.Signals | null];
    return signal ? { status: 128 + constants.signals[signal], signal } : { status };
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return { status: 127, problem: `${program}: its interpreter was not found` };
    return { status: 126, problem: `${program} cannot be run (${messageOf(error)})` };
  } finally {
    for (const signal of FORWARDED) process.off(signal, forward);
    stopWatcher?.();
  }
}

function isInForeground(): boolean {
  const [, , group, , , foregroundGroup] = statusFieldsOf(process.pid) ?? [];
  return group === foregroundGroup;
}
