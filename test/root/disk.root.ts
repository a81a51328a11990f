/** Real faults of the file system. Every mount is in a namespace of the test's own, and goes with it. */
import * as fs from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { Child, run } from '../../bench/rig/process.ts';
import { directoryOf, expectBytes, KiB, MiB, newScope, origin, single } from '../agent/rig.ts';
import { noise, tarOf } from '../materialize/builders.ts';
import { machine } from './users.ts';

async function mountNamespace() {
  const scope = newScope();
  const keeper = new Child(scope, ['unshare', '--mount', 'sh', '-c', 'echo in; read x']);
  await keeper.nextLine();
  return { scope, enter: ['nsenter', `--mount=/proc/${keeper.pid}/ns/mnt`], root: `/proc/${keeper.pid}/root` };
}

/** An agent whose cache is on an ext4 of 32 MiB and 512 inodes. */
async function onSmallDisk() {
  const { scope, enter, root } = await mountNamespace();
  const [image, disk] = [join(await scope.directory(), 'image'), await scope.directory()];
  await run(scope, ['mkfs.ext4', '-q', '-b', '4096', '-N', '512', image, '32M']);
  await run(scope, [...enter, 'mount', '-o', 'loop', image, disk]);
  const [node, server] = [await single(['--cache-dir', join(disk, 'cache')], enter), await origin()];
  const fetch = async (uri, kind = 'file', lease = undefined) => {
    const request = { resources: [{ uri, name: 'it', kind }], lease: lease && { name: lease } };
    const { resources, error } = await node.ask('/v1/fetch', request);
    expect(error).toBeUndefined();
    return { ...resources[0], path: root + resources[0].path };
  };
  let fillerCount = 0;
  /** Something else takes all that is left. */
  const fill = (what) =>
    expect(() => {
      for (;;) {
        if (what === 'inodes') fs.writeFileSync(`${root}${disk}/filler-${fillerCount++}`, '');
        else fs.appendFileSync(`${root}${disk}/filler`, Buffer.alloc(4 * KiB));
      }
    }).toThrow('ENOSPC');
  return { node, server, fetch, fill, v1: `${root}${disk}/cache/v1` };
}

const archiveOf = (count, seed) =>
  gzipSync(tarOf(Array.from({ length: count }, (_, n) => ({ name: `${seed}-${n}`, content: 'x' }))));

test('a cache that uses up the inodes evicts unused entries, for files and for trees', async () => {
  const { node, server, fetch } = await onSmallDisk();
  const kept = await fetch(server.put('kept', 'kept'), 'file', 'job');
  for (let n = 0; n < 300; n++) await fetch(server.put(`${n}`, `${n}`));
  expect((await node.cids()).length).toBeGreaterThan(200);
  for (const seed of 'abc') {
    const { path } = await fetch(server.put(`${seed}.tgz`, archiveOf(300, seed)), 'archive');
    expect(fs.readdirSync(path)).toHaveLength(300);
  }
  const resources = Array.from({ length: 150 }, (_, n) => ({ uri: server.put(`b${n}`, `b${n}`), name: `${n}` }));
  expect((await node.ask('/v1/fetch', { resources })).error).toBeUndefined();
  expectBytes(kept.path, 'kept');
  const { error } = await node.tryFetch('--archives', server.put('huge.tgz', archiveOf(600, 'h')));
  expect(error).toMatchObject({ code: 'NO_ROOM', message: expect.stringMatching(/huge\.tgz.* inodes free/) });
});

test.each(['inodes', 'blocks'])('with no %s left, hits work, the agent starts, and a miss evicts', async (what) => {
  const { node, server, fetch, fill } = await onSmallDisk();
  const [used, unused] = [server.put('used', 'used'), server.put('unused', noise(4 * MiB))];
  await fetch(used, 'file', 'job');
  await fetch(unused, 'file', 'for now');
  fill(what);
  for (let n = 0; n < 100; n++) expect((await fetch(used, 'file', `task ${n}`)).source).toBe('cache');
  await node.kill('SIGTERM');
  fill(what);
  await node.start();
  expect((await fetch(used, 'file', 'later')).source).toBe('cache');
  expect((await node.cli('ls')).entries.flatMap(({ leases }) => leases)).toHaveLength(103);

  await node.ask('/v1/release', { lease: 'for now' });
  fill(what);
  expectBytes((await fetch(server.put('new', noise(MiB, 1)))).path, noise(MiB, 1));
  expect(await node.cids()).toHaveLength(2);
});

test('an agent starts on a cache that has no inodes and no spare files, as the first release left it', async () => {
  const { node, server, fetch, fill, v1 } = await onSmallDisk();
  const kept = await fetch(server.put('kept', 'kept'), 'file', 'job');
  for (let n = 0; n < 20; n++) await fetch(server.put(`${n}`, `${n}`));
  await node.kill();
  for (const name of fs.readdirSync(v1)) if (name.startsWith('spare')) fs.rmSync(join(v1, name));
  fill('inodes');
  await node.start();
  expectBytes(kept.path, 'kept');
  expect((await node.cids()).length).toBeGreaterThan(15);
});

test('only the links on hung mounts are held, they take no thread, and they are released when the mounts answer', async () => {
  const { scope, enter } = await mountNamespace();
  const [node, server] = [await single([], [...enter, 'env', 'UV_THREADPOOL_SIZE=2']), await origin()];
  const fetchInto = async (dir, name) => {
    fs.mkdirSync(dir, { recursive: true });
    const { resources } = await node.ask('/v1/fetch', {
      resources: [{ uri: server.put(name, name), name }],
      dir,
      uid: 0,
    });
    return resources[0].cid;
  };
  const mounts = await Promise.all([1, 2, 3].map(() => directoryOf({})));
  const held = [];
  for (const [m, mount] of mounts.entries())
    for (let n = 0; n < 20; n++) held.push(await fetchInto(join(mount, `task-${n}`), `hung-${m}-${n}`));
  const released = await fetchInto(node.newDir(), 'elsewhere');

  // A FUSE mount whose server never answers.
  const hang =
    'exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none "$0" && echo up; read x';
  const servers = mounts.map((mount) => new Child(scope, [...enter, 'sh', '-c', hang, mount]));
  for (const child of servers) expect(await child.nextLine()).toBe('up');
  expect((await node.cli('purge')).purged).toMatchObject([{ cid: released }]);
  for (let n = 0; n < 5; n++) expect(await node.ask('/v1/hidden-links', { uid: 0 })).toMatchObject({ links: [] });
  expect(await node.cids()).toEqual(held.sort());
  expectBytes((await node.fetch(server.put('big', noise(MiB)))).link, noise(MiB));

  for (const child of servers) child.sendLine();
  await Promise.all(servers.map(({ exited }) => exited));
  for (const mount of mounts) await run(scope, [...enter, 'umount', '--lazy', mount]);
  await expect.poll(async () => (await node.cli('purge')).kept, { timeout: 30_000 }).toHaveLength(1);
});

test('what root leaves in a tree keeps no agent from starting, and doctor names it until it is gone', async () => {
  const { root, agent, put } = await machine();
  const archive = put('data/env.tar', tarOf(['a/x.py', 'z/big'].map((name) => ({ name, content: noise(MiB) }))));
  let node = await agent('a', []);
  const [{ path }] = (await node.fetch('service', '--archives', archive)).resources;
  for (const [directory, mode] of [
    ['a/__pycache__', 0o755],
    ['z/__pycache__', 0o700],
  ]) {
    fs.mkdirSync(join(path, directory));
    fs.writeFileSync(join(path, directory, 'x.pyc'), 'compiled');
    fs.chmodSync(join(path, directory), mode);
  }
  expect(await node.as('service', 'verify')).toMatchObject({ status: 0 });
  fs.rmSync(join(root, 'service/job'), { recursive: true });
  await node.as('service', 'purge');
  node.child.kill('SIGTERM');
  await node.child.exited;

  node = await agent('a', []);
  const warnings = async () =>
    (await node.as('service', 'doctor')).findings.filter(({ message }) => message.includes('cannot delete'));
  const usedBytes = async () => (await node.as('service', 'status')).cache.usedBytes;
  const scratch = join(node.cacheDir, 'v1/scratch');
  const left = join(scratch, fs.readdirSync(scratch)[0]);
  expect(await warnings()).toMatchObject([{ message: expect.stringMatching(`${left}.*__pycache__`) }]);
  expect(await usedBytes()).toSatisfy((bytes) => bytes > 0 && bytes < 64 * KiB);
  expect(await node.fetch('service', '--archives', archive)).toMatchObject({ status: 0 });
  fs.rmSync(left, { recursive: true });
  expect(await warnings()).toEqual([]);
  expect((await node.as('service', 'ls')).entries).toMatchObject([{ diskBytes: await usedBytes() }]);
});
