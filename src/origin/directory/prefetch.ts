/** Reads a directory's files ahead of their consumer, to hide an origin's latency. */

import { pMapIterable } from 'p-map';
import { allowManyListeners } from '../../async/waiting.ts';

/** Yields the results in order. When the consumer stops, the running reads are aborted and waited for. */
export async function* prefetch<T>(
  items: readonly T[],
  concurrency: number,
  signal: AbortSignal,
  read: (item: T, signal: AbortSignal) => Promise<Uint8Array>,
): AsyncIterable<Uint8Array> {
  const finished = new AbortController();
  const stop = allowManyListeners(AbortSignal.any([signal, finished.signal]));
  const running = new Set<Promise<Uint8Array>>();
  const start = (item: T) => {
    const reading = read(item, stop).finally(() => running.delete(reading));
    running.add(reading);
    return reading;
  };
  try {
    for await (const bytes of pMapIterable(items, start, { concurrency })) {
      signal.throwIfAborted();
      yield bytes;
    }
  } finally {
    finished.abort();
    await Promise.allSettled(running);
  }
}
