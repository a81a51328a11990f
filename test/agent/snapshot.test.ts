import { randomBytes } from 'node:crypto';
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { expect, test } from 'vitest';
import { cluster, directoryOf, expectBytes, MiB } from './rig.ts';

test('a snapshot that links to its blobs arrives with their bytes, also by CID once the source is gone', async () => {
  const blobs = { 'model.bin': randomBytes(2 * MiB), 'config.json': Buffer.from('{}') };
  const [[a, b], root] = [await cluster(2), await directoryOf(blobs)];
  mkdirSync(`${root}/snapshots/main`, { recursive: true });
  for (const name of Object.keys(blobs)) symlinkSync(`../../${name}`, `${root}/snapshots/main/${name}`);
  const here = await a.fetch(`${root}/snapshots/main`);
  for (const name of Object.keys(blobs)) rmSync(`${root}/${name}`);
  const there = await b.fetch(`cid:${here.cid}#main`);
  for (const { link } of [here, there]) {
    for (const [name, bytes] of Object.entries(blobs)) expectBytes(`${link}/${name}`, bytes);
  }
  expect(await a.tryFetch(`${root}/snapshots/main`)).toMatchObject({ status: 66 });
});
