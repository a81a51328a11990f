/** Runs the command as a child. `run` does so when it has no launcher: as process 1, or as `node dcache-p2p.cjs`. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { hasCode, messageOf } from '../../api/errors.ts';
import { processIdOf, statusFieldsOf } from '../../os/process-id.ts';
import { textOf } from './environment.ts';
import { KEYBOARD_SIGNALS } from './launcher.ts';
import type { Task } from './prepare-run.ts';
import { startWatcher } from './watcher.ts';

const FORWARDED: NodeJS.Signals[] = [
  ...KEYBOARD_SIGNALS,
  'SIGTERM',
  'SIGHUP',
  'SIGUSR1',
  'SIGUSR2',
  'SIGALRM',
  'SIGXCPU',
  'SIGPWR',
];

export interface Outcome {
  /** The exit status that a shell would give. */
  status: number;
  signal?: NodeJS.Signals;
  /** Why the command did not start. */
  problem?: string;
}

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
