import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { directoryOf } from '../../agent/rig.ts';
import { open, put } from '../rig.ts';

test('a file with thousands of names costs the journal no more than one line for each, and keeps them all', async () => {
  const cacheDir = await directoryOf({});
  let store = await open(cacheDir, Infinity);
  const entry = await put(store, Buffer.alloc(0), store.pin());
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
  expect((await store.files.find('kname-1999', store.pin())).names).toEqual(['f', ...names]);
  expect(inspect).not.toHaveBeenCalled();
  // A hit looks at one name only, and must still notice that another has gone.
  fs.rmSync(store.files.pathOf(entry, 'name-7'));
  expect(await store.files.find(entry.cid, store.pin())).toBeUndefined();
  await store.close();
});
