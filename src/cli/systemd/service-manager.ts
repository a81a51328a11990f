/**
 * Starts and stops the agent as a runtime unit, which lasts until a reboot, and finds out why a start failed. A transient
 * unit would not do: after a `daemon-reload`, systemd 252 garbles `$` and `[` in its commands and drops `ExecStartPre=+`.
 */
import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DcacheError, errorFrom, hasCode, messageOf } from '../../api/errors.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { type Service, unitFile } from './service-unit.ts';

/** This outlasts systemd's own limit of 90 seconds on a start. */
const ANSWER_TIMEOUT_MS = 120_000;
/** Tells this command's unit files from those that it must leave alone. */
const HEADER = '# Written by "dcache-p2p service start".\n';

type Unit = Pick<Service, 'name' | 'ofUser'>;

/** Returns once the agent is ready. A start that fails leaves no unit behind. */
export function startService(service: Service): void {
  const state = stateOf(service);
  const path = unitPathOf(service);
  if (state.LoadState === 'loaded') {
    const { Transient, FragmentPath } = state;
    if (Transient !== 'yes' && (FragmentPath !== path || isForeign(path)))
      throw new DcacheError('NAME_TAKEN', `${FragmentPath} is a permanent unit; start it with systemctl, or remove it`);
    if (isActive(state)) throw alreadyRunning(service);
    if (state.ActiveState === 'failed') stopService(service);
  }

  // Not every user may read the journal, so the agent reports a failure to start in a file as well.
  const report = reportOf(service);
  const text = `${HEADER}${unitFile({ ...service, command: [...service.command, '--json'], report })}\n`;
  try {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text, { flag: state.LoadState === 'loaded' ? 'w' : 'wx', mode: 0o644 });
  } catch (error) {
    throw hasCode(error, 'EEXIST') ? alreadyRunning(service) : refusal(service, messageOf(error));
  }
  // systemd loads a new unit by itself. A reload disturbs the whole machine, so it is only for a stale one.
  const { LoadState, NeedDaemonReload } = stateOf(service);
  if (LoadState !== 'loaded' || NeedDaemonReload === 'yes') systemctl(service, 'daemon-reload');
  const { problem } = systemctlOn(service, 'start');
  if (problem === undefined) return;
  const error = reportedIn(report) ?? unexplained(service, problem);
  stopService(service);
  throw error;
}

/** Returns whether it was running. */
export function stopService(unit: Unit): boolean {
  const state = stateOf(unit);
  const { problem } = systemctlOn(unit, 'stop');
  // systemd refuses to stop a unit that it could not load, but that unit's file must still go.
  if (problem !== undefined && (state.LoadState === 'loaded' || isActive(state))) throw refusal(unit, problem);
  if (!isForeign(unitPathOf(unit))) ignoreErrors(() => rmSync(unitPathOf(unit)));
  // A failed unit stays loaded until it is reset.
  systemctlOn(unit, 'reset-failed');
  ignoreErrors(() => rmSync(reportOf(unit)));
  return isActive(state);
}

export function runtimeRootOf({ ofUser }: Unit): string {
  return ofUser ? process.env.XDG_RUNTIME_DIR || `/run/user/${process.geteuid?.()}` : '/run';
}

function unitPathOf(unit: Unit): string {
  return join(runtimeRootOf(unit), 'systemd', unit.ofUser ? 'user' : 'system', `${unit.name}.service`);
}

function isForeign(path: string): boolean {
  return ignoreErrors(() => readFileSync(path, 'utf8'))?.startsWith(HEADER) === false;
}

function isActive({ ActiveState }: State): boolean {
  return ActiveState !== 'inactive' && ActiveState !== 'failed';
}

function alreadyRunning({ name }: Unit): DcacheError {
  return new DcacheError('NAME_TAKEN', `${name}.service is already running; "service stop" ends it`);
}

function reportOf(unit: Unit): string {
  return join(runtimeRootOf(unit), `${unit.name}.failure`);
}

function reportedIn(path: string): DcacheError | undefined {
  const line = ignoreErrors(() => /^\{"error":.*\}$/m.exec(readFileSync(path, 'utf8'))?.[0]);
  return line ? errorFrom(JSON.parse(line).error) : undefined;
}

/** The agent crashed, or systemd never got as far as running it. */
function unexplained(unit: Unit, problem: string): DcacheError {
  const { LoadState, Result, ExecMainStatus } = stateOf(unit);
  if (LoadState !== 'loaded') return refusal(unit, problem);
  const ending = /code=\w+, (?:status|signal)=(?!0\/)[^)]+/.exec(systemctlOn(unit, 'status', '--lines=0').output)?.[0];
  const log = `journalctl ${unit.ofUser ? '--user-unit' : '--unit'} ${unit.name}`;
  const message = `the agent did not start (${ending ?? `${Result}, status ${ExecMainStatus}`}); see "${log}"`;
  return new DcacheError(Result === 'timeout' ? 'TIMEOUT' : 'CONFIG', message);
}

function refusal({ ofUser }: Unit, problem: string): DcacheError {
  if (!ofUser && process.geteuid?.() !== 0)
    return new DcacheError('FORBIDDEN', `the system's service needs root, so use sudo or --user: ${problem}`);
  return new DcacheError('CONFIG', `systemd did not take the request: ${problem}`);
}

type State = Record<string, string | undefined>;

function stateOf(unit: Unit): State {
  const properties = 'LoadState,ActiveState,Transient,FragmentPath,NeedDaemonReload,Result,ExecMainStatus';
  const { output, problem } = systemctlOn(unit, 'show', `--property=${properties}`);
  if (problem !== undefined) throw refusal(unit, problem);
  return Object.fromEntries([...output.matchAll(/^(\w+)=(.*)$/gm)].map(([, name, value]) => [name, value]));
}

function systemctlOn(unit: Unit, ...args: string[]) {
  return systemctl(unit, ...args, `${unit.name}.service`);
}

function systemctl({ ofUser }: Unit, ...args: string[]): { output: string; problem?: string } {
  const { error, status, stdout, stderr } = spawnSync('systemctl', [...(ofUser ? ['--user'] : []), ...args], {
    encoding: 'utf8',
    timeout: ANSWER_TIMEOUT_MS,
  });
  if (hasCode(error, 'ETIMEDOUT')) throw new DcacheError('TIMEOUT', 'systemctl did not answer in two minutes');
  if (error) return { output: '', problem: 'cannot run systemctl; without systemd, use "dcache-p2p agent"' };
  return { output: stdout, problem: status === 0 ? undefined : stderr.trim().replaceAll('\n', ' ') };
}
