/**
 * Looks at paths in tasks' directories, which may be on any mount. A call into a hung mount cannot be cancelled, and would
 * keep one of the threads that all of the agent's file calls share. So calls that may hang are made by a child process.
 */
import { readlink, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import pLimit from 'p-limit';
import { DcacheError } from '../../api/errors.ts';
import { Alarm, systemClock } from '../../async/clock.ts';
import { fileIdOf } from '../../os/file-id.ts';
import { MountTable } from '../../os/mount-table.ts';
import { type Lookup, LookupProcess } from './lookup-process.ts';

const ANSWER_TIMEOUT_MS = 1000;
/** One hung directory may be one server of a parallel file system. With a second, the whole mount counts as hung. */
const MAX_HUNG_PER_MOUNT = 2;
/** Each hung call keeps a process until its mount answers. */
const MAX_HUNG_CALLS = 64;
/** Longer than the time between two sweeps of the leases. */
const IDLE_PROCESS_MS = 60_000;
/** File systems that depend on no server, and so are not worth a process. */
const LOCAL_TYPES = new Set(['ext2', 'ext3', 'ext4', 'xfs', 'btrfs', 'zfs', 'f2fs', 'tmpfs', 'overlay']);

interface HungCall {
  readonly device: bigint | undefined;
  /** Unset if the call has a thread of the agent. */
  readonly child: LookupProcess | undefined;
}

/** Each method rejects with TIMEOUT if the path's mount does not answer. */
export class TaskPaths {
  private readonly mounts = new MountTable();
  /** With one call at a time, a mount that begins to hang blocks only one. */
  private readonly oneAtATime = pLimit(1);
  /** By directory. */
  private readonly hung = new Map<string, HungCall>();
  private readonly idle = new Alarm(systemClock);
  private child: LookupProcess | undefined;
  private isClosed = false;

  readlink(path: string): Promise<string> {
    return this.oneAtATime(() => this.look('readlink', path, () => readlink(path)));
  }

  async fileId(path: string): Promise<string> {
    return fileIdOf(await this.oneAtATime(() => this.look('stat', path, () => stat(path, { bigint: true }))));
  }

  close(): void {
    this.isClosed = true;
    this.idle.clear();
    for (const { child } of [{ child: this.child }, ...this.hung.values()]) child?.end();
  }

  private async look<T>(call: Lookup, path: string, here: () => Promise<T>): Promise<T> {
    const [directory, mount, hung] = [dirname(path), this.mounts.mountOf(path), [...this.hung.values()]];
    const isLocal = LOCAL_TYPES.has(mount?.type ?? '');
    // A name on a local mount may still lead to a hung one through a symlink. That costs one thread at most.
    const needsChild = !isLocal || hung.some(({ child }) => !child);
    const isMountHung = !isLocal && hung.filter(({ device }) => device === mount?.device).length >= MAX_HUNG_PER_MOUNT;
    if (this.isClosed || this.hung.has(directory) || isMountHung || (needsChild && hung.length >= MAX_HUNG_CALLS))
      throw noAnswer(path);
    const child = needsChild ? await this.readyChild() : undefined;
    const answer = child ? (child.ask(call, path) as Promise<T>) : here();
    return new Promise((resolve, reject) => {
      const cancel = systemClock.after(ANSWER_TIMEOUT_MS, () => {
        this.leaveHanging(directory, { device: mount?.device, child }, answer);
        reject(noAnswer(path));
      });
      answer.finally(cancel).then(resolve, reject);
    });
  }

  /** The directory is not asked again until this call has come back. */
  private leaveHanging(directory: string, call: HungCall, answer: Promise<unknown>): void {
    this.hung.set(directory, call);
    if (call.child) this.child = undefined;
    const forget = () => {
      this.hung.delete(directory);
      call.child?.end();
    };
    answer.then(forget, forget);
  }

  private async readyChild(): Promise<LookupProcess> {
    this.idle.set(IDLE_PROCESS_MS, () => this.child?.end());
    if (!this.child?.isAlive) {
      this.child = new LookupProcess();
      // A process that cannot start says nothing about the path, even if its error is "no such file".
      await this.child.started().catch((cause) => {
        throw new DcacheError('TIMEOUT', 'cannot start a process to look at links', { cause });
      });
    }
    return this.child;
  }
}

function noAnswer(path: string): DcacheError {
  return new DcacheError('TIMEOUT', `the file system that holds ${path} does not answer`);
}
