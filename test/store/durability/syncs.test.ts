import { basename } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { directoryOf, eventually } from '../../agent/rig.ts';
import { open, put } from '../rig.ts';

const synced = vi.hoisted(() => []);
vi.mock('../../../src/store/io/file-io.ts', async (original) => ({
  ...(await original()),
  syncFile: async (path) => void synced.push(basename(path)),
}));

async function storeWithFile() {
  const store = await open(await directoryOf({}));
  onTestFinished(() => store.close());
  const { cid } = await put(store, Buffer.from('bytes'), store.pin());
  synced.length = 0;
  return { store, cid };
}

const RECORDS = ['files', 'manifests', 'entries.jsonl', 'leases.jsonl', 'locks.jsonl'];

// A start deletes any file that has no record, so a lease that was synced alone would keep nothing.
test("a new lease or lock is synced together with its file's name and record", async () => {
  const { store, cid } = await storeWithFile();
  store.leases.extend({ type: 'name', name: 'job', cids: [cid] });
  await eventually(() => synced).toEqual(RECORDS);
  store.locks.add(cid, { id: '0123456789abcdef', expiresAtMs: Date.now() + 3_600_000, copies: 1 });
  await eventually(() => synced).toEqual([...RECORDS, ...RECORDS]);
});

test('a promised copy is synced before its name, its record and its locks', async () => {
  const { store, cid } = await storeWithFile();
  await store.sync(cid);
  expect(synced).toEqual(['f', ...RECORDS]);
});

test('the periodic sync covers a new file and its record, and then has nothing to do', async () => {
  const { store } = await storeWithFile();
  await store.syncs.allFiles();
  expect(synced.splice(0)).toEqual(expect.arrayContaining(['f', 'files', 'entries.jsonl']));
  await store.syncs.allFiles();
  expect(synced).toEqual([]);
});
