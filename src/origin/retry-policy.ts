/** How long an origin is waited for, and how often it is asked again. */

import { DcacheError } from '../api/errors.ts';
import { sleep } from '../async/waiting.ts';

export type RetryPolicy = Readonly<typeof DEFAULT_RETRY_POLICY>;

export const DEFAULT_RETRY_POLICY = {
  // Leaves room for two lost SYN packets.
  connectTimeoutMs: 5_000,
  // Outlasts a NameNode's garbage collection or a disk's spin-up.
  stallTimeoutMs: 20_000,
  // Doubles with each failure, so that a dead origin is reported within three seconds.
  firstBackOffMs: 200,
};

/** Failures in a row, with no progress between them, after which the origin counts as down. */
const MAX_FAILURES = 5;
/** A timeout has used up much of the caller's time already, so only one is retried. */
const MAX_TIMEOUTS = 2;
/** Bounds the sum of an operation's Retry-After waits. A longer outage is left to the job's scheduler. */
const MAX_RETRY_AFTER_MS = 30_000;

/** A failure that may pass if the same request is sent again. */
export class TransientError extends DcacheError {
  constructor(
    code: 'ORIGIN_DOWN' | 'TIMEOUT',
    message: string,
    readonly retryAfterMs = 0,
  ) {
    super(code, message);
  }
}

/** Counts an operation's failures since it last made progress. */
export class BackOff {
  private failures = 0;
  private timeouts = 0;
  private askedWaitMs = 0;

  constructor(private readonly retryPolicy: RetryPolicy) {}

  /** Returns when it is time for the next attempt, or throws `error` if there is to be none. */
  async after(error: unknown, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (!(error instanceof TransientError)) throw error;
    this.askedWaitMs += error.retryAfterMs;
    if (this.askedWaitMs > MAX_RETRY_AFTER_MS) throw error;
    if (++this.failures >= MAX_FAILURES) throw error;
    if (error.code === 'TIMEOUT' && ++this.timeouts >= MAX_TIMEOUTS) throw error;
    // Jitter keeps the nodes of a cluster from coming back in step.
    const backOffMs = this.retryPolicy.firstBackOffMs * 2 ** (this.failures - 1) * (0.5 + Math.random() / 2);
    await sleep(error.retryAfterMs + backOffMs, signal);
  }
}
