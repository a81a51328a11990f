/** A file of the commonest size of a model's shard. It needs no root, but is too large for every run of the tests. */
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cluster, directoryOf } from '../agent/rig.ts';

test('three nodes share one read of 2 GiB, and a lock with a random CID is met by its version', async () => {
  const nodes = await cluster(3);
  const directory = await directoryOf({ shard: 'begins' });
  const [shard, lockFile] = [join(directory, 'shard'), join(directory, 'job.lock')];
  fs.truncateSync(shard, 2 ** 31);
  const fetched = await Promise.all(nodes.map((node) => node.fetch(shard)));
  expect(fetched.map(({ source }) => source).sort()).toEqual(['origin', 'peers', 'peers']);

  const [{ sizeBytes, ...locked }] = (await nodes[0].cli('lock', shard)).resources;
  const fetchLocked = (changes) => {
    const cid = `bafybei${'a'.repeat(52)}`;
    fs.writeFileSync(lockFile, JSON.stringify({ lockVersion: 1, resources: [{ ...locked, cid, ...changes }] }));
    return nodes[1].tryFetch('--lock', lockFile);
  };
  expect(await fetchLocked({})).toMatchObject({ status: 0, resources: [{ cid: locked.cid }] });
  expect(await fetchLocked({ version: 'another' })).toMatchObject({ status: 65 });
  expect(await fetchLocked({ sizeBytes })).toMatchObject({ status: 65 });
}, 180_000);
