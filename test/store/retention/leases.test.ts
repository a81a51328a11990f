import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { directoryOf } from '../../agent/rig.ts';
import { isLeased, open, put } from '../rig.ts';

test('a link leases its entry from before it is made until it points elsewhere', async () => {
  const dir = await directoryOf({});
  const store = await open(join(dir, 'cache'), Infinity);
  const pins = store.pin();
  const entry = await put(store, Buffer.from('a'), pins);
  const [link, target] = [join(dir, 'link'), store.files.pathOf(entry)];
  store.leases.addLink({ path: link, target, cids: [entry.cid] }, pins);
  expect(await isLeased(store, entry.cid)).toBe(true);
  fs.symlinkSync(target, link);
  pins.release();
  expect(await isLeased(store, entry.cid)).toBe(true);
  fs.rmSync(link);
  fs.symlinkSync('elsewhere', link);
  expect(await isLeased(store, entry.cid)).toBe(false);

  // A loop is an error other than "no such file", which proves nothing.
  fs.symlinkSync('loop', join(dir, 'loop'));
  store.leases.addLink({ path: join(dir, 'loop/link'), target, cids: [entry.cid] }, pins);
  expect(await isLeased(store, entry.cid)).toBe(true);
  await store.close();
});
