/** Serves the pool from a worker thread: runs one call at a time, and replies with its result or error. */

import { parentPort } from 'node:worker_threads';
import { classify } from '../api/errors.ts';
import { visible } from '../api/printable.ts';
import type { Call, Methods, Reply } from './thread-pool.ts';

/** Sends a running total to the main thread while a call goes on. */
export function reportProgress(total: number): void {
  reply({ type: 'progress', total });
}

export function serve<Api extends Methods<Api>>(api: Api): void {
  parentPort?.on('message', async ({ method, args }: Call<Api>) => {
    try {
      reply({ type: 'done', result: await Reflect.apply(api[method], api, args) });
    } catch (error) {
      const { code, message, cause } = classify(error);
      // The main thread needs the `code` to tell a full disk. Cloning drops it from an Error, but not from an object.
      const noRoom = code === 'NO_ROOM' && { code: (error as NodeJS.ErrnoException).code };
      // A system error's message holds a path, which came from an archive or a listing.
      reply({ type: 'failed', code, message: visible(message), cause: noRoom || cause });
    }
  });
}

function reply(message: Reply): void {
  parentPort?.postMessage(message);
}
