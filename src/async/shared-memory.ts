/** Integers that several threads read and change, and a way to wait for a change. */
import { unlessAborted } from './waiting.ts';

/** A wait cannot be cancelled, so one that was given up runs out after this long. */
const MAX_WAIT_MS = 1000;

export function sharedIntegers(count: number): Int32Array {
  return new Int32Array(new SharedArrayBuffer(count * Int32Array.BYTES_PER_ELEMENT));
}

/** Resolves with the integer once it is as wanted. Whoever changes it must call `Atomics.notify`. */
export async function untilShared(
  integers: Int32Array,
  index: number,
  isWanted: (value: number) => boolean,
  signal?: AbortSignal,
): Promise<number> {
  for (;;) {
    const value = Atomics.load(integers, index);
    if (isWanted(value)) return value;
    const changed = Promise.resolve(Atomics.waitAsync(integers, index, value, MAX_WAIT_MS).value);
    await (signal ? unlessAborted(changed, signal) : changed);
  }
}
