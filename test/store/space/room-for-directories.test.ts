import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { needOfListing, needOfPack } from '../../../src/materialize/pack/directory-need.ts';
import { readStoredEntries } from '../../../src/materialize/pack/pack.ts';
import { diskBytesOf } from '../../../src/store/entries/entry.ts';
import { directoryOf, KiB, MiB, single } from '../../agent/rig.ts';
import { noise } from '../../materialize/builders.ts';
import { open, put } from '../rig.ts';

const shards = (count, sizeBytes = MiB) => ({
  pack: { key: 'kpack', sizeBytes: 100 },
  parts: Array.from({ length: count }, (_, n) => ({ key: `k${n}`, sizeBytes })),
  treeBytes: 8 * KiB,
});

/** A store with a quota of 4 MiB, and one entry that nobody uses. */
async function withEntry(sizeBytes) {
  const store = await open(await directoryOf({}), 4 * MiB);
  const pins = store.pin();
  const entry = await put(store, noise(sizeBytes), pins);
  pins.release();
  return { store, entry, check: (need) => store.requireRoom('s3://b/model', need, store.pin()) };
}

test('a directory that can never fit is refused with its whole need, and nothing is evicted', async () => {
  const { store, check } = await withEntry(2 * MiB);
  await expect(check(shards(6))).rejects.toMatchObject({
    code: 'NO_ROOM',
    message: "s3://b/model needs at least 6.06 MiB, but the whole quota is 4 MiB. Raise the agent's --quota.",
  });
  await check(shards(3));
  expect(store.catalog.entries.size).toBe(1);
  await store.close();
});

test('a directory that leases leave no room for is refused, unless they may hold its own files', async () => {
  const { store, entry, check } = await withEntry(2 * MiB);
  store.leases.extend({ type: 'name', name: 'job', cids: [entry.cid] });
  await expect(check(shards(3))).rejects.toThrow('the lease "job" (2.01 MiB)');
  await check(shards(1, 2 * MiB));
  store.leases.release('job');
  await check(shards(3));
  await store.close();
});

test("a directory's files that are here are pinned, and those that are arriving are not counted twice", async () => {
  const { store, entry, check } = await withEntry(MiB);
  store.catalog.addKey(entry, 'k0');
  await store.quota.reserve('the same directory, for another task').growTo(2 * MiB);
  await check(shards(3));
  expect(store.isInUse(entry.cid)).toBe(true);
  await store.close();
});

test('the need that a listing or a pack gives is what the directory then takes', async () => {
  const root = await directoryOf({ big: noise(MiB), 'd/é': noise(5000) });
  fs.symlinkSync('x'.repeat(70), join(root, 'link'));
  const node = await single();
  const { cid } = await node.fetch(root);
  const listing = [
    { type: 'file', path: 'big', sizeBytes: MiB },
    { type: 'directory', path: 'd' },
    { type: 'file', path: 'd/é', sizeBytes: 5000 },
    { type: 'symlink', path: 'link', target: 'x'.repeat(70) },
  ];
  const directory = join(node.cacheDir, 'v1/files', cid);
  const fd = fs.openSync(join(directory, fs.readdirSync(directory)[0]));
  const sizeBytes = fs.fstatSync(fd).size;
  const needs = [
    needOfListing('kpack', listing, new Map([['big', 'kbig']])),
    await needOfPack({ cid, sizeBytes }, fd, await readStoredEntries(fd)),
  ];
  fs.closeSync(fd);
  for (const { pack, parts, treeBytes } of needs) {
    expect([pack.sizeBytes, parts.length]).toEqual([sizeBytes, 1]);
    expect(diskBytesOf(pack.sizeBytes) + diskBytesOf(parts[0].sizeBytes) + treeBytes).toBe(await node.usedBytes());
  }
});
