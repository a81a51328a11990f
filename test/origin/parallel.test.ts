import { once } from 'node:events';
import { expect, test } from 'vitest';
import { inOrder } from '../../src/origin/parallel.ts';
import { signal } from './harness.ts';

test('a bounded number of items are mapped ahead, and they stop when the consumer does', async () => {
  let mapping = 0;
  const results = inOrder([...Array(500).keys()], 32, signal, async (item, signal) => {
    mapping++;
    if (item > 0) await once(signal, 'abort');
    mapping--;
    return item;
  });
  expect((await results.next()).value).toBe(0);
  expect(mapping).toBe(31);
  await results.return();
  expect(mapping).toBe(0);
});
