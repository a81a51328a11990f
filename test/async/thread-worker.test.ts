import { buildSync } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { ThreadPool } from '../../src/async/thread-pool.ts';

const contents = `import { serve } from '../../src/async/thread-worker.ts';
  serve({ fail(message, fields) { throw Object.assign(new Error(message), fields); } });`;

test('an error from a thread keeps the code of a full disk, and cannot control a terminal', async () => {
  const stdin = { contents, resolveDir: import.meta.dirname };
  const [worker] = buildSync({ stdin, bundle: true, platform: 'node', format: 'esm', write: false }).outputFiles;
  const pool = new ThreadPool(new URL(`data:text/javascript,${encodeURIComponent(worker.text)}`));
  onTestFinished(() => pool.close());
  await expect(pool.run('fail', 'cannot write a\x1bb', { code: 'ENOSPC' })).rejects.toMatchObject({
    code: 'NO_ROOM',
    message: 'cannot write a\\x1bb',
    cause: { code: 'ENOSPC' },
  });
});
