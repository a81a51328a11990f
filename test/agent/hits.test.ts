import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { noise } from '../materialize/builders.ts';
import { directoryOf, eventually, MiB, origin, single } from './rig.ts';

/**
 * Loaded into the agent. Records each call that hashes or syncs, with the number of the request that caused it, since
 * background work for earlier requests can run at any time.
 */
const spyWritingTo = (log) => `
  const fs = require('node:fs'), crypto = require('node:crypto');
  const cause = new (require('node:async_hooks').AsyncLocalStorage)();
  const record = (name) => fs.appendFileSync(${JSON.stringify(log)}, name + ' ' + (cause.getStore() ?? 0) + '\\n');
  let requestCount = 0;
  require('node:diagnostics_channel').subscribe('http.server.request.start', () => {
    cause.enterWith(++requestCount);
    record('request');
  });
  const spy = (owner, name) => {
    const real = owner[name];
    owner[name] = function (...args) {
      record(name);
      return real.apply(this, args);
    };
  };
  for (const name of ['hash', 'createHash']) spy(crypto, name);
  for (const name of ['fsync', 'fsyncSync', 'fdatasync', 'fdatasyncSync']) spy(fs, name);
  fs.promises.open(__filename).then((file) => {
    for (const name of ['sync', 'datasync']) spy(Object.getPrototypeOf(file), name);
    return file.close();
  });
  require('node:module').syncBuiltinESMExports();`;

test('a locked hit asks the origin nothing, and neither hashes, syncs nor writes', async () => {
  const dir = await directoryOf({ calls: '' });
  fs.writeFileSync(join(dir, 'spy.cjs'), spyWritingTo(join(dir, 'calls')));
  const [node, server] = [await single([], ['env', `NODE_OPTIONS=--require ${dir}/spy.cjs`]), await origin()];
  const { resources } = await node.ask('/v1/lock', {
    resources: [{ uri: server.put('f', Buffer.alloc(MiB)), name: 'f' }],
  });
  const request = { resources, lease: { name: 'job' } };
  await node.ask('/v1/fetch', request);
  const calls = () =>
    fs
      .readFileSync(join(dir, 'calls'), 'utf8')
      .match(/.+/g)
      .map((line) => line.split(' '));
  const callsAfter = (request) => calls().flatMap(([name, cause]) => (Number(cause) > request ? name : []));
  // The spy sees the cold fetch's hashing and the new lease's sync, and knows that requests caused them.
  await eventually(() => callsAfter(0)).toEqual(expect.arrayContaining(['hash', 'sync']));
  const earlierRequests = calls().filter(([name]) => name === 'request').length;

  const journals = () =>
    ['entries', 'leases'].map((name) => fs.readFileSync(join(node.cacheDir, `v1/${name}.jsonl`), 'utf8').trimEnd());
  const traces = () => [server.requests, journals()];
  const before = traces();
  for (let hit = 0; hit < 100; hit++) expect((await node.ask('/v1/fetch', request)).resources[0].source).toBe('cache');
  expect(traces()).toEqual(before);
  expect(callsAfter(earlierRequests)).toEqual(Array(100).fill('request'));
});

test('a directory is not hashed again after an old version that shared its large files is evicted', async () => {
  const dir = await directoryOf({ calls: '', 'model/shard': noise(8 * MiB), 'model/config': 'old' });
  fs.writeFileSync(join(dir, 'spy.cjs'), spyWritingTo(join(dir, 'calls')));
  const node = await single([], ['env', `NODE_OPTIONS=--require ${dir}/spy.cjs`]);
  const lock = async () => node.ask('/v1/lock', { resources: [{ uri: `file://${dir}/model`, name: 'model' }] });
  const fetch = async ({ resources }) => (await node.ask('/v1/fetch', { resources })).resources[0];
  const old = await fetch(await lock());
  fs.writeFileSync(join(dir, 'model/config'), 'newer');
  const locked = await lock();
  const shard = join((await fetch(locked)).path, 'shard');
  const { nlink } = fs.statSync(shard);
  await node.ask('/v1/purge', { uris: [`cid:${old.cid}`] });
  expect(fs.statSync(shard).nlink).toBe(nlink - 1);

  const hashCount = () => fs.readFileSync(join(dir, 'calls'), 'utf8').match(/hash/gi).length;
  const before = hashCount();
  expect(await fetch(locked)).toMatchObject({ source: 'cache' });
  expect(hashCount()).toBe(before);
});
