import { expect, test } from 'vitest';
import { BLOCK_BYTES, BlockPool, cutIntoBlocks } from '../../../src/content/block.ts';
import { ArrivingFile } from '../../../src/store/downloads/arriving-file.ts';
import { directoryOf, eventually, expectBytes } from '../../agent/rig.ts';
import { noise } from '../../materialize/builders.ts';
import { open, pool, put } from '../rig.ts';

test('a file that waits for its disk does not report that it is waiting for blocks', async () => {
  const [disk, pool] = [Promise.withResolvers(), new BlockPool()];
  const staging = { write: () => disk.promise, async checkpoint() {}, retain: () => () => {} };
  const file = new ArrivingFile(staging, pool);
  const { isStarvedOf } = file.openBlocks();
  let backlog = file.put(pool.take(0, BLOCK_BYTES));
  expect([isStarvedOf(0), isStarvedOf(99)]).toEqual([false, true]);
  for (let index = 1; index < 16; index++) backlog = file.put(pool.take(index, BLOCK_BYTES));
  expect(isStarvedOf(99)).toBe(false);
  disk.resolve();
  await backlog;
  expect(isStarvedOf(99)).toBe(true);
});

test('a stride goes on from the first of its blocks that is missing, even inside a run', () => {
  const file = new ArrivingFile({ async write() {}, async checkpoint() {}, retain: () => () => {} }, pool);
  for (const index of [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 16]) file.put(pool.take(index, BLOCK_BYTES));
  const firsts = [0, 3].map((first) => file.restOf({ first, step: 2, run: 3 }).first);
  expect(firsts).toEqual([8, 15]);
});

test('blocks that are written during a checkpoint are in the next, though no more follow', async () => {
  const [disk, recorded] = [Promise.withResolvers(), []];
  const checkpoint = (_manifest, blocks) => recorded.push(blocks) && disk.promise;
  const file = new ArrivingFile({ async write() {}, checkpoint }, pool);
  file.put(pool.take(0, BLOCK_BYTES));
  await eventually(() => recorded).toEqual([1]);
  file.put(pool.take(1, BLOCK_BYTES));
  await eventually(() => file.written.prefix).toBe(2);
  disk.resolve();
  await eventually(() => recorded).toEqual([1, 2]);
});

test('blocks may arrive in any order', async () => {
  const store = await open(await directoryOf({}), Infinity);
  const bytes = noise(40 * BLOCK_BYTES + 5);
  const entry = await put(store, bytes, store.pin(), { order: (blocks) => blocks.toReversed() });
  expectBytes(store.files.pathOf(entry), bytes);
  expect(await store.files.inspect(entry)).toBe(true);
  await store.close();
});

test('blocks that do not add up to the announced CID are never complete', async () => {
  const store = await open(await directoryOf({}), Infinity);
  const { cid } = await put(store, Buffer.from('right'), store.pin());
  const staging = store.stage('f', 'the file');
  const file = new ArrivingFile(staging, pool);
  for await (const block of cutIntoBlocks([Buffer.from('wrong')], 0, pool)) file.put(block);
  file.expect({ cid, sizeBytes: 5 });
  await expect(file.complete()).rejects.toThrow('do not add up');
  await staging.end(false);
  await store.close();
});
