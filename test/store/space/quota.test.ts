import { expect, test } from 'vitest';
import { directoryOf, KiB } from '../../agent/rig.ts';
import { noise } from '../../materialize/builders.ts';
import { open, put } from '../rig.ts';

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

test('a disk that is smaller than the quota acts as a smaller quota', async () => {
  const store = await open(await directoryOf({}), 1e9);
  store.disk.freeBytes = () => 700 * KiB - store.quota.usedBytes;
  const pins = store.pin();
  await put(store, noise(400 * KiB, 1), pins);
  await expect(put(store, noise(400 * KiB, 2), pins)).rejects.toThrow(/disk has only 292 KiB free/);
  pins.release();
  const { cid } = await put(store, noise(400 * KiB, 2), store.pin());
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

test('a task gets the room of a replica that is still pinned from its arrival', async () => {
  const store = await open(await directoryOf({}), 1024 * KiB);
  const replicaPins = store.pin('peer');
  await put(store, noise(700 * KiB, 1), replicaPins);
  setTimeout(replicaPins.release, 100);
  const { cid } = await put(store, noise(700 * KiB, 2), store.pin());
  expect([...store.catalog.entries.keys()]).toEqual([cid]);
});
