/** Cuts a long loop into slices of time, so that it does not block the event loop. */
import { setImmediate } from 'node:timers/promises';

/** The longest that one loop keeps hits and heartbeats waiting. */
const SLICE_MS = 2;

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
