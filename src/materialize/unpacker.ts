/** Makes, checks and removes read-only trees off the main thread, and decides which job may run when. */

import { chmod } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import pLimit, { type LimitFunction } from 'p-limit';
import { DcacheError } from '../api/errors.ts';
import { ThreadPool } from '../async/thread-pool.ts';
import type { Undeleted } from '../store/erase.ts';
import { Rings } from './input/ring-buffer.ts';
import type { Tasks } from './tasks.ts';
import { OPEN_MODE, Tree } from './tree/tree.ts';
import { fingerprintOf } from './tree/tree-checksum.ts';
import type { Written } from './tree/tree-writer.ts';
import { labelled, Unpacking, type UnpackJob } from './unpacking.ts';

export type { ArchiveSource, UnpackJob } from './unpacking.ts';

/** Jobs that may hold threads while their archives arrive. Any more wait for their last byte, holding none. */
const MAX_ARRIVING_JOBS = 4;
/** Jobs whose archives are complete. At least two, so that one large archive holds up no other. */
const MAX_COMPLETE_JOBS = Math.min(4, Math.max(2, Math.floor(availableParallelism() / 2)));
/** For checks and for removals, each. They never queue behind jobs, since a job's `reserve` may wait for them. */
const MAX_WALKS = 2;
/** Takes the main thread under a millisecond, where a worker might first have to be started. */
const MAX_ENTRIES_CHECKED_HERE = 100;
const THREADS_PER_ZIP = 2;

export interface UnpackedTree {
  /** What the tree takes at most. The last `reserve` may have asked for a little more. */
  readonly diskBytes: number;
  /** Files, links and directories, less the root. */
  readonly entryCount: number;
  readonly fingerprint: string;
}

export class Unpacker {
  readonly #threads: ThreadPool<Tasks>;
  readonly #rings = new Rings();
  readonly #arriving = pLimit(MAX_ARRIVING_JOBS);
  readonly #complete = pLimit(MAX_COMPLETE_JOBS);
  readonly #checks = pLimit(MAX_WALKS);
  readonly #removals = pLimit(MAX_WALKS);
  readonly #closing = new AbortController();
  readonly #underWay = new Set<Promise<unknown>>();

  /** `workerUrl` is that of `worker.ts`, as built. */
  constructor(workerUrl: URL) {
    this.#threads = new ThreadPool(workerUrl);
  }

  /** If this rejects, nothing is writing any more and `treeDir` is gone. */
  unpack(job: UnpackJob): Promise<UnpackedTree> {
    return this.#track(this.#unpack(job));
  }

  /** Equals what `unpack` gave, unless a member has been added, removed or written to. */
  async fingerprint(treeDir: string, expectedEntries = Infinity): Promise<string> {
    if (expectedEntries <= MAX_ENTRIES_CHECKED_HERE) {
      const tally = new Tree(treeDir).survey(MAX_ENTRIES_CHECKED_HERE);
      if (tally.entryCount <= MAX_ENTRIES_CHECKED_HERE) return fingerprintOf(tally);
    }
    const { signal } = this.#closing;
    const survey = () => this.#threads.lend(signal, (take) => take().run('survey', treeDir));
    return fingerprintOf(await this.#track(this.#checks(survey)));
  }

  /** Never follows a link. A tree that is already gone is success. Resolves with what could not be deleted. */
  remove(treeDir: string): Promise<Undeleted | undefined> {
    // Not ended by `close`: a job that it aborts must still leave nothing behind.
    return this.#track(this.#removals(() => this.#threads.run('erase', treeDir)));
  }

  /** Aborts the jobs, waits for their trees to be removed, and ends the threads. */
  async close(): Promise<void> {
    this.#closing.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
    while (this.#underWay.size > 0) await Promise.allSettled(this.#underWay);
    await this.#threads.close();
  }

  async #unpack(job: UnpackJob): Promise<UnpackedTree> {
    const unpacking = new Unpacking(job, this.#closing.signal);
    try {
      unpacking.signal.throwIfAborted();
      // A thread starts while the first bytes arrive.
      this.#threads.warm(1);
      await chmod(job.treeDir, OPEN_MODE);
      const { diskBytes, tally } = await this.#schedule(unpacking);
      return { diskBytes, entryCount: tally.entryCount, fingerprint: fingerprintOf(tally) };
    } catch (error) {
      const failure = unpacking.signal.aborted && error === unpacking.signal.reason ? error : labelled(error, job);
      await unpacking.stop();
      await this.remove(job.treeDir);
      throw failure;
    }
  }

  async #schedule(unpacking: Unpacking): Promise<Written> {
    const format = await unpacking.detectFormat();
    if (format === 'zip') this.#threads.warm(THREADS_PER_ZIP);
    const write = () =>
      this.#rings.lend((takeRing) =>
        this.#threads.lend(unpacking.signal, (take) => unpacking.write(format, take, takeRing)),
      );
    const placeIsFree = this.#arriving.activeCount + this.#arriving.pendingCount < MAX_ARRIVING_JOBS;
    // A zip's index is at its end.
    if (format !== 'zip' && !unpacking.complete && placeIsFree) return this.#arriving(write);
    await unpacking.download();
    return inTurn(this.#complete, unpacking.signal, write);
  }

  #track<T>(work: Promise<T>): Promise<T> {
    const tracked = work.finally(() => this.#underWay.delete(tracked));
    this.#underWay.add(tracked);
    return tracked;
  }
}

/** Rejects at once if aborted while it queues. `work` must refuse to start under an aborted signal. */
function inTurn<T>(limit: LimitFunction, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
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
