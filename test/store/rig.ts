/** A store with no agent around it. */
import { pino } from 'pino';
import { BlockPool, cutIntoBlocks } from '../../src/content/block.ts';
import { DiskStore } from '../../src/store/disk-store.ts';
import { ArrivingFile } from '../../src/store/downloads/arriving-file.ts';
import { erase } from '../../src/store/io/erase.ts';

export const pool = new BlockPool();

export function open(cacheDir, quotaBytes = Infinity) {
  const removeTree = async (path) => erase(path);
  return DiskStore.open({ cacheDir, quotaBytes, pool, removeTree, log: pino({ enabled: false }) });
}

export async function put(store, bytes, pins, { announced = true, order = (blocks) => blocks } = {}) {
  const staging = store.stage('f', 'the file', announced ? bytes.length : 0);
  const file = new ArrivingFile(staging, pool);
  staging.reservation.revoked.addEventListener('abort', () => file.fail(staging.reservation.revoked.reason));
  try {
    const blocks = [];
    for await (const block of cutIntoBlocks([bytes], 0, pool)) blocks.push(block);
    for (const block of order(blocks)) {
      await file.put(block);
      await new Promise(setImmediate);
    }
    await file.seal();
    return await store.files.publish(staging, await file.complete(), file.manifest, pins);
  } catch (error) {
    await file.fail(error);
    await staging.end(false);
    throw error;
  }
}

export async function isLeased(store, cid) {
  await store.refresh();
  return store.leases.leased.has(cid);
}
