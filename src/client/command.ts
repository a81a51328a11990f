/** Runs a command as if this process were it: the standard streams, the signals and the ending are the command's. */
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, existsSync, openSync } from 'node:fs';
import { constants } from 'node:os';
import { delimiter, resolve } from 'node:path';
import { hasCode, messageOf } from '../model/errors.ts';

const FORWARDED = [
  'SIGTERM',
  'SIGHUP',
  'SIGINT',
  'SIGQUIT',
  'SIGUSR1',
  'SIGUSR2',
  'SIGALRM',
  'SIGXCPU',
  'SIGPWR',
] as const;
const WITNESSED_STATUS = 9;

export interface Ending {
  /** As a shell would give it. */
  status: number;
  signal?: NodeJS.Signals;
  /** Why the command did not start. */
  problem?: string;
}

export async function execute(
  program: string,
  args: readonly string[],
  options: SpawnOptions,
  onStart: (pid: number) => void,
): Promise<Ending> {
  let child: ChildProcess | undefined;
  const witness = hasTerminal() ? new Witness() : undefined;
  const forward = async (signal: NodeJS.Signals) => {
    const hasItAlready = (signal === 'SIGINT' || signal === 'SIGQUIT') && (await witness?.wasSignalled());
    if (!hasItAlready) child?.kill(signal);
  };
  for (const signal of FORWARDED) process.on(signal, forward);
  try {
    child = spawn(program, args, { ...options, stdio: 'inherit' });
    if (child.pid) onStart(child.pid);
    const [status, signal] = (await once(child, 'exit')) as [number, NodeJS.Signals | null];
    return signal ? { status: 128 + constants.signals[signal], signal } : { status };
  } catch (error) {
    // A directory in PATH that may not be entered gives "permission denied" too, whether or not it has the program.
    const isInPath = () =>
      (options.env?.PATH ?? '')
        .split(delimiter)
        .some((directory) => existsSync(resolve(`${options.cwd}`, directory, program)));
    if (hasCode(error, 'ENOENT') || (hasCode(error, 'EACCES') && !program.includes('/') && !isInPath()))
      return { status: 127, problem: `${program}: command or interpreter not found` };
    return { status: 126, problem: `${program}: cannot be run (${messageOf(error)})` };
  } finally {
    for (const signal of FORWARDED) process.off(signal, forward);
    witness?.dismiss();
  }
}

/**
 * A terminal signals the whole process group, command included, and a second Ctrl-C would cut its clean-up short. Node
 * does not say who sent a signal, so an idle shell in the group shows whether it came to this process alone.
 */
class Witness {
  private shell = Witness.start();

  private static start() {
    const script = `trap "exit ${WITNESSED_STATUS}" INT QUIT; read line`;
    const shell = spawn('/bin/sh', ['-c', script], { stdio: ['pipe', 'ignore', 'ignore'] });
    const signalled = once(shell, 'exit').then(
      ([status, signal]) => status === WITNESSED_STATUS || signal === 'SIGINT',
      () => false,
    );
    return { stdin: shell.stdin, signalled };
  }

  wasSignalled(): Promise<boolean> {
    const { signalled } = this.shell;
    this.dismiss();
    this.shell = Witness.start();
    return signalled;
  }

  dismiss(): void {
    this.shell.stdin.destroy();
  }
}

function hasTerminal(): boolean {
  try {
    closeSync(openSync('/dev/tty', 'r'));
    return true;
  } catch {
    return false;
  }
}
