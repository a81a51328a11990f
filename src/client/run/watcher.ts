/**
 * The watcher: a small shell that outlives a run's command, since the command has taken the place of `run` itself.
 * It keeps the run's notice and lease fresh, and has the links removed afterwards. It shares no descriptor, terminal
 * or process group with the command. Nothing else relies on it: a scheduler may kill it together with the command,
 * and the next task in the directory then does its work.
 */
import { closeSync, existsSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isRunning, type ProcessId } from '../../os/process-id.ts';
import { RENEW_MS } from '../task-directory/marker-files.ts';
import { namesIn, quietly } from '../task-directory/placing.ts';
import { runsRemoveLinks } from '../task-directory/sweep.ts';
import { giveUp, type Holdings, renew } from './run-leases.ts';

/** The first argument by which the shell calls this program back. */
export const WATCHER_FLAG = '--watcher';
const O_CLOEXEC = 0o2000000;
/** A program may keep a directory open for good. */
const MAX_WALK_MS = 60_000;
const WALK_POLL_MS = 200;

/**
 * Nothing tells a shell that another's child has ended, so it looks: often at first, and then once a second. Time is
 * counted in tenths of a second. The test of the process is that of `processStart`.
 */
const SCRIPT = `trap '' HUP INT QUIT TERM USR1 USR2
pid=$1 start=$2 notice=$3 has_lease=$4 age=0
shift 4
is_running() {
  stat=
  while read -r line; do stat=$line; done <"/proc/$pid/stat"
  set -- \${stat##*) }
  [ "\${20}" = "\${start#*:}" ] && { [ "$1" != Z ] || [ "\${18}" -gt 1 ]; }
}
while is_running; do
  if [ $age -lt 50 ]; then sleep 0.2; age=$((age + 2)); else sleep 1; age=$((age + 10)); fi
  [ $((age % ${RENEW_MS / 100})) = 0 ] && touch -c "$notice"
  [ $((age % ${(3 * RENEW_MS) / 100})) = 0 ] && [ "$has_lease" ] && "$@" renew
done
exec "$@" end`;

interface Watch extends Holdings {
  /** The command, where it is not the owner itself. It must not outlive the owner. */
  readonly child?: ProcessId;
}

/** Every command loads this file, and only a run needs this module. */
export function loadSpawn() {
  return process.getBuiltinModule('node:child_process').spawn;
}

/** Returns the way to stop it. */
export function startWatcher(watch: Watch): () => void {
  const { owner, notice = '', lease } = watch;
  const callback = [process.execPath, join(import.meta.dirname, '../bin/dcache-p2p.cjs'), WATCHER_FLAG];
  const args = [`${owner.pid}`, owner.start, notice, lease ? 'yes' : '', ...callback, JSON.stringify(watch)];
  const watcher = loadSpawn()('/bin/sh', ['-c', 'eval "$SCRIPT"', 'dcache-p2p-watcher', ...args], {
    // The caller's shell options, functions and hooks for Node have no business there, but Node may need its libraries.
    env: { SCRIPT, PATH: `/usr/bin:/bin:${process.env.PATH}`, LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH },
    // By this it finds the directory even if that is renamed, as a script does to commit its output.
    cwd: runsRemoveLinks(watch.dir) ? watch.dir : '/',
    detached: true,
    stdio: 'ignore',
  });
  watcher.on('error', () => {}).unref();
  return () => watcher.kill('SIGKILL');
}

/** What the shell calls back. */
export async function serveWatcher([json = '', step]: readonly string[]): Promise<void> {
  const watch: Watch = JSON.parse(json);
  const { child, notice } = watch;
  if (step === 'renew') return renew(watch);
  if (child && isRunning(child)) process.kill(child.pid, 'SIGKILL');
  const dir = whereIsNow(watch.dir);
  process.chdir('/');
  // `run` has returned by now, and `rm -r` or `tar` would fail if a name that it has listed went away.
  const deadlineMs = Date.now() + MAX_WALK_MS;
  while (isBeingWalked(dir) && Date.now() < deadlineMs) await sleep(WALK_POLL_MS);
  await giveUp({ ...watch, dir, notice: notice && join(dir, relative(watch.dir, notice)) });
}

function whereIsNow(dir: string): string {
  const own = readlinkSync('/proc/self/cwd');
  return own === '/' ? dir : own;
}

/**
 * Node keeps only the first few inherited descriptors from its children. Any other, such as the lock of
 * `exec 200>file; flock 200`, would stay open in the watcher, or in an agent that this process starts.
 */
export function closeInheritedDescriptors(ownerPid: number): void {
  for (const fd of namesIn(`/proc/${ownerPid}/fd`).map(Number)) {
    if (fd <= 2) continue;
    quietly(() => {
      const [, flags = ''] = /^flags:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8')) ?? [];
      if ((Number.parseInt(flags, 8) & O_CLOEXEC) === 0) closeSync(fd);
    });
  }
}

/** Whether some process has the directory open, or one below it. */
function isBeingWalked(dir: string): boolean {
  const isInside = (descriptor: string) => {
    try {
      return `${readlinkSync(descriptor)}/`.startsWith(`${dir}/`) && statSync(descriptor).isDirectory();
    } catch {
      return false;
    }
  };
  const pids = existsSync(dir) ? namesIn('/proc').filter(Number) : [];
  return pids.some((pid) => namesIn(`/proc/${pid}/fd`).some((fd) => isInside(`/proc/${pid}/fd/${fd}`)));
}
