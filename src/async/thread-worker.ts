/** A worker thread's side of the pool: runs one task at a time, and reports how it went. */

import { parentPort } from 'node:worker_threads';
import { classify } from '../api/errors.ts';
import type { Report, Request, TaskSet } from './thread-pool.ts';

/** Tells the main thread a running total, while a task goes on. */
export function announce(total: number): void {
  report({ type: 'total', total });
}

export function serve<Tasks extends TaskSet<Tasks>>(tasks: Tasks): void {
  parentPort?.on('message', async ({ task, args }: Request<Tasks>) => {
    try {
      report({ type: 'done', result: await Reflect.apply(tasks[task], tasks, args) });
    } catch (error) {
      const { code, message, cause } = classify(error);
      // A system error's message holds a path, which came from an archive or a listing.
      report({ type: 'failed', code, message: message.replace(/\p{C}/gu, '?'), cause });
    }
  });
}

function report(message: Report): void {
  parentPort?.postMessage(message);
}
