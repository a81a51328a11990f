/** Work that several callers wait for, and that is done once for them all. */
import { unlessAborted } from './waiting.ts';

/** At most one running job for each key. A job runs to its end, whoever still waits. */
export class SingleFlight<Key, T> {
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

interface QueuedJob<T> {
  readonly answer: Promise<T>;
  readonly stop: AbortController;
  callerCount: number;
  hasBegun: boolean;
}

/** As `JobsByKey.joinNext`, but a job is aborted, or never begun, once no caller waits for it. */
export class AbortableSingleFlight<Key, T> {
  private readonly newest = new Map<Key, QueuedJob<T>>();

  /** `stopping` aborts every job. */
  constructor(private readonly stopping: AbortSignal) {}

  async joinNext(key: Key, signal: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    const newest = this.newest.get(key);
    const job = newest && !newest.hasBegun && newest.callerCount > 0 ? newest : this.queue(key, newest, work);
    job.callerCount++;
    try {
      return await unlessAborted(unlessAborted(job.answer, signal), this.stopping);
    } finally {
      const reason = signal.reason ?? this.stopping.reason;
      if (--job.callerCount === 0 && reason) job.stop.abort(reason);
    }
  }

  private queue(key: Key, previous: QueuedJob<T> | undefined, work: (signal: AbortSignal) => Promise<T>): QueuedJob<T> {
    const stop = new AbortController();
    const begin = () => {
      stop.signal.throwIfAborted();
      job.hasBegun = true;
      return work(stop.signal);
    };
    const answer = Promise.resolve(previous?.answer).then(begin, begin);
    const job: QueuedJob<T> = { answer, stop, callerCount: 0, hasBegun: false };
    this.newest.set(key, job);
    const forget = () => this.newest.get(key) === job && this.newest.delete(key);
    answer.then(forget, forget);
    return job;
  }
}
