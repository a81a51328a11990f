/** A watermark is a count of bytes in shared memory, which one thread raises and another sleeps on. */

/** It holds twice the count, plus one once the count is final, so that a sleeper wakes for either change. */
export type Watermark = BigInt64Array;

export function newWatermark(): Watermark {
  return new BigInt64Array(new SharedArrayBuffer(8));
}

export function raise(watermark: Watermark, bytes: number, final = false): void {
  Atomics.store(watermark, 0, BigInt(bytes) * 2n + (final ? 1n : 0n));
  Atomics.notify(watermark, 0);
}

/**
 * Blocks until the count is above `bytes` or final, and returns it. Only a worker thread may call this. An aborted
 * job terminates its threads, and that ends the wait.
 */
export function sleepUntilBeyond(watermark: Watermark, bytes: number): number {
  for (;;) {
    const state = Atomics.load(watermark, 0);
    const reached = Number(state / 2n);
    if (reached > bytes || state % 2n === 1n) return reached;
    Atomics.wait(watermark, 0, state);
  }
}
