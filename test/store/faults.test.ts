/** Faults of the file system that take root to make for real, as `test/root/disk.root.ts` does. */
import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { directoryOf, expectBytes } from '../agent/rig.ts';
import { open, put } from './rig.ts';

const faults = vi.hoisted(() => new Map());
const failure = (code) => Object.assign(new Error(code), { code });
const withFaults = vi.hoisted(() => (real, names) => {
  const faulty = (name) => [name, (...args) => faults.get(name)?.(...args) ?? real[name](...args)];
  return { ...real, ...Object.fromEntries(names.map(faulty)) };
});
vi.mock('node:fs', async (real) => withFaults(await real(), ['linkSync', 'mkdirSync']));
vi.mock('node:fs/promises', async (real) => withFaults(await real(), ['readlink']));
afterEach(() => faults.clear());

test('a file that can have no more hard links still takes new names', async () => {
  const store = await open(await directoryOf({}));
  const entry = await put(store, Buffer.from('same'), store.pin());
  faults.set('linkSync', () => {
    throw failure('EMLINK');
  });
  const path = store.files.pathOf(entry, 'one too many');
  expect(fs.lstatSync(path).isSymbolicLink()).toBe(true);
  expectBytes(path, 'same');
  expect(await store.files.inspect(entry)).toBe(true);
  await store.close();
});

test('a write that finds the disk full evicts the oldest unused entries, and no more than it must', async () => {
  const store = await open(await directoryOf({}));
  const pins = store.pin();
  const used = await put(store, Buffer.from('used'), store.pin());
  const [, newer] = [await put(store, Buffer.from('older'), pins), await put(store, Buffer.from('newer'), pins)];
  pins.release();
  let maxEntries = 3;
  faults.set('mkdirSync', () => {
    if (store.catalog.entries.size >= maxEntries) throw failure('ENOSPC');
  });
  const latest = await put(store, Buffer.from('latest'), store.pin());
  expect([...store.catalog.entries.values()]).toEqual([used, newer, latest]);
  maxEntries = 0;
  await expect(put(store, Buffer.from('never'), pins)).rejects.toThrow('nothing is left to evict');
  await store.close();
});

test('links that do not answer take one file thread, and keep no other link from being released', async () => {
  const dir = await directoryOf({ 'hung/.keep': '' });
  const store = await open(join(dir, 'cache'));
  const pins = store.pin();
  pins.release();
  const lease = (path) => store.leases.addLink({ path: join(dir, path), target: 'target', cids: [path] }, pins);
  for (const path of ['hung/1/link', 'hung/2/link', 'hung/3/link', 'kept', 'gone']) lease(path);
  for (const n of [1, 2, 3]) {
    fs.mkdirSync(join(dir, `hung/${n}`));
    fs.symlinkSync('target', join(dir, `hung/${n}/link`));
  }
  fs.symlinkSync('target', join(dir, 'kept'));
  let hungCount = 0;
  faults.set('readlink', (path) => (path.includes('/hung/') ? new Promise(() => hungCount++) : undefined));
  await store.refresh();
  expect([...store.leases.leased.cids()]).toEqual(['hung/1/link', 'hung/2/link', 'hung/3/link', 'kept']);
  expect(hungCount).toBe(1);
  await store.close();
});
