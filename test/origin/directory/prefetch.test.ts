import { once } from 'node:events';
import { expect, test, vi } from 'vitest';
import { prefetch } from '../../../src/origin/directory/prefetch.ts';
import { signal } from '../harness.ts';

test('a bounded number of items are read ahead, and the reads stop when the consumer does', async () => {
  let mapping = 0;
  const results = prefetch([...Array(500).keys()], 32, signal, async (item, signal) => {
    mapping++;
    if (item > 0) await once(signal, 'abort');
    mapping--;
    return item;
  });
  expect((await results.next()).value).toBe(0);
  await vi.waitFor(() => expect(mapping).toBe(32));
  await results.return();
  expect(mapping).toBe(0);
});
