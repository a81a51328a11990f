/**
 * Looks at paths in tasks' directories, which may be on any mount. A call into a hung mount cannot be cancelled, and would
 * keep one of the threads that all of the agent's file calls share. So calls that may hang are made by a child process.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlink, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import pLimit from 'p-limit';
import { DcacheError } from '../../api/errors.ts';
import { Alarm, systemClock } from '../../async/clock.ts';
import { fileIdOf } from '../../os/file-id.ts';
import { MountTable } from '../../os/mount-table.ts';

const ANSWER_TIMEOUT_MS = 1000;
/** One hung directory may be one server of a parallel file system. With a second, the whole mount counts as hung. */
const MAX_HUNG_PER_MOUNT = 2;
/** Each hung call keeps a process until its mount answers. */
const MAX_HUNG_CALLS = 64;
/** Longer than the time between two sweeps of the leases. */
const IDLE_PROCESS_MS = 60_000;
/** File systems that depend on no server, and so are not worth a process. */
const LOCAL_TYPES = new Set(['ext2', 'ext3', 'ext4', 'xfs', 'btrfs', 'zfs', 'f2fs', 'tmpfs', 'overlay']);
const START_TIMEOUT_MS = 10_000;
/** The child ends by itself when the agent does, since its channel then closes. */
const PROGRAM = `
  const fs = require('node:fs');
  process.on('message', ([call, path]) => {
    try {
      process.send({ result: fs[call + 'Sync'](path, { bigint: true }) });
    } catch ({ code, message }) {
      process.send({ failure: { code, message } });
    }
  });
  process.send({});`;

type Lookup = 'readlink' | 'stat';

interface Answer {
  result?: unknown;
  failure?: { code: string; message: string };
}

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

class LookupProcess {
  private readonly ended = new AbortController();
  private readonly child = spawn(process.execPath, ['--eval', PROGRAM], {
    cwd: '/',
    env: { ...process.env, NODE_OPTIONS: '' },
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    serialization: 'advanced',
  })
    .on('error', () => this.ended.abort())
    .on('exit', () => this.ended.abort());

  get isAlive(): boolean {
    return !this.ended.signal.aborted;
  }

  async started(): Promise<void> {
    const timer = setTimeout(() => this.end(), START_TIMEOUT_MS);
    await this.answer().finally(() => clearTimeout(timer));
  }

  /** Settles as the call of that name in `node:fs` does. */
  async ask(call: Lookup, path: string): Promise<unknown> {
    this.child.send([call, path]);
    const { result, failure } = await this.answer();
    if (failure) throw Object.assign(new Error(), failure);
    return result;
  }

  end(): void {
    this.ended.abort();
    this.child.kill('SIGKILL');
  }

  private async answer(): Promise<Answer> {
    return (await once(this.child, 'message', { signal: this.ended.signal }))[0];
  }
}
