/** What release e9631de stored opens whole. `test/fixtures/e9631de` says how it was written. */
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { parseKeyFile } from '../../src/transport/cluster-key.ts';
import { expectBytes, single } from './rig.ts';

const fixture = (name) => fileURLToPath(new URL(`../fixtures/e9631de/${name}`, import.meta.url));
const LOCKED = {
  'words.txt': 'words'.repeat(120_000),
  'model/shard.bin': 'shard'.repeat(300_000),
  'model/config.json': '{"layers":2}\n',
  'env/bin/tool': 'echo hello\n',
};

/** An agent on the old cache. The origin that filled that cache was deleted when the fixture was made. */
async function upgradedNode() {
  const node = await single();
  await node.kill('SIGTERM');
  const root = fs.realpathSync(join(node.cacheDir, '..'));
  fs.rmSync(node.cacheDir, { recursive: true });
  execFileSync('tar', ['-xzpf', fixture('cache.tgz'), '-C', root]);
  // Links and their leases hold absolute paths, which must follow the cache to its new place.
  const moved = (text) => text.replaceAll('/tmp/example', root);
  const [leases, task] = [join(node.cacheDir, 'v1/leases.jsonl'), join(root, 'task')];
  fs.writeFileSync(leases, moved(fs.readFileSync(leases, 'utf8')));
  for (const link of fs.readdirSync(task).map((name) => join(task, name))) {
    const target = moved(fs.readlinkSync(link));
    fs.unlinkSync(link);
    fs.symlinkSync(target, link);
  }
  return { node: await node.start(), task };
}

function expectLockedBytes(dir) {
  for (const [path, content] of Object.entries(LOCKED)) expectBytes(join(dir, path), content);
}

test('an old cache serves an old lock file with the origin gone, and old links keep working', async () => {
  const { node, task } = await upgradedNode();
  expectLockedBytes(task);
  const dir = node.newDir();
  const { status, stderr, resources } = await node.cli('fetch', '--lock', fixture('job.lock'), '--dir', dir);
  expect(status, stderr).toBe(0);
  expect(resources.map(({ source }) => source)).toEqual(['cache', 'cache', 'cache']);
  expectLockedBytes(dir);
  expectLockedBytes(task);
  expect(await node.ask('/v1/verify', {})).toMatchObject({ checkedCount: 7, damaged: [] });
});

test('old leases keep their entries until they end', async () => {
  const { node, task } = await upgradedNode();
  const purge = async () => (await node.ask('/v1/purge', {})).purged.map(({ uris }) => basename(uris[0])).sort();
  expect(await purge()).toEqual(['unused.txt']);
  expectLockedBytes(task);
  expectBytes(join(task, 'linked.txt'), 'linked\n');

  expect(await node.ask('/v1/release', { lease: 'nightly' })).toMatchObject({ released: true });
  expect(await purge()).toEqual(['leased.txt']);
  fs.rmSync(task, { recursive: true });
  expect(await purge()).toEqual(['env.tgz', 'linked.txt', 'model', 'shard.bin', 'words.txt']);
  expect(await node.usedBytes()).toBe(0);
});

test('an old key file gives the keys that it gave then', () => {
  const { control, blocks } = parseKeyFile(fs.readFileSync(fixture('cluster.key'), 'utf8'), 'cluster.key');
  expect({ control: control.toString(), blocks: blocks.toString('hex') }).toEqual(
    JSON.parse(fs.readFileSync(fixture('derived-keys.json'), 'utf8')),
  );
});
