import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { CONCURRENT_RESOURCES, RequestLimits } from '../../src/fetch/request-limits.ts';

const COUNT = 3 * CONCURRENT_RESOURCES;

test('a resource waits for a permit', async () => {
  const [limits, begun] = [new RequestLimits(), []];
  for (let index = 0; index < COUNT; index++) limits.acquire().then((permit) => begun.push(permit));
  await setImmediate();
  expect(begun).toHaveLength(CONCURRENT_RESOURCES);
  begun[0].release();
  await setImmediate();
  expect(begun).toHaveLength(CONCURRENT_RESOURCES + 1);
});

test('small files all begin, but few read their origin at once, and a failed read gives up its place', async () => {
  const limits = new RequestLimits();
  let [reading, most] = [0, 0];
  async function* read() {
    most = Math.max(most, ++reading);
    yield await setImmediate(Buffer.alloc(1));
    reading--;
    throw new Error('broke off');
  }
  const files = await Promise.all(
    Array.from({ length: COUNT }, async () => (await limits.acquire()).releaseForSmall({ read })),
  );
  const drain = async (file) => {
    for await (const _ of file.read(0, new AbortController().signal));
  };
  expect(await Promise.all(files.map((file) => drain(file).catch((error) => error.message)))).toEqual(
    Array(COUNT).fill('broke off'),
  );
  expect(most).toBe(CONCURRENT_RESOURCES);
});
