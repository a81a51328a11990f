/** A count of bytes in shared memory that one thread raises and another sleeps on. */

/** Holds twice the count, plus one once it is final, so that a sleeper wakes for either. Can be sent to a thread. */
export type Gauge = BigInt64Array;

export function newGauge(): Gauge {
  return new BigInt64Array(new SharedArrayBuffer(8));
}

export function raise(gauge: Gauge, bytes: number, final = false): void {
  Atomics.store(gauge, 0, BigInt(bytes) * 2n + (final ? 1n : 0n));
  Atomics.notify(gauge, 0);
}

/**
 * Blocks until the count is above `bytes` or final, and returns it. Only for worker threads: a job that is aborted
 * terminates its threads, and that ends the wait.
 */
export function sleepUntilBeyond(gauge: Gauge, bytes: number): number {
  for (;;) {
    const state = Atomics.load(gauge, 0);
    const reached = Number(state / 2n);
    if (reached > bytes || state % 2n === 1n) return reached;
    Atomics.wait(gauge, 0, state);
  }
}
