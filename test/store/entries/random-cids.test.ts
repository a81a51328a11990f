import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { Manifest } from '../../../src/content/manifest.ts';
import { bootId } from '../../../src/os/process-id.ts';
import { directoryOf, KiB } from '../../agent/rig.ts';
import { isLeased, open } from '../rig.ts';

/** Counts the changes to the disk, and makes the one with the chosen number fail. */
const changes = vi.hoisted(() => ({ count: 0, failAt: Infinity, code: 'EIO' }));
vi.mock('node:fs', async (original) => {
  const real = await original();
  const counted = (name) => [
    name,
    (...args) => {
      if (++changes.count >= changes.failAt)
        throw Object.assign(new Error('fault'), { code: changes.code, syscall: name });
      return real[name](...args);
    },
  ];
  return { ...real, ...Object.fromEntries(['renameSync', 'linkSync', 'symlinkSync', 'writeSync'].map(counted)) };
});
// No test here cuts the power, and waiting for the disk would be most of their time.
vi.mock('../../../src/store/io/file-io.ts', async (original) => ({ ...(await original()), syncFile: async () => {} }));
afterEach(() => Object.assign(changes, { failAt: Infinity, code: 'EIO' }));

const SIZE = 2 ** 31;
const digest = createHash('sha256')
  .update(Buffer.alloc(256 * KiB))
  .digest();
const digests = Buffer.alloc((SIZE / (256 * KiB)) * digest.length, digest);
const trueCid = await new Manifest(digests).cid(SIZE);
// Many starts follow, and the CID is the same at each.
const cidSpy = vi.spyOn(Manifest.prototype, 'cid').mockImplementation(async function (sizeBytes) {
  return this.bytes(sizeBytes).equals(digests) ? trueCid : 'another';
});
const [ONE, TWO, PACK] = ['one', 'two', 'pack'].map((name) => `bafy${name}`);

/** As the first release left it: sparse files of zeros under random CIDs, each with a tree, and a directory with the last. */
async function releasedCache(cids) {
  const root = fs.realpathSync(await directoryOf({ 'task/.keep': '', 'cache/v1/scratch/.keep': '' }));
  const write = (path, content) => {
    const full = join(root, 'cache/v1', path);
    fs.mkdirSync(dirname(full), { recursive: true });
    fs.writeFileSync(full, content);
    return full;
  };
  const [entries, leases, links] = [[], [], []];
  const add = (cid, sizeBytes, needs) => {
    const file = write(`files/${cid}/${cid}.tar`, '');
    fs.truncateSync(file, sizeBytes);
    if (sizeBytes > 0) write(`manifests/${cid}`, digests);
    const treeDir = dirname(write(`trees/${cid}/${cid}.tar/member`, 'member'));
    const { ino, size, mtimeNs, ctimeNs } = fs.statSync(file, { bigint: true });
    const names = [`${cid}.tar`];
    const tree = {
      format: 'archive',
      diskBytes: 8192,
      names,
      fingerprint: '1',
      entryCount: 1,
      needs,
      bootId: bootId(),
    };
    const stamp = `${ino}:${size}:${mtimeNs}:${ctimeNs}`;
    entries.push([
      cid,
      { cid, sizeBytes, names, uris: [`s3://b/${cid}`], keys: [`k${cid}`], stamp, usedAtMs: 1, tree },
    ]);
    for (const [kind, target] of sizeBytes > 0 ? Object.entries({ file, tree: treeDir }) : []) {
      const path = join(root, 'task', `${kind}-${cid}`);
      fs.symlinkSync(target, path);
      leases.push([`${path}\0${target}`, { type: 'link', cids: [cid], path, target }]);
      links.push(path);
    }
  };
  for (const cid of cids) add(cid, SIZE, []);
  add(PACK, 0, cids.slice(-1));
  for (const [name, lines] of Object.entries({ entries, leases }))
    write(`${name}.jsonl`, lines.map((line) => `\n${JSON.stringify(line)}`).join(''));
  return { cacheDir: join(root, 'cache'), links };
}

function expectLinksToWork(links) {
  for (const link of links) {
    if (link.includes('/file-')) expect(fs.statSync(link).size).toBe(SIZE);
    else expect(fs.readFileSync(join(link, 'member'), 'utf8')).toBe('member');
  }
}

async function expectMoved(store, cids, links) {
  await store.refresh();
  expect([...store.catalog.entries.keys()].sort()).toEqual([trueCid, PACK].sort());
  const entry = store.catalog.entries.get(trueCid);
  for (const cid of cids) for (const key of [cid, `k${cid}`]) expect(store.catalog.byKey(key)).toBe(entry);
  expect(entry.uris.toSorted()).toEqual(cids.map((cid) => `s3://b/${cid}`));
  expect([...store.leases.all()].map(({ cids }) => cids)).toEqual(links.map(() => [trueCid]));
  expect(store.catalog.dependentsOf(trueCid)).toMatchObject([{ cid: PACK, tree: { needs: [trueCid] } }]);
  expect(fs.readdirSync(store.layout.area('manifests'))).toEqual([trueCid]);
  expectLinksToWork(links);
}

test.each([[[ONE]], [[ONE, TWO]]])('entries under random CIDs move once, and keep their links: %j', async (cids) => {
  const { cacheDir, links } = await releasedCache(cids);
  await (await open(cacheDir)).close();
  cidSpy.mockClear();
  const store = await open(cacheDir);
  await expectMoved(store, cids, links);
  // Hashing the file would begin with its CID.
  const pins = store.pin();
  const entry = await store.files.find(ONE, pins);
  expect([entry.cid, cidSpy.mock.calls.length]).toEqual([trueCid, 0]);

  store.leases.extend({ type: 'name', name: 'renewed by an old run', cids: [ONE] });
  pins.release();
  for (const link of links) fs.rmSync(link);
  expect(await isLeased(store, trueCid)).toBe(true);
  for (let n = 0; n < 300; n++) store.catalog.addKey(entry, `k${n}`);
  expect(store.catalog.byKey(ONE)).toBe(entry);

  store.leases.release('renewed by an old run');
  await store.refresh();
  store.evictor.evict(Infinity, 0);
  await store.close();
  const left = ['files', 'trees', 'manifests', 'scratch'].flatMap((area) => fs.readdirSync(join(cacheDir, 'v1', area)));
  expect([left, store.quota.usedBytes]).toEqual([[], 0]);
});

test('whichever step an agent dies at, the next one finishes the move', async () => {
  let failures = 0;
  for (let step = 1, isCutShort = true; isCutShort; step++) {
    const { cacheDir, links } = await releasedCache([ONE, TWO]);
    Object.assign(changes, { count: 0, failAt: step });
    await open(cacheDir).then(
      (store) => store.close(),
      () => failures++,
    );
    isCutShort = changes.count >= step;
    changes.failAt = Infinity;
    // A dead agent's lock would have gone with it.
    fs.rmSync(join(cacheDir, 'v1/lock'), { recursive: true });
    const store = await open(cacheDir);
    await expectMoved(store, [ONE, TWO], links);
    await store.close();
  }
  expect(failures).toBeGreaterThan(15);
});

test('of two copies, the one that was altered is given up', async () => {
  const { cacheDir, links } = await releasedCache([ONE, TWO]);
  fs.writeFileSync(links[0], 'altered', { flag: 'r+' });
  const { ino } = fs.statSync(links[2]);
  const store = await open(cacheDir);
  await expectMoved(store, [ONE, TWO], links);
  expect(fs.statSync(links[0]).ino).toBe(ino);
  await store.close();
});

test('on a full disk the agent starts, and the entry moves at a later start', async () => {
  const { cacheDir, links } = await releasedCache([ONE]);
  Object.assign(changes, { count: 0, failAt: 1, code: 'ENOSPC' });
  let store = await open(cacheDir);
  expect([store.catalog.byKey(ONE).cid, await isLeased(store, ONE)]).toEqual([ONE, true]);
  expectLinksToWork(links);
  await store.close();
  changes.failAt = Infinity;
  store = await open(cacheDir);
  await expectMoved(store, [ONE], links);
  await store.close();
});
