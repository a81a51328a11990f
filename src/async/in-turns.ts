/** Going through many items without taking all of the machine, or of the event loop. */
import { setImmediate } from 'node:timers/promises';

/** The longest that one loop keeps hits and heartbeats waiting. */
const SLICE_MS = 2;

/** Works on `width` items at a time, and begins no more after a failure, or once the signal has aborted. */
export async function inTurns<T, R>(
  items: readonly T[],
  width: number,
  signal: AbortSignal | undefined,
  work: (item: T) => Promise<R>,
): Promise<R[]> {
  const results: R[] = [];
  // A generator ends for all its consumers when one of them throws.
  const queue = (function* () {
    yield* items.entries();
  })();
  const takeTurns = async () => {
    for (const [index, item] of queue) {
      signal?.throwIfAborted();
      results[index] = await work(item);
    }
  };
  await Promise.all(items.slice(0, width).map(takeTurns));
  return results;
}

/** Returns what a long loop calls at each step. Once a slice has passed, that gives a promise which lets other events in. */
export function slicer(): () => Promise<void> | undefined {
  let sliceEndMs = performance.now() + SLICE_MS;
  const pause = async () => {
    await setImmediate();
    sliceEndMs = performance.now() + SLICE_MS;
  };
  return () => (performance.now() < sliceEndMs ? undefined : pause());
}

/** A synchronous loop that lets other events in between its slices. A Set or a Map may change meanwhile. */
export async function inSlices<T>(items: Iterable<T>, step: (item: T) => void): Promise<void> {
  const pauseIfDue = slicer();
  for (const item of items) {
    step(item);
    const pause = pauseIfDue();
    if (pause) await pause;
  }
}
