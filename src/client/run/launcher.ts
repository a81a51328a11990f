/**
 * Talks to the launcher: the shell in bin/dcache-p2p.cjs, which waits for this process and then execs the command. The
 * command thus has the same descriptors, limits, signals, terminal and process id that `run` was started with.
 */
import { readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { basename } from 'node:path';
import { shellQuoted } from '../../api/printable.ts';
import { isRunning, type ProcessId } from '../../os/process-id.ts';
import { bytesOf, type Environment, environmentOf } from './environment.ts';
import type { Task } from './task.ts';

/** The launcher evaluates the output after this line. Earlier output may come from a hook in NODE_OPTIONS. */
const SCRIPT_HEADER = '# dcache-p2p exec';
const ENV = '/usr/bin/env';
/** A shell changes these as it runs, so they are always set afresh for the command. */
const SHELL_VARIABLES = ['_', 'SHLVL', 'PWD', 'OLDPWD'];
/** A shell ignores these two together, for a job in the background. */
export const KEYBOARD_SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGQUIT'];
const OTHER_GROUP_SIGNALS: NodeJS.Signals[] = ['SIGHUP', 'SIGTERM', 'SIGUSR2'];

/**
 * The signals that the caller ignores or blocks, as under `nohup`. Node has reset them in this process. While bash
 * waits here it blocks SIGINT and ignores SIGQUIT by itself, so neither of those counts.
 */
export function signalsIgnoredBy(launcherPid: number): NodeJS.Signals[] {
  const isIn = signalSetsOf(launcherPid);
  const others = OTHER_GROUP_SIGNALS.filter((signal) => isIn('SigIgn', signal) || isIn('SigBlk', signal));
  return isIn('SigIgn', 'SIGINT') ? [...KEYBOARD_SIGNALS, ...others] : others;
}

/** Whether the launcher has ended, or is a bash that will die of a SIGINT as soon as this process has. */
export function hasLauncherEnded(launcher: ProcessId): boolean {
  try {
    const isIn = signalSetsOf(launcher.pid);
    return !isRunning(launcher) || (isIn('ShdPnd', 'SIGINT') && !isIn('SigIgn', 'SIGINT'));
  } catch {
    return true;
  }
}

function signalSetsOf(pid: number) {
  const status = readFileSync(`/proc/${pid}/status`, 'latin1');
  return (set: 'SigIgn' | 'SigBlk' | 'ShdPnd', signal: NodeJS.Signals) => {
    const mask = BigInt(`0x${new RegExp(`^${set}:\\s*(\\w+)`, 'm').exec(status)?.[1] ?? 0}`);
    return ((mask >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n;
  };
}

/** The command's words are the launcher's own last arguments, which it still has byte for byte. */
export function handToLauncher({ dir, environment }: Task, command: readonly string[]): void {
  // env would take such a program for a variable, so `nice`, which changes nothing here, goes between them.
  const between = command[0]?.includes('=') ? '"$(command -pv nice)" -n 0 --' : '';
  const { exports, args } = envCallFor(environment);
  tellLauncher([
    `shift $(($# - ${command.length}))`,
    `cd -P ${shellQuoted(bytesOf(dir))} || exit 125`,
    ...exports.map((assignment) => `export ${shellQuoted(assignment)}`),
    `exec ${ENV} ${args.map(shellQuoted).join(' ')} ${between} "$@"`,
  ]);
}

export function exitLauncher(status: number): void {
  tellLauncher([`exit ${status}`]);
}

/** The launcher waits for this process to end, so it exits at once. */
function tellLauncher(lines: string[]): never {
  writeFileSync(1, [SCRIPT_HEADER, ...lines, ''].join('\n'), 'latin1');
  process.exit();
}

/** A shell adds variables, changes some, and drops those whose names it could not use. A call of env undoes all that. */
function envCallFor(wanted: Environment): { exports: string[]; args: string[] } {
  const fromShell = environmentOf('self');
  const wrong = [...new Set([...SHELL_VARIABLES, ...fromShell.keys(), ...wanted.keys()])].filter(
    (name) => SHELL_VARIABLES.includes(name) || fromShell.get(name) !== wanted.get(name),
  );
  const unsetting = (names: string[]) => names.flatMap((name) => ['-u', name]);
  const removals = unsetting(wrong.filter((name) => !wanted.has(name)));
  const settings = [...wanted].filter(([name]) => wrong.includes(name));
  if (basename(realpathSync.native(ENV)) === 'busybox')
    return { exports: [], args: [...removals, '--', ...settings.map(([name, value]) => `${name}=${value}`)] };

  // Every user can read a process's arguments, so values are passed in variables, which -S expands. BusyBox has no -S.
  const carriers = settings.map((_, index) => `_dcache_p2p_${index}`);
  const words = settings.map(([name], index) => `'${name.replace(/['\\]/g, '\\$&')}='\${${carriers[index]}}`);
  return {
    exports: settings.map(([, value], index) => `${carriers[index]}=${value}`),
    args: [...removals, ...unsetting(carriers), '-S', `-- ${words.join(' ')}`],
  };
}
