/** Leaves a cache as fetches of many small files would, through the store's own code and in a fraction of their time. */
import '../../src/async/polyfill.ts';
import { rm } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import { pino } from 'pino';
import { BlockPool, cutIntoBlocks } from '../../src/content/block.ts';
import { keyOf } from '../../src/scheduler/keys.ts';
import { DiskStore } from '../../src/store/disk-store.ts';
import { ArrivingFile } from '../../src/store/downloads/arriving-file.ts';

export async function fillCache(cacheDir: string, entryCount: number, sizeBytes: number): Promise<void> {
  const pool = new BlockPool();
  const removeTree = (path: string) => rm(path, { recursive: true });
  const store = await DiskStore.open({
    cacheDir,
    quotaBytes: Infinity,
    pool,
    removeTree,
    log: pino({ enabled: false }),
  });
  for (let index = 0; index < entryCount; index++) {
    const uri = `https://example.org/datasets/corpus/part-${index}.txt`;
    const [staging, pins] = [store.stage(`part-${index}.txt`, uri), store.pin()];
    const file = new ArrivingFile(staging, pool);
    for await (const block of cutIntoBlocks(bytesOf(uri.padEnd(sizeBytes)), 0, pool)) await file.put(block);
    await file.seal();
    const entry = await store.files.publish(staging, await file.complete(), file.manifest, pins);
    store.catalog.addKey(entry, keyOf(uri, 'first'));
    store.catalog.addUri(entry, uri);
    pins.release();
    await setImmediate(); // The journal is rewritten in the background.
  }
  await store.close();
}

async function* bytesOf(text: string): AsyncIterable<Uint8Array> {
  yield Buffer.from(text);
}
