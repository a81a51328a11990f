import { expect, test } from 'vitest';
import { RingBufferPool, RingWriter } from '../../../src/materialize/input/ring-buffer.ts';

test("a failed job's ring is lent again, empty, but never to two jobs at once", async () => {
  const rings = new RingBufferPool();
  let first;
  const failing = rings.lend(async (take) => {
    first = take();
    new RingWriter(first).write(Buffer.from('text'));
    throw new Error('failed');
  });
  await expect(failing).rejects.toThrow('failed');
  const [second, third] = await Promise.all([1, 2].map(() => rings.lend(async (take) => take())));
  expect([second.memory === first.memory, third.memory === first.memory]).toEqual([true, false]);
  expect([first.written[0] > 0n, second.written[0]]).toEqual([true, 0n]);
});
