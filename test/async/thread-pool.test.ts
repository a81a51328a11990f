import { expect, onTestFinished, test } from 'vitest';
import { ThreadPool } from '../../src/async/thread-pool.ts';

const WORKER = `import { parentPort, threadId } from 'node:worker_threads';
  parentPort.on('message', ({ id }) => parentPort.postMessage({ type: 'return', id, value: threadId }));`;

test('a burst of calls leaves four threads behind, and they are used again', async () => {
  const pool = new ThreadPool(new URL(`data:text/javascript,${encodeURIComponent(WORKER)}`));
  onTestFinished(() => pool.close());
  const burst = () => Promise.all(Array.from({ length: 5 }, () => pool.run('id')));
  const first = await burst();
  expect(new Set(first).size).toBe(5);
  expect((await burst()).filter((id) => first.includes(id))).toHaveLength(4);
});
