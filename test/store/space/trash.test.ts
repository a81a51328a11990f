import { expect, test } from 'vitest';
import { cutIntoBlocks } from '../../../src/content/block.ts';
import { ArrivingFile } from '../../../src/store/downloads/arriving-file.ts';
import { totalDiskBytes } from '../../../src/store/entries/entry.ts';
import { directoryOf, expectBytes } from '../../agent/rig.ts';
import { open, pool, put } from '../rig.ts';

test('a small file may come back while its deletion is still waiting', async () => {
  const store = await open(await directoryOf({}), Infinity);
  const [bytes, pins] = [Buffer.from('again'), store.pin()];
  const entry = await put(store, bytes, pins);
  const staging = store.stage('f', 'the file');
  const file = new ArrivingFile(staging, pool);
  for await (const block of cutIntoBlocks([bytes], 0, pool)) file.put(block);
  await file.seal();
  const content = await file.complete();
  store.catalog.drop(entry);
  const again = await store.files.publish(staging, content, file.manifest, pins);
  await store.trash.emptied();
  expectBytes(store.files.pathOf(again), bytes);
  expect(store.quota.usedBytes).toBe(totalDiskBytes(again));
  await store.close();
});
