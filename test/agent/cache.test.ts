import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { noise, tarOf, zipOf } from '../materialize/builders.ts';
import { directoryOf, eventually, expectBytes, KiB, MiB, origin, single } from './rig.ts';

const finishTask = ({ link }) => fs.rmSync(dirname(link), { recursive: true });

test('a cached file is read-only and executable, and only its own user can reach it', async () => {
  const [node, server] = [await single(), await origin()];
  const { link, path } = await node.fetch(server.put('tool.sh', '#!/bin/sh\necho ran'));
  expect(fs.statSync(path).mode & 0o7777).toBe(0o555);
  expect(execFileSync(link, { encoding: 'utf8' })).toBe('ran\n');
  for (const guarded of [node.socket, join(node.cacheDir, 'v1')]) expect(fs.statSync(guarded).mode & 0o077).toBe(0);
});

test("equal content is stored and unpacked once, under each URI's own file name", async () => {
  const [node, server, bytes] = [await single(), await origin(), tarOf([{ name: 'a', content: noise(MiB) }])];
  const urls = [server.put('a.tar', bytes), server.put('b.jar', bytes)];
  const files = [await node.fetch(urls[0]), await node.fetch(`${urls[1]}#renamed`)];
  expect(files.map(({ path }) => basename(path))).toEqual(['a.tar', 'b.jar']);
  expect(fs.statSync(files[0].path).ino).toBe(fs.statSync(files[1].path).ino);
  const trees = [await node.fetch('--archives', urls[0]), await node.fetch('--archives', server.put('c.tar', bytes))];
  expect(trees.map(({ path }) => basename(path))).toEqual(['a.tar', 'c.tar']);
  expect(fs.statSync(trees[0].link).mode & 0o7777).toBe(0o555);
  expect(fs.realpathSync(trees[1].path)).toBe(trees[0].path);
  expect((await node.cli('ls')).entries).toMatchObject([{ uris: [...urls, `${server.base}/c.tar`], inUse: true }]);
  await eventually(() => node.usedBytes()).toBeLessThan(2.1 * MiB);
});

test('64 simultaneous fetches cause one download and one unpacking, and killing the first fails no other', async () => {
  const [node, server] = [await single(), await origin()];
  const archive = gzipSync(
    tarOf(Array.from({ length: 40 }, (_, i) => ({ name: `f${i}`, content: noise(100 * KiB, i) }))),
  );
  const uri = server.put('env.tgz', archive);
  server.pauseAt = 2 * MiB;
  const first = node.spawn('fetch', '--dir', node.newDir(), '--archives', uri);
  // Unpacking has begun, though half of the archive is still at the origin.
  const early = () =>
    node
      .scratch()
      .map((name) => join(node.cacheDir, 'v1/scratch', name, 'env.tgz/f0'))
      .find(fs.existsSync);
  await eventually(early).toBeDefined();
  const firstInode = fs.statSync(early()).ino;
  const probesBefore = server.requests;
  const others = Array.from({ length: 63 }, () =>
    node.ask('/v1/fetch', { resources: [{ uri, name: 'env', kind: 'archive' }] }),
  );
  await eventually(() => server.requests).toBeGreaterThan(probesBefore);
  await node.cli('status');
  first.kill('SIGKILL');
  expect((await first.exited).status).toBe(137);
  server.resume();

  for (const { resources } of await Promise.all(others)) {
    expect(fs.statSync(join(resources[0].path, 'f0')).ino).toBe(firstInode);
    expectBytes(join(resources[0].path, 'f39'), noise(100 * KiB, 39));
  }
  expect(server.sentBytes).toBe(archive.length);
});

test('a download that nobody waits for any more ends, and leaves nothing', async () => {
  const [node, server] = [await single(), await origin()];
  server.pauseAt = MiB;
  const uri = server.put('a.bin', noise(2 * MiB));
  // The first caller starts the download, which on a busy machine can take longer than the second one's timeout.
  const first = node.spawn('fetch', '--dir', node.newDir(), uri);
  await eventually(() => server.sentBytes).toBe(MiB);
  const { status, error } = await node.tryFetch(uri, '--timeout', '1s');
  expect([status, error.retryable]).toEqual([75, true]);
  first.kill('SIGKILL');
  await eventually(() => node.usedBytes()).toBe(0);
  expect([server.sentBytes, node.scratch()]).toEqual([MiB, []]);
});

test('an archive that is damaged, or past the quota, leaves nothing behind', async () => {
  const [node, server] = [await single(['--quota', '4MiB']), await origin()];
  const good = gzipSync(tarOf([{ name: 'a', content: noise(MiB) }]));
  const cases = {
    'cut.tgz': [good.subarray(0, -2000), 65],
    'text.zip': ['no archive', 65],
    'bomb.tgz': [gzipSync(tarOf([{ name: 'a', content: Buffer.alloc(8 * MiB) }])), 73],
    'bomb.zip': [zipOf([{ name: 'a', content: noise(3 * MiB) }]), 73],
  };
  for (const [name, [bytes, status]] of Object.entries(cases)) {
    expect(await node.tryFetch('--archives', server.put(name, bytes))).toMatchObject({
      status,
      error: { message: expect.stringContaining(name) },
    });
    await eventually(() => node.usedBytes()).toBe(0);
    expect([await node.cids(), node.scratch()]).toEqual([[], []]);
  }
  expect(await node.tryFetch('--archives', await directoryOf({ a: 'a' }))).toMatchObject({ status: 65 });
});

test('the least recently used entry goes first, never one in use, and a fetch with no room is told what is using it', async () => {
  const [node, server] = [await single(['--quota', '3.5MiB']), await origin()];
  const url = (n) => server.put(`${n}.bin`, noise(MiB, n));
  const [linked, older, newer] = [await node.fetch(url(1)), await node.fetch(url(2)), await node.fetch(url(3))];
  const full = await node.tryFetch(url(4));
  expect(full).toMatchObject({ status: 73, error: { message: expect.stringContaining(dirname(linked.link)) } });
  expect(server.sentBytes).toBe(3 * MiB);

  for (const task of [newer, older, await node.fetch(url(3))]) finishTask(task);
  const latest = await node.fetch(url(4));
  expect(await node.cids()).toEqual([linked.cid, newer.cid, latest.cid].sort());

  // What cannot fit evicts nothing.
  expect(await node.tryFetch(server.put('big', noise(2 * MiB)))).toMatchObject({ status: 73 });
  expect(await node.cids()).toHaveLength(3);
  expect((await node.tryFetch(server.put('huge', noise(4 * MiB)))).error.message).toContain(
    'the whole quota is 3.5 MiB',
  );
});

test('links, named leases and runs all keep their entries through a killed agent, until they end', async () => {
  const [node, server] = [await single(), await origin()];
  const linked = await node.fetch(server.put('linked', 'a'));
  const named = await node.fetch(server.put('named', 'b'), '--lease', 'job 7');
  const expiring = await node.fetch(server.put('expiring', 'c'), '--lease', 'short', '--ttl', '1ms');
  for (const task of [named, expiring]) finishTask(task);
  const running = node.spawn(
    'run',
    '--dir',
    node.newDir(),
    server.put('running', 'd'),
    '--',
    'sh',
    '-c',
    'rm running; echo up; read x',
  );
  await running.nextLine();
  await node.kill();
  await node.start();

  const { purged, kept } = await node.cli('purge');
  expect(purged.map(({ cid }) => cid)).toEqual([expiring.cid]);
  expect(kept.map(({ leases }) => leases)).toEqual([[linked.link], ['job 7'], [`pid ${running.pid}`]]);

  finishTask(linked);
  running.sendLine();
  await running.exited;
  for (const lease of ['job 7', 'unknown'])
    expect(await node.cli('release', '--lease', lease)).toMatchObject({ status: 0 });
  expect((await node.cli('purge', `${server.base}/named`)).purged).toMatchObject([{ cid: named.cid }]);
  expect((await node.cli('purge')).purged).toHaveLength(2);
  expect(await node.usedBytes()).toBe(0);
});

test("a directory's large files stay while its tree is in use", async () => {
  const node = await single();
  const task = await node.fetch(await directoryOf({ big: noise(MiB), small: 'x' }));
  expect(await node.cli('purge')).toMatchObject({ purged: [], kept: [{ inUse: true }, { inUse: true }] });
  finishTask(task);
  expect((await node.cli('purge')).purged).toHaveLength(2);
});

test('links that the agent cannot see need a lease', async () => {
  const [node, server] = [await single(), await origin()];
  const request = { resources: [{ uri: server.put('a', 'a'), name: 'a' }], dir: await directoryOf({}), dirId: '0:0' };
  expect(await node.ask('/v1/fetch', request)).toMatchObject({
    httpStatus: 400,
    error: { message: expect.stringContaining('--lease') },
  });
  expect(await node.ask('/v1/fetch', { ...request, lease: { name: 'pod' } })).toMatchObject({ httpStatus: 200 });
  expect((await node.cli('ls')).entries).toMatchObject([{ leases: ['pod'] }]);
});

test('a link that was made through a linked directory is watched where it really is', async () => {
  const [node, server, root] = [await single(), await origin(), await directoryOf({ 'job/x': '', 'real/x': '' })];
  fs.symlinkSync('../real', join(root, 'job/sub'));
  expect(await node.cli('fetch', `${server.put('a', 'a')}#sub/new/a`, '--dir', join(root, 'job'))).toMatchObject({
    status: 0,
  });
  fs.rmSync(join(root, 'job'), { recursive: true });
  expect(await node.cli('purge')).toMatchObject({ purged: [] });
  expectBytes(join(root, 'real/new/a'), 'a');
});

const members = (count, content) => Array.from({ length: count }, (_, i) => ({ name: `f${i}`, content: content(i) }));
const zeros = members(40, () => Buffer.alloc(256 * KiB));

test.each([
  ['tgz', () => gzipSync(tarOf(zeros)), '10 MiB'],
  ['tar', () => tarOf(members(8, (i) => noise(320 * KiB, i))), '5.02 MiB'],
  ['zip', () => zipOf(members(8, (i) => noise(320 * KiB, i))), '5.02 MiB'],
])('a %s whose tree can never fit evicts nothing, and the message gives its whole need', async (type, bytes, need) => {
  const [node, server] = [await single(['--quota', '4MiB']), await origin()];
  const other = await node.fetch(server.put('other', noise(MiB)));
  finishTask(other);
  const { status, error } = await node.tryFetch('--archives', server.put(`env.${type}`, bytes()));
  expect(await node.cids()).toContain(other.cid);
  expect([status, error.message]).toEqual([
    73,
    `${server.base}/env.${type}, with its unpacked tree, needs at least ${need}, but the whole quota is 4 MiB. Raise the agent's --quota.`,
  ]);
});

test('a tar that fits once others have gone evicts them', async () => {
  const [node, server] = [await single(['--quota', '11MiB']), await origin()];
  finishTask(await node.fetch(server.put('other', noise(2 * MiB))));
  const { cid, link } = await node.fetch('--archives', server.put('env.tgz', gzipSync(tarOf(zeros))));
  expect([await node.cids(), fs.readdirSync(link).length]).toEqual([[cid], 40]);
});

test('the advice names no leases when none holds the room', async () => {
  const [node, server] = [await single(['--quota', '3MiB']), await origin()];
  const resources = [1, 2].map((n) => ({ uri: server.put(`${n}`, noise(2 * MiB, n)), name: `${n}` }));
  const { error } = await node.ask('/v1/fetch', { resources });
  expect(error.message).toMatch(/Fetch less at one time, or raise the agent's --quota\.$/);
});

test('a directory that can never fit is refused with its whole need, and evicts nothing', async () => {
  const node = await single(['--quota', '3MiB']);
  await node.fetch(join(await directoryOf({ a: noise(MiB) }), 'a'));
  fs.rmSync(node.place.taskDir, { recursive: true });
  const before = await node.cids();
  const shards = await directoryOf(Object.fromEntries([2, 3, 4, 5].map((seed) => [seed, noise(MiB, seed)])));
  expect(await node.tryFetch(shards)).toMatchObject({
    status: 73,
    stderr: expect.stringMatching(/needs at least 4(\.\d+)? MiB, but the whole quota is 3 MiB/),
  });
  expect(await node.cids()).toEqual(before);
});
