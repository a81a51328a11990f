import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { directoryOf, KiB } from '../../agent/rig.ts';
import { open, put } from '../rig.ts';

test('an eviction looks at the links only when one that has ended could change its choice', async () => {
  const dir = await directoryOf({});
  const store = await open(join(dir, 'cache'), 4 * 8 * KiB);
  const add = async (text, linked = false) => {
    const pins = store.pin();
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
