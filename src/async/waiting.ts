/** Ways to wait that always end when their signal does. */
import { setMaxListeners } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';

/** Settles as the promise does, or rejects with the signal's reason. The work behind the promise goes on. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener('abort', abort);
    promise.then(resolve, reject).then(() => signal.removeEventListener('abort', abort));
  });
}

/** Rejects with the signal's own reason, where Node's timer would wrap it. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return delay(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Stops waiting for work that cannot be cancelled. */
export function deadline<T>(work: Promise<T>, ms: number, late: () => Error, signal?: AbortSignal): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const timed = new Promise<T>((resolve, reject) => {
    timer = setTimeout(() => reject(late()), ms);
    work.then(resolve, reject);
  });
  return (signal ? unlessAborted(timed, allowManyListeners(signal)) : timed).finally(() => clearTimeout(timer));
}

/** Hundreds of files may wait on one signal, which Node would report as a leak. */
export function allowManyListeners(signal: AbortSignal): AbortSignal {
  setMaxListeners(0, signal);
  return signal;
}

/** A condition variable: the owner of some state notifies it after each change. */
export class Condition {
  private readonly waiters = new Set<() => void>();

  notify(): void {
    for (const check of this.waiters) check();
  }

  /** With no signal, the owner's own failure must make `condition` true. */
  until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    if (signal?.aborted) return Promise.reject(signal.reason);
    if (condition()) return Promise.resolve();
    return new Promise((resolve, reject) => {
      const check = () => {
        if (!signal?.aborted && !condition()) return;
        this.waiters.delete(check);
        signal?.removeEventListener('abort', check);
        if (signal?.aborted) reject(signal.reason);
        else resolve();
      };
      this.waiters.add(check);
      signal?.addEventListener('abort', check);
    });
  }
}
