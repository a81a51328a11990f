/**
 * The watcher is a small shell that cleans up after a run, since `run` itself has been replaced by the command. It renews
 * the run's marker and lease, and has the links removed afterwards. It shares no descriptor, terminal or process group
 * with the command. A scheduler may kill it together with the command; the next task in the directory then cleans up.
 */
import { spawn } from 'node:child_process';
import { existsSync, readlinkSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ownCommand } from '../../config/places.ts';
import { ignoreErrors, namesIn } from '../../os/ignore-errors.ts';
import { isRunning, type ProcessId } from '../../os/process-id.ts';
import { RENEW_MS } from '../task-directory/marker-files.ts';
import { runsRemoveLinks } from '../task-directory/task-directory.ts';
import { endRun, type RunState, renewLease } from './task.ts';

/** The first argument by which the shell calls this program back. */
export const WATCHER_FLAG = '--watcher';
/** The wait for other programs is bounded, since one may keep the directory open for good. */
const MAX_WALK_MS = 60_000;
const WALK_POLL_MS = 200;

/**
 * A shell can wait only for its own children, so it polls: often at first, and then once a second. `age` is in tenths
 * of a second. `is_running` makes the same test as `processStart`.
 */
const SCRIPT = `trap '' HUP INT QUIT TERM USR1 USR2
pid=$1 start=$2 marker=$3 has_lease=$4 age=0
shift 4
is_running() {
  stat=
  while read -r line; do stat=$line; done <"/proc/$pid/stat"
  set -- \${stat##*) }
  [ "\${20}" = "\${start#*:}" ] && { [ "$1" != Z ] || [ "\${18}" -gt 1 ]; }
}
while is_running; do
  if [ $age -lt 50 ]; then sleep 0.2; age=$((age + 2)); else sleep 1; age=$((age + 10)); fi
  [ $((age % ${RENEW_MS / 100})) = 0 ] && touch -c "$marker"
  [ $((age % ${(3 * RENEW_MS) / 100})) = 0 ] && [ "$has_lease" ] && "$@" renew
done
exec "$@" end`;

interface Watch extends RunState {
  /** The command, where it is not the owner itself. It must not outlive the owner. */
  readonly child?: ProcessId;
}

/** Returns a function that stops it. */
export function startWatcher(watch: Watch): () => void {
  const { owner, marker = '', lease } = watch;
  const callback = [...ownCommand(), WATCHER_FLAG, JSON.stringify(watch)];
  const args = [`${owner.pid}`, owner.start, marker, lease ? 'yes' : '', ...callback];
  const watcher = spawn('/bin/sh', ['-c', 'eval "$SCRIPT"', 'dcache-p2p-watcher', ...args], {
    // The caller's shell options, functions and NODE_OPTIONS must not apply, but Node may need its libraries.
    env: { SCRIPT, PATH: `/usr/bin:/bin:${process.env.PATH}`, LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH },
    // The working directory follows a rename, by which a script may commit its output.
    cwd: runsRemoveLinks(watch.dir) ? watch.dir : '/',
    detached: true,
    stdio: 'ignore',
  });
  watcher.on('error', () => {}).unref();
  return () => watcher.kill('SIGKILL');
}

export async function serveWatcher([json = '', step]: readonly string[]): Promise<void> {
  const watch: Watch = JSON.parse(json);
  const { child, marker } = watch;
  if (step === 'renew') return renewLease(watch);
  if (child && isRunning(child)) process.kill(child.pid, 'SIGKILL');
  const cwd = readlinkSync('/proc/self/cwd');
  const dir = cwd === '/' ? watch.dir : cwd;
  process.chdir('/');
  // `run` has returned by now, and `rm -r` or `tar` would fail if a name that it has listed went away.
  const deadlineMs = Date.now() + MAX_WALK_MS;
  while (isBeingWalked(dir) && Date.now() < deadlineMs) await sleep(WALK_POLL_MS);
  await endRun({ ...watch, dir, marker: marker && join(dir, relative(watch.dir, marker)) });
}

/** Whether some process has the directory open, or one below it. */
function isBeingWalked(dir: string): boolean {
  const isInside = (descriptor: string) =>
    ignoreErrors(() => `${readlinkSync(descriptor)}/`.startsWith(`${dir}/`) && statSync(descriptor).isDirectory());
  const pids = existsSync(dir) ? namesIn('/proc').filter(Number) : [];
  return pids.some((pid) => namesIn(`/proc/${pid}/fd`).some((fd) => isInside(`/proc/${pid}/fd/${fd}`)));
}
