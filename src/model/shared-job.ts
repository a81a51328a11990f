/** Work that several callers wait for, and that is done once for them all. */
import { unlessAborted } from './waiting.ts';

/** At most one running job for each key. A job runs to its end, whoever still waits. */
export class JobsByKey<Key, T> {
  private readonly jobs = new Map<Key, { running: Promise<T>; next?: Promise<T> }>();

  /** Shares the job that is running, or else starts one. */
  join(key: Key, work: () => Promise<T>): Promise<T> {
    return this.jobs.get(key)?.running ?? this.start(key, work);
  }

  /** For an answer that must be newer than the question: shares only the one job that follows the running one. */
  joinNext(key: Key, work: () => Promise<T>): Promise<T> {
    const current = this.jobs.get(key);
    if (!current) return this.start(key, work);
    const startNext = () => this.start(key, work);
    current.next ??= current.running.then(startNext, startNext);
    return current.next;
  }

  private start(key: Key, work: () => Promise<T>): Promise<T> {
    const job: { running: Promise<T>; next?: Promise<T> } = { running: work() };
    this.jobs.set(key, job);
    const forget = () => {
      if (!job.next) this.jobs.delete(key);
    };
    job.running.then(forget, forget);
    return job.running;
  }
}

/** A caller that gives up stops nothing, and when the last does, the work is aborted. */
export class SharedJob {
  /** Never rejects. */
  readonly ended: Promise<void>;
  private readonly result: Promise<void>;
  private readonly stop = new AbortController();
  private callerCount = 0;

  constructor(work: (signal: AbortSignal) => Promise<void>) {
    this.result = work(this.stop.signal);
    const end = () => this.stop.abort();
    this.ended = this.result.then(end, end);
  }

  /** Whether a new caller may still join. */
  get isRunning(): boolean {
    return !this.stop.signal.aborted;
  }

  async wait(signal: AbortSignal): Promise<void> {
    this.callerCount++;
    try {
      await unlessAborted(this.result, signal);
    } finally {
      if (--this.callerCount === 0) this.stop.abort();
    }
  }
}
