/** What a lock promises, on real agents. Each file's origin is deleted once it is locked. */
import { execFile } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { noise, tarOf } from '../materialize/builders.ts';
import { cluster, directoryOf, eventually, expectBytes, MiB, single } from './rig.ts';

const bytes = noise(MiB, 1);
const localFile = async (content) => join(await directoryOf({ file: content }), 'file');

async function lockAndDelete(node, ...args) {
  const path = await localFile(bytes);
  const { status, stdout, stderr, id, expiresAt, resources } = await node.cli('lock', path, ...args);
  expect(status, stderr).toBe(0);
  fs.rmSync(path);
  return { lockFile: await localFile(stdout), id, expiresAt, cid: resources[0].cid };
}

const locksOn = async (node) => (await node.ask('/v1/entries')).entries.flatMap(({ locks }) => locks);
const keepers = async (nodes) => (await Promise.all(nodes.map(locksOn))).flat().length;

async function runJob(node, content) {
  const dir = node.newDir();
  const result = await node.cli('fetch', '--dir', dir, await localFile(content));
  fs.rmSync(dir, { recursive: true });
  return result;
}

test('a lock outlasts unrelated jobs, a purge and a restart, and ends when any node releases it', async () => {
  const nodes = await cluster(3, '--replicas', '2', '--quota', '3MiB');
  const { lockFile, id, expiresAt } = await lockAndDelete(nodes[0]);
  expect(Date.parse(expiresAt) - Date.now()).toBeCloseTo(7 * 86_400_000, -6);
  for (const seed of [2, 3, 4]) expect(await runJob(nodes[0], noise(MiB, seed))).toMatchObject({ status: 0 });
  await nodes[0].kill();
  await nodes[0].start(3);
  expect((await nodes[0].cli('purge')).kept).toMatchObject([{ locks: [{ id, expiresAt }] }]);
  expect(await keepers(nodes)).toBe(2);
  expectBytes((await nodes[2].fetch('--lock', lockFile)).link, bytes);

  expect(await nodes[2].cli('release', '--lock', lockFile)).toMatchObject({ status: 0, released: true });
  expect(await keepers(nodes)).toBe(0);
  expect(await nodes[1].cli('release', '--lock', id)).toMatchObject({ status: 0, released: false });
});

test('lock returns only once each promised copy is on its disk', async () => {
  const nodes = await cluster(3, '--replicas', '3');
  const { cid } = await lockAndDelete(nodes[0]);
  for (const node of nodes) {
    const lines = fs.readFileSync(join(node.place.cacheDir, 'v1/entries.jsonl'), 'utf8').trim().split('\n');
    const records = lines.map((line) => JSON.parse(line)).filter(([key]) => key === cid);
    expect(records.at(0)[1]).toHaveProperty('unsyncedBootId');
    expect(records.at(-1)[1]).not.toHaveProperty('unsyncedBootId');
  }
});

test('a task with no room is told which lock holds it, and runs once that has ended', async () => {
  const node = await single(['--quota', '2MiB']);
  const { id, lockFile } = await lockAndDelete(node);
  const job = noise(1.5 * MiB, 2);
  expect(await runJob(node, job)).toMatchObject({ status: 73, stderr: expect.stringContaining(`lock ${id}`) });
  await node.cli('release', '--lock', lockFile);
  await lockAndDelete(node, '--ttl', '500ms');
  await eventually(async () => (await runJob(node, job)).status).toBe(0);
  expect(await node.tryFetch('--lock', lockFile)).toMatchObject({
    status: 66,
    stderr: expect.stringContaining('the cluster has lost'),
  });
});

test("a locked archive's tree is no part of the promise", async () => {
  const node = await single(['--quota', '3MiB']);
  const { stdout } = await node.cli('lock', '--archives', await localFile(tarOf([{ name: 'a', content: bytes }])));
  const lockFile = await localFile(stdout);
  await node.fetch('--lock', lockFile);
  fs.rmSync(node.place.taskDir, { recursive: true });
  expect(await runJob(node, noise(1.5 * MiB, 2))).toMatchObject({ status: 0 });
  expect(await node.fetch('--lock', lockFile)).toMatchObject({ source: 'cache' });
});

test('a last promised copy moves to another node for a task that needs its room', async () => {
  const nodes = await cluster(2, '--quota', '2MiB');
  const { cid } = await lockAndDelete(nodes[0]);
  expect(await runJob(nodes[0], noise(1.5 * MiB, 2))).toMatchObject({ status: 0 });
  expect([await locksOn(nodes[0]), await nodes[1].cids(), await keepers(nodes)]).toEqual([[], [cid], 1]);
});

test("one lock's replica takes no room from another's promised copy", async () => {
  const nodes = await cluster(3, '--replicas', '3', '--quota', '2MiB');
  await lockAndDelete(nodes[0]);
  const { status } = await nodes[0].cli('lock', await localFile(noise(1.5 * MiB, 2)), '--min-copies', '2');
  expect(status).toBe(73);
  expect(await keepers(nodes.slice(1))).toBe(2);
});

test('a lock that cannot place its copies says why, and promises nothing', async () => {
  const nodes = await cluster(3, '--replicas', '3', '--quota', '2MiB');
  await nodes[2].fetch(await localFile(noise(1.5 * MiB, 2)));
  const refused = await nodes[0].cli('lock', await localFile(bytes));
  expect(refused).toMatchObject({
    status: 73,
    stderr: expect.stringMatching(/only 2 of 3 copies .* quota is held by/),
  });
  expect(await keepers(nodes)).toBe(0);
  expect(await nodes[0].cli('lock', await localFile('a'), '--min-copies', '4')).toMatchObject({ status: 73 });
  await lockAndDelete(nodes[0], '--min-copies', '2');
  expect(await keepers(nodes)).toBe(2);

  const { status, nodes: warmed } = await nodes[0].cli('warm', await localFile(bytes));
  expect([status, warmed.find(({ ok }) => !ok).error.message]).toEqual([
    73,
    expect.stringContaining('quota is held by'),
  ]);
});

test('a node that has lost its cluster makes no lock without being told to', async () => {
  const [node, ...others] = await cluster(3, '--replicas', '3');
  for (const other of others) await other.kill();
  const refused = await node.cli('lock', await localFile(bytes));
  expect(refused).toMatchObject({ status: 73, stderr: expect.stringContaining('only 1 of 3 copies') });
  await lockAndDelete(node, '--min-copies', '1');
});

test('nodes that take no replicas are not asked to keep a lock', async () => {
  const [login, worker] = await cluster(2, '--replicas', '3');
  await login.kill('SIGTERM');
  login.place.agentCommand.push('--no-hold');
  await login.start(2);
  for (const node of [login, worker]) await lockAndDelete(node);
  expect([await keepers([login]), await keepers([worker])]).toEqual([0, 2]);
});

test.each([
  ['SIGTERM', 2],
  ['SIGUSR2', 1],
])('after a holder has stopped on %s, %i other nodes keep the file', async (signal, count) => {
  const [holder, ...others] = await cluster(3, '--replicas', '2');
  await lockAndDelete(holder);
  expect(await holder.kill(signal)).toMatchObject({ status: 0 });
  expect(await keepers(others)).toBe(count);
});

test('a drain that takes too long is cut short', async () => {
  const [holder] = await cluster(2, '--upload-limit', '10kB/s', '--drain-timeout', '300ms');
  await lockAndDelete(holder);
  expect(await holder.kill('SIGTERM')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('stopping before all locked files have their copies again'),
  });
});

test('a fetch waits for a holder that is restarting', async () => {
  const [other, holder] = await cluster(2);
  const { lockFile } = await lockAndDelete(holder);
  await holder.kill('SIGUSR2');
  const fetched = other.fetch('--lock', lockFile);
  // Without the wait, the coordinator's answer would have ended the transfer by then.
  await eventually(async () => (await other.ask('/v1/status')).transfers.length).toBe(1);
  await new Promise((resolve) => setTimeout(resolve, 2500));
  await holder.start(2);
  expectBytes((await fetched).link, bytes);
});

test('a file whose holder has only just gone is worth a retry', async () => {
  const [other, holder] = await cluster(2);
  const { lockFile } = await lockAndDelete(holder);
  await holder.kill('SIGKILL');
  expect(await other.tryFetch('--lock', lockFile)).toMatchObject({
    status: 75,
    stderr: expect.stringMatching(/the cluster has lost .*, unless a member that is away brings it back: 127/),
  });
});

test('a lock on a seed that has just been replaced has all its copies', async () => {
  const nodes = await cluster(3, '--replicas', '3');
  await nodes[0].kill('SIGTERM');
  fs.rmSync(nodes[0].place.cacheDir, { recursive: true });
  const signalOthers = (signal) => nodes.slice(1).map(({ agent }) => agent.kill(signal));
  signalOthers('SIGSTOP');
  await nodes[0].start(1);
  const locked = lockAndDelete(nodes[0]);
  await eventually(async () => (await nodes[0].cids()).length).toBe(1);
  signalOthers('SIGCONT');
  await locked;
  expect(await keepers(nodes)).toBe(3);
});

test('no promise outlasts its release, its lost lock file, or a reuse of its id', async () => {
  const node = await single();
  const [first, second] = [await lockAndDelete(node), await lockAndDelete(node)];
  await node.cli('release', '--lock', first.lockFile, '--lock', second.id);
  expect(await locksOn(node)).toEqual([]);

  const path = await localFile(bytes);
  const toFullDisk = ['-c', '"$@" > /dev/full', 'sh', ...node.place.command('lock', path)];
  await expect(promisify(execFile)('sh', toFullDisk)).rejects.toMatchObject({ code: 73 });
  expect(await locksOn(node)).toEqual([]);

  const resources = [{ uri: `file://${path}`, name: 'file', kind: 'file' }];
  expect((await node.ask('/v1/lock', { resources, id: first.id })).error.message).toContain('has been released');
});
