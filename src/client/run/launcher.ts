/**
 * The shell in bin/dcache-p2p.cjs, which waits for this process and then becomes the command by an exec. The command
 * thus has the very descriptors, limits, signals, terminal and process id that `run` was started with.
 */
import { readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { basename } from 'node:path';
import { isRunning, type ProcessId } from '../../os/process-id.ts';
import { bytesOf, type Environment, environmentOf } from './environment.ts';
import type { Task } from './run.ts';

/** The launcher obeys what follows this. Anything before it is from a hook in NODE_OPTIONS, or the like. */
const MARKER = '# dcache-p2p exec';
const ENV = '/usr/bin/env';
/** A shell changes these as it goes, so what this process got says nothing of what the command would get. */
const KEPT_BY_SHELLS = ['_', 'SHLVL', 'PWD', 'OLDPWD'];
/** Signals that are sent to whole process groups. A shell ignores the first two together, for a job in the background. */
export const FROM_KEYS: NodeJS.Signals[] = ['SIGINT', 'SIGQUIT'];
const OTHERS: NodeJS.Signals[] = ['SIGHUP', 'SIGTERM', 'SIGUSR2'];

/**
 * The signals that the caller ignores or blocks, as under `nohup`. Node has forgotten them for this process. While bash
 * waits here it blocks SIGINT and ignores SIGQUIT of its own accord, so neither of those counts.
 */
export function signalsSparing(launcherPid: number): NodeJS.Signals[] {
  const isIn = signalSetsOf(launcherPid);
  const others = OTHERS.filter((signal) => isIn('SigIgn', signal) || isIn('SigBlk', signal));
  return isIn('SigIgn', 'SIGINT') ? [...FROM_KEYS, ...others] : others;
}

/** Whether the launcher has ended, or is a bash that will die of a SIGINT as soon as this process has. */
export function isLauncherOver(launcher: ProcessId): boolean {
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
  // env would take such a program for a variable, so one that changes nothing goes between them.
  const between = command[0]?.includes('=') ? '"$(command -pv nice)" -n 0 --' : '';
  const { exports, args } = envCallFor(environment);
  tellLauncher([
    `shift $(($# - ${command.length}))`,
    `cd -P ${quoted(bytesOf(dir))} || exit 125`,
    ...exports.map((assignment) => `export ${quoted(assignment)}`),
    `exec ${ENV} ${args.map(quoted).join(' ')} ${between} "$@"`,
  ]);
}

export function exitLauncher(status: number): void {
  tellLauncher([`exit ${status}`]);
}

/** The launcher waits for this process to end, so it spends no time on an orderly end. */
function tellLauncher(lines: string[]): never {
  writeFileSync(1, [MARKER, ...lines, ''].join('\n'), 'latin1');
  process.exit();
}

/** A shell adds variables, changes some, and drops those whose names it could not use. env puts all that right. */
function envCallFor(wanted: Environment): { exports: string[]; args: string[] } {
  const fromShell = environmentOf('self');
  const wrong = [...new Set([...KEPT_BY_SHELLS, ...fromShell.keys(), ...wanted.keys()])].filter(
    (name) => KEPT_BY_SHELLS.includes(name) || fromShell.get(name) !== wanted.get(name),
  );
  const unsetting = (names: string[]) => names.flatMap((name) => ['-u', name]);
  const removals = unsetting(wrong.filter((name) => !wanted.has(name)));
  const settings = [...wanted].filter(([name]) => wrong.includes(name));
  if (basename(realpathSync.native(ENV)) === 'busybox')
    return { exports: [], args: [...removals, '--', ...settings.map(([name, value]) => `${name}=${value}`)] };

  // Every user can read a process's arguments, so values go by way of variables, which -S expands. BusyBox has no -S.
  const carriers = settings.map((_, index) => `_dcache_p2p_${index}`);
  const words = settings.map(([name], index) => `'${name.replace(/['\\]/g, '\\$&')}='\${${carriers[index]}}`);
  return {
    exports: settings.map(([, value], index) => `${carriers[index]}=${value}`),
    args: [...removals, ...unsetting(carriers), '-S', `-- ${words.join(' ')}`],
  };
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
