import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import * as v from 'valibot';
import { expect, test, vi } from 'vitest';
import { BLOCK_BYTES, cutIntoBlocks } from '../../src/content/block.ts';
import { letGroupPass } from '../../src/store/access-policy.ts';
import { ArrivingFile } from '../../src/store/downloads/arriving-file.ts';
import { Journal } from '../../src/store/durability/journal.ts';
import { totalDiskBytes } from '../../src/store/entries/entry.ts';
import { directoryOf, expectBytes, KiB } from '../agent/rig.ts';
import { noise } from '../materialize/builders.ts';
import { open, pool, put } from './rig.ts';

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
          const [pins, bytes] = [store.pins.open(), noise(kib * KiB, seed)];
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

test('when two growing files cannot both fit, the younger fails', async () => {
  const store = await open(await directoryOf({}), 100 * KiB);
  const [older, younger] = [store.quota.reserve('older'), store.quota.reserve('younger')];
  await Promise.all([older.growTo(40 * KiB), younger.growTo(40 * KiB)]);
  await expect(younger.growTo(70 * KiB)).rejects.toMatchObject({
    code: 'NO_ROOM',
    message: expect.stringContaining('still arriving (40 KiB)'),
  });
  younger.revoked.addEventListener('abort', () => setImmediate(() => younger.release()));
  await older.growTo(70 * KiB);
  expect([younger.revoked.reason.code, store.quota.usedBytes]).toEqual(['NO_ROOM', 70 * KiB]);
  await store.close();
});

test('blocks may arrive in any order', async () => {
  const store = await open(await directoryOf({}), Infinity);
  const bytes = noise(40 * BLOCK_BYTES + 5);
  const entry = await put(store, bytes, store.pins.open(), { order: (blocks) => blocks.toReversed() });
  expectBytes(store.files.pathOf(entry), bytes);
  expect(await store.files.inspect(entry)).toBe(true);
  await store.close();
});

test('blocks that do not add up to the announced CID are never complete', async () => {
  const store = await open(await directoryOf({}), Infinity);
  const { cid } = await put(store, Buffer.from('right'), store.pins.open());
  const staging = store.stage('f', 'the file');
  const file = new ArrivingFile(staging, pool);
  for await (const block of cutIntoBlocks([Buffer.from('wrong')], 0, pool)) file.put(block);
  file.expect({ cid, sizeBytes: 5 });
  await expect(file.complete()).rejects.toThrow('do not add up');
  await staging.end(false);
  await store.close();
});

test('a start removes what has no record, and forgets what has no file', async () => {
  const cacheDir = await directoryOf({ 'v1/files/stray/f': 'x', 'v1/scratch/half/f': 'x', 'v1/manifests/stray': 'x' });
  let store = await open(cacheDir, Infinity);
  expect(bytesOnDisk(cacheDir)).toBe(0);
  const { cid } = await put(store, noise(2 * BLOCK_BYTES), store.pins.open());
  await store.close();
  fs.rmSync(join(cacheDir, 'v1/files', cid), { recursive: true });
  store = await open(cacheDir, Infinity);
  expect([store.catalog.entries.size, store.quota.usedBytes, bytesOnDisk(cacheDir)]).toEqual([0, 0, 0]);
  await store.close();
});

test('a link holds its entry from before it is made until it points elsewhere', async () => {
  const dir = await directoryOf({});
  const store = await open(join(dir, 'cache'), Infinity);
  const pins = store.pins.open();
  const entry = await put(store, Buffer.from('a'), pins);
  const [link, target] = [join(dir, 'link'), store.files.pathOf(entry)];
  store.leases.addLink({ path: link, target, cids: [entry.cid] }, pins);
  expect(await store.isLeased(entry.cid)).toBe(true);
  fs.symlinkSync(target, link);
  pins.release();
  expect(await store.isLeased(entry.cid)).toBe(true);
  fs.rmSync(link);
  fs.symlinkSync('elsewhere', link);
  expect(await store.isLeased(entry.cid)).toBe(false);

  // A loop is an error other than "no such file", which proves nothing.
  fs.symlinkSync('loop', join(dir, 'loop'));
  store.leases.addLink({ path: join(dir, 'loop/link'), target, cids: [entry.cid] }, pins);
  expect(await store.isLeased(entry.cid)).toBe(true);
  await store.close();
});

test('an eviction looks at the links only when one that has ended could change its choice', async () => {
  const dir = await directoryOf({});
  const store = await open(join(dir, 'cache'), 4 * 8 * KiB);
  const add = async (text, linked = false) => {
    const pins = store.pins.open();
    const entry = await put(store, Buffer.from(text), pins);
    const [path, target] = [join(dir, text), store.files.pathOf(entry)];
    if (linked) store.leases.addLink({ path, target, cids: [entry.cid] }, pins);
    if (linked) fs.symlinkSync(target, path);
    pins.release();
  };
  const cached = () =>
    [...store.catalog.entries.values()].map((entry) => fs.readFileSync(store.files.pathOf(entry), 'utf8')).sort();
  await add('a', true);
  for (const text of 'bcde') await add(text);
  expect(cached()).toEqual([...'acde']);
  fs.rmSync(join(dir, 'a'));
  const sweep = vi.spyOn(store.leases, 'sweep');
  for (const text of 'fg') await add(text);
  expect([cached(), sweep.mock.calls.length]).toEqual([[...'aefg'], 0]);
  await add('h');
  expect([cached(), sweep.mock.calls.length]).toEqual([[...'efgh'], 1]);
  await store.close();
});

test('a small file may come back while its deletion is still waiting', async () => {
  const store = await open(await directoryOf({}), Infinity);
  const [bytes, pins] = [Buffer.from('again'), store.pins.open()];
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

test('a journal stays small, and survives a torn line', async () => {
  const path = join(await directoryOf({}), 'journal');
  const reopen = () => new Journal(path, v.object({ n: v.number() }));
  let journal = reopen();
  // Changes go on while it is being rewritten.
  for (let n = 0; n < 5000 || fs.statSync(path).size > 10_000; n++) {
    journal.set(`key ${n % 3}`, { n });
    journal.set(`once ${n}`, { n });
    journal.delete(`once ${n - 1}`);
    await new Promise(setImmediate);
  }
  journal.delete('key 0');
  const expected = Object.fromEntries(journal.all);
  journal.close();
  fs.appendFileSync(path, '\n["key 1",{"n":');
  journal = reopen();
  journal.set('later', { n: 1 });
  journal.close();
  expect(Object.fromEntries(reopen().all)).toEqual({ ...expected, later: { n: 1 } });
});

test('a disk that is smaller than the quota is made room on like the quota', async () => {
  const store = await open(await directoryOf({}), 1e9);
  store.disk.freeBytes = () => 700 * KiB - store.quota.usedBytes;
  const pins = store.pins.open();
  await put(store, noise(400 * KiB, 1), pins);
  await expect(put(store, noise(400 * KiB, 2), pins)).rejects.toThrow(/disk has only 292 KiB free/);
  pins.release();
  const { cid } = await put(store, noise(400 * KiB, 2), store.pins.open());
  expect([...store.catalog.entries.keys()]).toEqual([cid]);
  await store.close();
});

test("a replica's room goes to a task that comes later", async () => {
  const store = await open(await directoryOf({}), 100 * KiB);
  const [replica, task] = [store.quota.reserve('replica'), store.quota.reserve('task')];
  replica.setYielding(true);
  replica.revoked.addEventListener('abort', () => setImmediate(() => replica.release()));
  await replica.growTo(80 * KiB);
  await task.growTo(80 * KiB);
  expect(replica.revoked.aborted).toBe(true);
  await store.close();
});

test('a padded journal takes new lines without growing, also after it is opened again', async () => {
  const path = join(await directoryOf({}), 'journal');
  const reopen = () => new Journal(path, v.object({ n: v.number() }), { paddingBytes: 4 * KiB });
  for (let n = 0; n < 3; n++) {
    const journal = reopen();
    journal.set(`é ${n}`, { n });
    journal.close();
    expect(fs.statSync(path).size).toBe(4 * KiB);
  }
  expect([...reopen().all.keys()]).toEqual(['é 0', 'é 1', 'é 2']);
});

test('a file with thousands of names costs the journal no more than one line for each, and keeps them all', async () => {
  const cacheDir = await directoryOf({});
  let store = await open(cacheDir, Infinity);
  const entry = await put(store, Buffer.alloc(0), store.pins.open());
  const names = Array.from({ length: 2000 }, (_, n) => `name-${n}`);
  for (const name of names) {
    store.catalog.addKey(entry, `k${name}`);
    store.catalog.addUri(entry, `file:///${name}`);
    store.files.pathOf(entry, name);
  }
  expect(fs.statSync(join(cacheDir, 'v1/entries.jsonl')).size).toBeLessThan(200 * names.length);
  await store.close();
  store = await open(cacheDir, Infinity);
  const inspect = vi.spyOn(store.files, 'inspect');
  expect((await store.files.find('kname-1999', store.pins.open())).names).toEqual(['f', ...names]);
  expect(inspect).not.toHaveBeenCalled();
  // A hit looks at one name only, and must still notice that another has gone.
  fs.rmSync(store.files.pathOf(entry, 'name-7'));
  expect(await store.files.find(entry.cid, store.pins.open())).toBeUndefined();
  await store.close();
});

test("the agent's own files do not keep it from opening its directory to the group", async () => {
  const directory = await directoryOf({ 'v1/x': '', 'agent.json': '', 'agent.log': '' });
  await letGroupPass(directory, process.getgid());
  expect(fs.statSync(directory).mode & 0o077).toBe(0o010);
});

test('a task gets the room of a replica that is still pinned from its arrival', async () => {
  const store = await open(await directoryOf({}), 1024 * KiB);
  const replicaHold = store.pins.open('peer');
  await put(store, noise(700 * KiB, 1), replicaHold);
  setTimeout(replicaHold.release, 100);
  const { cid } = await put(store, noise(700 * KiB, 2), store.pins.open());
  expect([...store.catalog.entries.keys()]).toEqual([cid]);
});
