import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test, vi } from 'vitest';
import { Unpacker } from '../../src/materialize/unpacker.ts';
import { flipped, noise, tarOf, zipOf } from './builders.ts';
import { file, useRig } from './rig.ts';

const rig = useRig();
const members = Array.from({ length: 60 }, (_, n) => ({ name: `d/f${n}`, content: noise(100_000, n) }));
const tgz = gzipSync(tarOf(members), { level: 0 });
const small = tarOf([{ name: 'd/a', content: 'A' }]);
const until = (condition) => vi.waitUntil(condition, { timeout: 30_000, interval: 5 });
const usedBytes = (dir) => Number.parseInt(execFileSync('du', ['-sB1', dir], { encoding: 'utf8' }), 10);

/** A job that has written its first file and waits for the rest of its archive. */
async function halfway(options, bytes = tgz) {
  const source = rig.download(bytes).arrive(150_000);
  const job = rig.start(source, options);
  await until(() => fs.existsSync(join(job.treeDir, 'd/f1')));
  return { source, ...job };
}

test('a tar unpacks while it arrives', async () => {
  const { source, treeDir, done } = await halfway();
  expect(fs.readFileSync(join(treeDir, 'd/f0')).equals(members[0].content)).toBe(true);
  source.arrive();
  expect((await done).entryCount).toBe(61);
});

test('a tgz that arrives slowly has its checksum and length checked, and may have several padded parts', async () => {
  async function finish(bytes) {
    const { source, done } = await halfway({}, bytes);
    source.arrive();
    return done;
  }
  await expect(finish(flipped(tgz, tgz.length - 6))).rejects.toMatchObject({ code: 'BAD_ARCHIVE' });
  await expect(finish(tgz.subarray(0, -4))).rejects.toMatchObject({ code: 'BAD_ARCHIVE' });
  const tar = tarOf(members);
  const parts = [tar.subarray(0, 300_000), tar.subarray(300_000)].map((part) => gzipSync(part, { level: 0 }));
  const joined = await finish(Buffer.concat([parts[0], Buffer.alloc(100), parts[1]]));
  expect(joined.fingerprint).toBe((await rig.unpack(tgz)).fingerprint);
});

test('a failed download, an abort and a close each end a job with their own error, and leave nothing', async () => {
  const closing = new Unpacker(rig.workerUrl);
  const controller = new AbortController();
  const jobs = await Promise.all([halfway(), halfway({ signal: controller.signal }), halfway({ on: closing })]);
  const errors = Promise.all(jobs.map(({ done }) => done.catch((error) => error)));
  const [failure, reason] = [new Error('the download failed'), new Error('nobody waits')];
  jobs[0].source.fail(failure);
  controller.abort(reason);
  await closing.close();
  expect(fs.existsSync(jobs[2].treeDir)).toBe(false);
  const [failed, aborted, closed] = await errors;
  expect(failed).toBe(failure);
  expect(aborted).toBe(reason);
  expect(closed.code).toBe('NO_AGENT');
  for (const { treeDir } of jobs) expect(fs.existsSync(treeDir)).toBe(false);
  const descriptors = fs.readdirSync('/proc/self/fd');
  const openFiles = await Promise.allSettled(descriptors.map((fd) => fs.promises.readlink(`/proc/self/fd/${fd}`)));
  expect(openFiles.map(({ value }) => value).join()).not.toContain('/tree/');
});

test('stalled downloads hold up no other job', async () => {
  const sources = Array.from({ length: 12 }, () => rig.download(small).arrive(600));
  const stalled = sources.map((source) => rig.start(source));
  await until(() => stalled.filter(({ reserved }) => reserved.length > 0).length === 4);
  const late = rig.download(small).arrive(600);
  const unpacked = rig.unpack(late);
  expect((await rig.unpack(small)).tree['d/a']).toEqual(file('A'));
  late.arrive();
  expect((await unpacked).tree['d/a']).toEqual(file('A'));
  for (const source of sources) source.arrive();
  await Promise.all(stalled.map(({ done }) => done));
});

test('room is reserved before it is used, in modest steps', async () => {
  const totals = [0];
  const reserve = async (totalBytes) => {
    expect(usedBytes(job.treeDir)).toBeLessThanOrEqual(Math.max(4096, totals.at(-1)));
    totals.push(totalBytes);
  };
  const job = rig.start(tgz, { reserve });
  const { diskBytes } = await job.done;
  expect(usedBytes(job.treeDir)).toBeLessThanOrEqual(diskBytes);
  expect(totals.length).toBeLessThan(members.length);
  expect(totals.at(-1) - diskBytes).toBeLessThanOrEqual(0.03 * diskBytes);
});

test.each([
  ['tgz', tgz],
  ['zip', zipOf(members)],
])('a refused reservation fails a %s with that error, and may itself remove a tree', async (_, bytes) => {
  const evicted = await rig.unpack(small);
  const noRoom = new Error('no room');
  const reserve = async (totalBytes) => {
    await rig.unpacker.remove(evicted.treeDir);
    if (totalBytes > 3_000_000) throw noRoom;
  };
  const { treeDir, done } = rig.start(bytes, { reserve });
  await expect(done).rejects.toBe(noRoom);
  expect([treeDir, evicted.treeDir].filter(fs.existsSync)).toEqual([]);
});

test.each([0o077, 0o277, 0])('modes do not depend on the umask (%i)', async (umask) => {
  const jobs = [small, zipOf([{ name: 'd/a', content: 'A' }])].map((bytes) => rig.start(bytes));
  const before = process.umask(umask);
  await Promise.all(jobs.map(({ done }) => done)).finally(() => process.umask(before));
  for (const { treeDir, done } of jobs) {
    const modes = ['.', 'd', 'd/a'].map((path) => fs.statSync(join(treeDir, path)).mode & 0o7777);
    expect(modes).toEqual([0o755, 0o555, 0o555]);
    expect(await rig.unpacker.fingerprint(treeDir)).toBe((await done).fingerprint);
  }
});

test.each([
  ['a write', (dir) => fs.writeFileSync(join(dir, 'a'), 'B')],
  ['an addition', (dir) => fs.mkdirSync(join(dir, 'added'))],
  ['a removal', (dir) => fs.unlinkSync(join(dir, 'a'))],
  ['a rename', (dir) => fs.renameSync(join(dir, 'a'), join(dir, 'b'))],
])('the fingerprint survives a move of the tree, but not %s', async (_, tamper) => {
  const { treeDir, fingerprint, entryCount } = await rig.unpack(small);
  const moved = join(rig.newDir(), 'moved');
  fs.renameSync(treeDir, moved);
  expect(await rig.unpacker.fingerprint(moved)).toBe(fingerprint);
  execFileSync('chmod', ['-R', '755', moved]);
  tamper(join(moved, 'd'));
  execFileSync('chmod', ['-R', '555', moved]);
  expect(await rig.unpacker.fingerprint(moved)).not.toBe(fingerprint);
  expect(await rig.unpacker.fingerprint(moved, entryCount)).toBe(await rig.unpacker.fingerprint(moved));
});

test('a small tree that has grown large is still scanned whole', async () => {
  const dir = rig.newDir();
  for (let n = 0; n < 150; n++) fs.writeFileSync(join(dir, `f${n}`), '');
  expect(await rig.unpacker.fingerprint(dir, 1)).toBe(await rig.unpacker.fingerprint(dir));
});

test('remove does not follow a root that is a link, and accepts one that is gone', async () => {
  const { treeDir, fingerprint } = await rig.unpack(small);
  const link = join(rig.newDir(), 'link');
  fs.symlinkSync(treeDir, link);
  await rig.unpacker.remove(`${link}/`);
  await rig.unpacker.remove(link);
  expect(fs.existsSync(link)).toBe(false);
  expect(await rig.unpacker.fingerprint(treeDir)).toBe(fingerprint);
});
