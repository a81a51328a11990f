/** Work that several callers wait for, and that is done once for them all. */
import { unlessAborted } from './waiting.ts';

/** The signal aborts once every caller has given up. */
type Work<T> = (unwanted: AbortSignal) => Promise<T>;

interface Job<T> {
  readonly result: Promise<T>;
  readonly stop: AbortController;
  callerCount: number;
  /** Set until a job of `joinNext` begins. */
  isQueued?: boolean;
}

/** Runs one job at a time for each key. A caller gives up when its signal aborts, and never if it passes none. */
export class SingleFlight<Key, T> {
  private readonly newest = new Map<Key, Job<T>>();

  /** `stopping` makes every caller that has a signal give up. */
  constructor(private readonly stopping?: AbortSignal) {}

  has(key: Key): boolean {
    return this.wanted(key) !== undefined;
  }

  /** Shares the key's job, or else starts one. */
  join(key: Key, work: Work<T>, signal?: AbortSignal): Promise<T> {
    return this.wait(this.wanted(key) ?? this.start(key, work), signal);
  }

  /** Shares only a job that has yet to begin, for an answer that must be newer than the question. */
  async joinNext(key: Key, work: Work<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    const previous = this.newest.get(key);
    if (previous?.isQueued && this.has(key)) return this.wait(previous, signal);
    const job: Job<T> = this.start(key, async (unwanted) => {
      await previous?.result.catch(() => {});
      unwanted.throwIfAborted();
      job.isQueued = false;
      return work(unwanted);
    });
    job.isQueued = true;
    return this.wait(job, signal);
  }

  /** Lets callers join the key's job by another key too. */
  alias(key: Key, otherKey: Key): void {
    const job = this.wanted(key);
    if (job) this.register(otherKey, job);
  }

  private wanted(key: Key): Job<T> | undefined {
    const job = this.newest.get(key);
    return job?.stop.signal.aborted ? undefined : job;
  }

  private start(key: Key, work: Work<T>): Job<T> {
    const stop = new AbortController();
    return this.register(key, { result: work(stop.signal), stop, callerCount: 0 });
  }

  private register(key: Key, job: Job<T>): Job<T> {
    this.newest.set(key, job);
    const forget = () => this.newest.get(key) === job && this.newest.delete(key);
    job.result.then(forget, forget);
    return job;
  }

  private wait(job: Job<T>, signal: AbortSignal | undefined): Promise<T> {
    job.callerCount++;
    if (!signal) return job.result;
    const result = unlessAborted(job.result, signal);
    return (this.stopping ? unlessAborted(result, this.stopping) : result).catch((error) => {
      if (--job.callerCount === 0) job.stop.abort(error);
      throw error;
    });
  }
}
