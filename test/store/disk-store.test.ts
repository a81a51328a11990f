import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { totalDiskBytes } from '../../src/store/entries/entry.ts';
import { directoryOf, expectBytes, KiB } from '../agent/rig.ts';
import { noise } from '../materialize/builders.ts';
import { open, put } from './rig.ts';

/** The bytes of all files, each counted once, at a moment when files may be coming and going. */
function bytesOnDisk(cacheDir) {
  const sizes = new Map();
  const walk = (path) => {
    try {
      const stats = fs.lstatSync(path);
      if (stats.isDirectory()) for (const name of fs.readdirSync(path)) walk(join(path, name));
      else sizes.set(stats.ino, stats.size);
    } catch {}
  };
  for (const area of ['files', 'manifests', 'scratch']) walk(join(cacheDir, 'v1', area));
  return [...sizes.values()].reduce((sum, size) => sum + size, 0);
}

test('under any mix of fetches, the quota holds, nothing leased goes, and no room leaks', async () => {
  const fetch = fc.record({
    seed: fc.nat(5),
    kib: fc.constantFrom(0, 3, 300, 700, 1100),
    announced: fc.boolean(),
    lease: fc.option(fc.nat(2), { freq: 2 }),
  });
  const batch = fc.record({
    fetches: fc.array(fetch, { minLength: 1, maxLength: 5 }),
    release: fc.nat(3),
    restart: fc.boolean(),
  });
  const seen = { noRoom: 0, evictions: 0 };
  const holdsTheQuota = async (batches) => {
    const [cacheDir, quotaBytes] = [await directoryOf({}), 2048 * KiB];
    let store = await open(cacheDir, quotaBytes);
    const leased = new Map();
    for (const { fetches, release, restart } of batches) {
      const before = [...store.catalog.entries.keys()];
      let peakBytes = 0;
      const watch = setInterval(() => {
        peakBytes = Math.max(peakBytes, store.quota.usedBytes, bytesOnDisk(cacheDir));
      });
      await Promise.all(
        fetches.map(async ({ seed, kib, announced, lease }) => {
          const [pins, bytes] = [store.pin(), noise(kib * KiB, seed)];
          try {
            const entry = await put(store, bytes, pins, { announced });
            if (lease === null) return;
            store.leases.extend({ type: 'name', name: `${lease}`, cids: [entry.cid] });
            leased.set(lease, [...(leased.get(lease) ?? []), [store.files.pathOf(entry), bytes]]);
          } catch (error) {
            expect(error.code).toBe('NO_ROOM');
            seen.noRoom++;
          } finally {
            pins.release();
          }
        }),
      ).finally(() => clearInterval(watch));
      await store.trash.emptied();
      seen.evictions += before.filter((cid) => !store.catalog.entries.has(cid)).length;
      if (restart) store = await store.close().then(() => open(cacheDir, quotaBytes));

      expect(peakBytes).toBeLessThanOrEqual(quotaBytes);
      for (const [path, bytes] of [...leased.values()].flat()) expectBytes(path, bytes);
      expect(store.quota.usedBytes).toBe(
        [...store.catalog.entries.values()].reduce((sum, entry) => sum + totalDiskBytes(entry), 0),
      );
      expect(bytesOnDisk(cacheDir)).toBeLessThanOrEqual(store.quota.usedBytes);
      store.leases.release(`${release}`);
      leased.delete(release);
    }
    await store.close();
  };
  await fc.assert(fc.asyncProperty(fc.array(batch, { minLength: 3, maxLength: 8 }), holdsTheQuota), {
    seed: 1,
    numRuns: 25,
  });
  expect(Math.min(seen.noRoom, seen.evictions)).toBeGreaterThan(5);
});

test('a start removes what has no record, and forgets what has no file', async () => {
  const cacheDir = await directoryOf({ 'v1/files/stray/f': 'x', 'v1/scratch/half/f': 'x', 'v1/manifests/stray': 'x' });
  let store = await open(cacheDir, Infinity);
  expect(bytesOnDisk(cacheDir)).toBe(0);
  const { cid } = await put(store, noise(2 * BLOCK_BYTES), store.pin());
  await store.close();
  fs.rmSync(join(cacheDir, 'v1/files', cid), { recursive: true });
  store = await open(cacheDir, Infinity);
  expect([store.catalog.entries.size, store.quota.usedBytes, bytesOnDisk(cacheDir)]).toEqual([0, 0, 0]);
  await store.close();
});
