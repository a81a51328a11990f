/** Works on several of a directory's entries at a time, to hide an origin's latency. */

import { inTurns } from '../async/in-turns.ts';
import { shared } from './retry-policy.ts';

/** Hides a server's latency without crowding out its other clients. */
const PARALLEL_CALLS = 8;

export function inParallel<T, R>(items: readonly T[], map: (item: T) => Promise<R>): Promise<R[]> {
  return inTurns(items, PARALLEL_CALLS, undefined, map);
}

/** Maps up to `maxAhead` items before the consumer asks for them. Once this has ended, none is being mapped. */
export async function* inOrder<T, R>(
  items: readonly T[],
  maxAhead: number,
  signal: AbortSignal,
  map: (item: T, signal: AbortSignal) => Promise<R>,
): AsyncIterable<R> {
  const finished = new AbortController();
  const stop = shared(AbortSignal.any([signal, finished.signal]));
  const ahead: Promise<R>[] = [];
  try {
    for (let started = 0; started < items.length || ahead.length > 0; ) {
      signal.throwIfAborted();
      for (; ahead.length < maxAhead && started < items.length; started++) {
        const mapping = map(items[started] as T, stop);
        // A failure is thrown when its item's turn comes.
        mapping.catch(() => {});
        ahead.push(mapping);
      }
      yield await (ahead.shift() as Promise<R>);
    }
  } finally {
    finished.abort();
    await Promise.allSettled(ahead);
  }
}
