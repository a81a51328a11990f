import '../../../src/agent/polyfill.ts';
import { expect, test } from 'vitest';
import { BLOCK_BYTES, BlockPool } from '../../../src/content/block.ts';
import { ArrivingFile } from '../../../src/store/downloads/arriving-file.ts';

test('a file that waits for its disk does not claim to be starved of blocks', async () => {
  const [disk, pool] = [Promise.withResolvers(), new BlockPool()];
  const staging = { write: () => disk.promise, checkpoint() {}, retain: () => () => {} };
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
