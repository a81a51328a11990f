/** Has systemd start and stop the agent, and finds out why a start failed. */
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DcacheError, hasCode } from '../../api/errors.ts';
import type { Failure } from '../../api/socket-api.ts';
import { quietly } from '../../client/task-directory/placing.ts';
import { runArguments, type Service, unitFile } from './service-unit.ts';

/** Longer than the 90 seconds after which systemd itself gives a start up. */
const ANSWER_TIMEOUT_MS = 120_000;

type Unit = Pick<Service, 'name' | 'ofUser'>;

/** Returns once the agent is ready. A start that fails leaves no unit behind. */
export function startService(service: Service): void {
  const { LoadState, ActiveState, Transient, FragmentPath } = stateOf(service);
  if (LoadState === 'loaded') {
    if (Transient !== 'yes')
      throw new DcacheError('NAME_TAKEN', `${FragmentPath} is a permanent unit; start it with systemctl, or remove it`);
    if (ActiveState !== 'failed')
      throw new DcacheError('NAME_TAKEN', `${service.name}.service is already running; "service stop" ends it`);
    stopService(service);
  }

  // Not every user may read the journal, so the agent reports a failure to start in a file as well.
  const report = reportOf(service);
  const reporting = { ...service, command: [...service.command, '--json'], report };
  const { problem } = ask('systemd-run', service, runArguments(reporting));
  const state = stateOf(service);
  if (problem === undefined) {
    if (state.Transient === 'yes' && state.FragmentPath) mendRecord(state.FragmentPath, reporting);
    return;
  }
  // Either systemd made no unit, or the unit is that of a start which came first.
  if (state.LoadState !== 'loaded' || !problem.includes(`Job for ${service.name}.service`))
    throw refusal(service, problem);
  const error = reportedIn(report) ?? unexplained(service, state);
  stopService(service);
  throw error;
}

/** Returns whether it was running. */
export function stopService(unit: Unit): boolean {
  const { LoadState, ActiveState } = stateOf(unit);
  if (LoadState === 'not-found') return false;
  const { problem } = systemctl(unit, 'stop');
  if (problem !== undefined) throw refusal(unit, problem);
  // A unit that has failed keeps its name until this.
  systemctl(unit, 'reset-failed');
  quietly(() => rmSync(reportOf(unit)));
  return ActiveState !== 'inactive' && ActiveState !== 'failed';
}

export function runtimeRootOf({ ofUser }: Unit): string {
  return ofUser ? process.env.XDG_RUNTIME_DIR || `/run/user/${process.geteuid?.()}` : '/run';
}

/**
 * systemd writes a transient unit down, and reads it back at each `daemon-reload`. Release 252 writes it wrongly: it
 * spoils every `$` and `[` in a command, so reloads and IPv6 peers would break, and it loses `ExecStartPre=+`.
 */
function mendRecord(path: string, service: Service): void {
  // Polkit may let somebody start a unit who may not write its record.
  const { uid, atime, mtimeMs } = statSync(path);
  if (uid !== process.geteuid?.()) return;
  writeFileSync(path, `${unitFile(service)}\n`);
  // A later time would make systemctl ask for a reload.
  utimesSync(path, atime, Math.floor(mtimeMs / 1000));
}

function reportOf(unit: Unit): string {
  return join(runtimeRootOf(unit), `${unit.name}.failure`);
}

function reportedIn(path: string): DcacheError | undefined {
  const line = existsSync(path) && /^\{"error":.*\}$/m.exec(readFileSync(path, 'utf8'))?.[0];
  if (!line) return undefined;
  const { error }: Failure = JSON.parse(line);
  return new DcacheError(error.code, error.message);
}

/** The agent crashed, or systemd never got as far as running it. */
function unexplained(unit: Unit, { Result, ExecMainStatus }: State): DcacheError {
  const ending = /code=\w+, (?:status|signal)=(?!0\/)[^)]+/.exec(systemctl(unit, 'status', '--lines=0').output)?.[0];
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

/** Empty if systemd does not answer. */
function stateOf(unit: Unit): State {
  const { output } = systemctl(
    unit,
    'show',
    '--property=LoadState,ActiveState,Transient,FragmentPath,Result,ExecMainStatus',
  );
  return Object.fromEntries([...output.matchAll(/^(\w+)=(.*)$/gm)].map(([, name, value]) => [name, value]));
}

function systemctl(unit: Unit, ...args: string[]) {
  return ask('systemctl', unit, [...args, `${unit.name}.service`]);
}

function ask(program: string, { ofUser }: Unit, args: string[]): { output: string; problem?: string } {
  const { error, status, stdout, stderr } = spawnSync(program, [...(ofUser ? ['--user'] : []), ...args], {
    encoding: 'utf8',
    timeout: ANSWER_TIMEOUT_MS,
  });
  if (hasCode(error, 'ETIMEDOUT')) throw new DcacheError('TIMEOUT', `${program} did not answer in two minutes`);
  if (error) return { output: '', problem: `cannot run ${program}; without systemd, use "dcache-p2p agent"` };
  return { output: stdout, problem: status === 0 ? undefined : stderr.trim().replaceAll('\n', ' ') };
}
