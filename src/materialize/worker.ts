/** The entry point of a worker thread: runs one task at a time and reports how it went. */

import { parentPort } from 'node:worker_threads';
import { classify } from '../model/errors.ts';
import { Tasks } from './tasks.ts';
import type { Report, Request } from './threads.ts';

const report = (message: Report) => parentPort?.postMessage(message);
const tasks = new Tasks((totalBytes) => report({ type: 'room', totalBytes }));

parentPort?.on('message', async ({ task, args }: Request) => {
  try {
    report({ type: 'done', result: await Reflect.apply(tasks[task], tasks, args) });
  } catch (error) {
    const { code, message, cause } = classify(error);
    // A system error's message holds the path, which came from the archive.
    report({ type: 'failed', code, message: message.replace(/\p{C}/gu, '?'), cause });
  }
});
