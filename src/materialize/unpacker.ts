/** Makes, checks and removes read-only trees off the main thread, and decides which job may run when. */

import { chmod } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import pLimit, { type LimitFunction } from 'p-limit';
import { DcacheError } from '../api/errors.ts';
import { ThreadPool } from '../async/thread-pool.ts';
import type { Undeleted } from '../store/io/erase.ts';
import { RingBufferPool } from './input/ring-buffer.ts';
import { JobSupervisor, labelled, type UnpackJob } from './job-supervisor.ts';
import { fingerprintOf } from './tree/tree-checksum.ts';
import { OPEN_MODE, TreeFiles } from './tree/tree-files.ts';
import type { WrittenTree } from './tree/tree-writer.ts';
import type { WorkerMethods } from './worker-methods.ts';

export type { UnpackJob } from './job-supervisor.ts';

/** This many jobs may hold threads while their archives arrive. Any more first wait for their last byte. */
const MAX_ARRIVING_JOBS = 4;
/** At least two complete archives unpack at once, so that a large one holds up no other. */
const MAX_COMPLETE_JOBS = Math.min(4, Math.max(2, Math.floor(availableParallelism() / 2)));
/** Checks and removals each have this limit. They never queue behind jobs, whose `reserve` may wait for them. */
const MAX_WALKS = 2;
/** The main thread checks this many in under a millisecond, which is less than a worker takes to start. */
const MAX_ENTRIES_CHECKED_HERE = 100;
const THREADS_PER_ZIP = 2;

export interface UnpackedTree {
  /** The tree takes at most this much. The last `reserve` may have asked for a little more. */
  readonly diskBytes: number;
  /** This counts files, links and directories, but not the root. */
  readonly entryCount: number;
  readonly fingerprint: string;
}

export class Unpacker {
  readonly #threads: ThreadPool<WorkerMethods>;
  readonly #rings = new RingBufferPool();
  readonly #arriving = pLimit(MAX_ARRIVING_JOBS);
  readonly #complete = pLimit(MAX_COMPLETE_JOBS);
  readonly #checks = pLimit(MAX_WALKS);
  readonly #removals = pLimit(MAX_WALKS);
  readonly #closing = new AbortController();
  readonly #inFlight = new Set<Promise<unknown>>();

  /** `workerUrl` is that of `worker.ts`, as built. */
  constructor(workerUrl: URL) {
    this.#threads = new ThreadPool(workerUrl);
  }

  /** If this rejects, nothing is writing any more and `treeDir` is gone. */
  unpack(job: UnpackJob): Promise<UnpackedTree> {
    return this.#track(this.#unpack(job));
  }

  /** The result equals what `unpack` gave, unless a member has been added, removed or written to. */
  async fingerprint(treeDir: string, expectedEntries = Infinity): Promise<string> {
    if (expectedEntries <= MAX_ENTRIES_CHECKED_HERE) {
      const checksum = new TreeFiles(treeDir).scan(MAX_ENTRIES_CHECKED_HERE);
      if (checksum.entryCount <= MAX_ENTRIES_CHECKED_HERE) return fingerprintOf(checksum);
    }
    const { signal } = this.#closing;
    const scan = () => this.#threads.lend(signal, (take) => take().call('scan', treeDir));
    return fingerprintOf(await this.#track(this.#checks(scan)));
  }

  /** Removes a tree, if it exists, without following links. Resolves with what could not be deleted. */
  remove(treeDir: string): Promise<Undeleted | undefined> {
    // `close` does not end a removal, since a job that it aborts must still leave nothing behind.
    return this.#track(this.#removals(() => this.#threads.run('erase', treeDir)));
  }

  /** Aborts the jobs, waits for their trees to be removed, and ends the threads. */
  async close(): Promise<void> {
    this.#closing.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
    while (this.#inFlight.size > 0) await Promise.allSettled(this.#inFlight);
    await this.#threads.close();
  }

  async #unpack(job: UnpackJob): Promise<UnpackedTree> {
    const supervisor = new JobSupervisor(job, this.#closing.signal);
    try {
      supervisor.signal.throwIfAborted();
      // A thread starts while the first bytes arrive.
      this.#threads.warm(1);
      await chmod(job.treeDir, OPEN_MODE);
      const { diskBytes, checksum } = await this.#schedule(supervisor);
      return { diskBytes, entryCount: checksum.entryCount, fingerprint: fingerprintOf(checksum) };
    } catch (error) {
      const failure = supervisor.signal.aborted && error === supervisor.signal.reason ? error : labelled(error, job);
      await supervisor.stop();
      await this.remove(job.treeDir);
      throw failure;
    }
  }

  async #schedule(supervisor: JobSupervisor): Promise<WrittenTree> {
    const format = await supervisor.detectFormat();
    if (format === 'zip') this.#threads.warm(THREADS_PER_ZIP);
    const write = () =>
      this.#rings.lend((ring) =>
        this.#threads.lend(supervisor.signal, (thread) => supervisor.write(format, { thread, ring })),
      );
    const slotIsFree = this.#arriving.activeCount + this.#arriving.pendingCount < MAX_ARRIVING_JOBS;
    // A zip's index is at its end.
    if (format !== 'zip' && !supervisor.complete && slotIsFree) return this.#arriving(write);
    await supervisor.download();
    return enqueue(this.#complete, supervisor.signal, write);
  }

  #track<T>(work: Promise<T>): Promise<T> {
    const tracked = work.finally(() => this.#inFlight.delete(tracked));
    this.#inFlight.add(tracked);
    return tracked;
  }
}

/** Rejects at once if aborted while it queues. `work` must refuse to start under an aborted signal. */
function enqueue<T>(limit: LimitFunction, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const giveUp = () => reject(signal.reason);
    signal.addEventListener('abort', giveUp);
    limit(() => {
      signal.removeEventListener('abort', giveUp);
      return work();
    }).then(resolve, reject);
  });
}
