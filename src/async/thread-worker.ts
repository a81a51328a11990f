/** Serves a pool from a worker thread, and gives each failure its code. */

import { type MessagePort, parentPort } from 'node:worker_threads';
import { classify } from '../api/errors.ts';
import { visible } from '../api/printable.ts';
import { Channel, type Methods } from './channel.ts';

export function serve<Api extends Methods<Api>>(api: Api): void {
  const classified =
    (method: keyof Api) =>
    async (...args: never[]) => {
      try {
        return await api[method](...args);
      } catch (cause) {
        const error = classify(cause);
        // A system error's message holds a path, which came from an archive or a listing.
        throw Object.assign(error, { message: visible(error.message) });
      }
    };
  new Channel(parentPort as MessagePort, new Proxy(api, { get: (_, method) => classified(method as keyof Api) }));
}
