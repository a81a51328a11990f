/** A worker thread's side of the pool: runs one call at a time, and replies with its result or its error. */

import { parentPort } from 'node:worker_threads';
import { classify, hasCode } from '../api/errors.ts';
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
      // An Error loses its `code` between threads and a plain object keeps it. The main thread must know a full disk.
      const fullDisk = hasCode(error, 'ENOSPC', 'EDQUOT') && { code: (error as NodeJS.ErrnoException).code };
      // A system error's message holds a path, which came from an archive or a listing.
      reply({ type: 'failed', code, message: visible(message), cause: fullDisk || cause });
    }
  });
}

function reply(message: Reply): void {
  parentPort?.postMessage(message);
}
