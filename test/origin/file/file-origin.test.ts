import { execFileSync } from 'node:child_process';
import {
  appendFileSync,
  chmodSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { expect, test } from 'vitest';
import { AllowList } from '../../../src/origin/allow-list.ts';
import { failure, MiB, originsWith, readAll, readFiles, scratch, signal } from '../harness.ts';

const probe = (path) => originsWith().probe(`file://${path}`, signal);

test('FIFOs, devices and files that misreport their length are refused', async () => {
  const dir = scratch();
  execFileSync('mkfifo', [`${dir}/fifo`]);
  for (const path of [`${dir}/fifo`, dir, '/dev/null']) expect(await failure(probe(path), 'USAGE')).toContain('FIFO');
  await failure(readAll(await probe('/proc/version')), 'USAGE');
});

test.each(['host/x', '/a?b', '/a%00b', '/a%2Fb'])('file://%s is a usage error', async (path) => {
  await failure(probe(path), 'USAGE');
});

test('an overwrite that restores the modification time is seen', async () => {
  const path = `${scratch()}/a`;
  const versions = new Set();
  for (const text of ['one', 'two']) {
    writeFileSync(path, text);
    utimesSync(path, 1, 1);
    versions.add((await probe(path)).version);
  }
  expect(versions.size).toBe(2);
});

test('a listing keeps empty directories, and symlinks that are absolute or stay inside', async () => {
  const dir = scratch();
  mkdirSync(`${dir}/empty`);
  symlinkSync('.', `${dir}/loop`);
  symlinkSync('/no/such', `${dir}/dangling`);
  const listed = await probe(dir);
  expect(listed.entries).toEqual([
    { type: 'symlink', path: 'dangling', target: '/no/such' },
    { type: 'directory', path: 'empty' },
    { type: 'symlink', path: 'loop', target: '.' },
  ]);
  rmSync(`${dir}/loop`);
  symlinkSync('empty', `${dir}/loop`);
  await failure(listed.confirm(signal), 'CHANGED');
});

test("a symlink put in a listed file's place is not read", async () => {
  const dir = scratch();
  writeFileSync(`${dir}/a`, 'a');
  writeFileSync(`${dir}/b`, 'b');
  const { entries } = await probe(dir);
  rmSync(`${dir}/a`);
  symlinkSync('b', `${dir}/a`);
  await failure(entries[0].file.read(0, signal).next(), 'CHANGED');
});

test('a name that is not UTF-8 is refused', async () => {
  const dir = scratch();
  writeFileSync(Buffer.from(`${dir}/caf\xe9`, 'latin1'), '');
  expect(await failure(probe(dir), 'USAGE')).toContain('not UTF-8');
});

test('a read takes two buffers, and closes its file when it is dropped', async () => {
  const path = `${scratch()}/a`;
  writeFileSync(path, Buffer.alloc(9 * MiB));
  const isOpen = () =>
    readdirSync('/proc/self/fd').some((fd) => {
      try {
        return readlinkSync(`/proc/self/fd/${fd}`) === path;
      } catch {
        return false;
      }
    });
  const buffers = [];
  for await (const chunk of (await probe(path)).read(0, signal)) {
    expect(isOpen()).toBe(true);
    if (buffers.push(chunk.buffer) === 6) break;
  }
  expect(new Set(buffers).size).toBe(2);
  await expect.poll(isOpen).toBe(false);
});

/** Enough files for a worker thread, in several batches. Returns their bytes in the order of their names. */
function crowd(dir) {
  const names = Array.from({ length: 600 }, (_, n) => `f${n}`).sort();
  for (const name of names) writeFileSync(`${dir}/${name}`, name.repeat(1000));
  return names.map((name) => name.repeat(1000)).join('');
}

test('a large directory is read whole, and its errors keep their codes and names', async () => {
  const dir = scratch();
  const text = crowd(dir);
  symlinkSync('f1', `${dir}/link`);
  const listed = await probe(dir);
  expect(listed.entries.at(-1)).toEqual({ type: 'symlink', path: 'link', target: 'f1' });
  expect(`${await readFiles(listed)}` === text).toBe(true);
  rmSync(`${dir}/f500`);
  await failure(readFiles(listed), 'CHANGED');
  mkdirSync(`${dir}/sub`);
  execFileSync('mkfifo', [`${dir}/sub/fifo`]);
  expect(await failure(probe(dir), 'USAGE')).toContain(`${dir}/sub/fifo`);
});

test("a shared agent's rules hold for each file of a large directory", async () => {
  const dir = scratch();
  crowd(dir);
  execFileSync('chmod', ['-R', 'a+rX', dir]);
  const probeWith = (allow) => originsWith({}, { allow }).probe(`file://${dir}`, signal);
  const listed = await probeWith(new AllowList([dir]));
  expect(await failure(probeWith(new AllowList([dir], [`${dir}/f7`])), 'FORBIDDEN')).toContain('f7 leads outside');
  chmodSync(`${dir}/f300`, 0o600);
  expect(await failure(readFiles(listed), 'FORBIDDEN')).toContain('f300 is not readable by everyone');
});

test.each([2 ** 31, 2 ** 32])('a file is read at the right place beyond byte %d', async (mark) => {
  const path = `${scratch()}/sparse`;
  writeFileSync(path, '');
  truncateSync(path, mark - 3);
  appendFileSync(path, 'abcdef');
  const file = await probe(path);
  expect([file.sizeBytes, `${await readAll(file, mark - 2)}`, `${await readAll(file, mark + 1)}`]).toEqual([
    mark + 3,
    'bcdef',
    'ef',
  ]);
});
