import * as fs from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { packSizeBytes, readStoredEntries, writePack } from '../../src/materialize/pack.ts';
import { flipped } from './builders.ts';
import { DIR, file, symlink, useRig } from './rig.ts';

const rig = useRig();

/** Gives its content a byte at a time, in one reused chunk. */
function small(path, content, sizeBytes = content.length) {
  async function* read() {
    const chunk = Buffer.alloc(1);
    for (const byte of Buffer.from(content)) yield chunk.fill(byte);
  }
  return { type: 'file', path, sizeBytes, read };
}

async function packOf(entries) {
  const chunks = [];
  for await (const chunk of writePack(entries, new AbortController().signal)) chunks.push(Buffer.from(chunk));
  return Buffer.concat(chunks);
}

const stored = { path: 'd/large', cid: 'the-cid', sizeBytes: 5 };
const entries = [
  small('d/é', 'hello'),
  { type: 'stored', ...stored },
  { type: 'directory', path: 'empty' },
  { type: 'symlink', path: 'link', target: 'd/é' },
  small('nothing', ''),
];

test('a pack becomes its directory, with stored files linked, untouched and not counted', async () => {
  const storedPath = join(rig.newDir(), 'blob');
  fs.writeFileSync(storedPath, 'large');
  fs.chmodSync(storedPath, 0o555);
  const before = fs.statSync(storedPath);
  const options = { format: 'pack', storedPaths: { 'the-cid': storedPath } };
  const first = await rig.unpack(await packOf(entries), options);
  expect(first.tree).toEqual({
    d: DIR,
    'd/é': file('hello'),
    'd/large': file('large'),
    empty: DIR,
    link: symlink('d/é'),
    nothing: file(''),
  });
  expect(first.reserved).toEqual([4 * 4096]);
  expect(fs.statSync(join(first.treeDir, 'd/large')).ino).toBe(before.ino);

  const second = await rig.unpack(await packOf(entries), options);
  expect(await rig.unpacker.fingerprint(first.treeDir)).toBe(first.fingerprint);
  await rig.unpacker.remove(second.treeDir);
  expect(fs.statSync(storedPath)).toMatchObject({ mode: before.mode, mtimeMs: before.mtimeMs, nlink: 2 });
});

test('a pack is deterministic and of the promised size, and lists its stored files', async () => {
  const pack = await packOf(entries);
  expect(await packOf(entries)).toEqual(pack);
  expect(pack.length).toBe(packSizeBytes(entries));
  const storedIn = (bytes) => readStoredEntries(rig.download(bytes).arrive().fd);
  expect(await storedIn(pack)).toEqual([stored]);
  expect(await storedIn(Buffer.from('no pack'))).toBeUndefined();
  await expect(storedIn(pack.subarray(0, 30))).rejects.toMatchObject({ code: 'BAD_ARCHIVE' });
});

test.each([4, 6])('a file of 5 bytes that was listed with %i has changed', async (sizeBytes) => {
  await expect(packOf([small('a', 'hello', sizeBytes)])).rejects.toMatchObject({ code: 'CHANGED' });
});

test('a bounded number of files are read ahead, and they stop when the consumer does', async () => {
  let reading = 0;
  async function* read(signal) {
    reading++;
    await new Promise((resolve) => signal.addEventListener('abort', resolve));
    reading--;
    yield Buffer.from('x');
  }
  const slow = Array.from({ length: 500 }, (_, n) => ({ ...small(`f${n}`, 'x'), read }));
  const pack = writePack([small('a', 'A'), ...slow], new AbortController().signal);
  await pack.next();
  await pack.next();
  await setImmediate();
  expect(reading).toBe(31);
  await pack.return();
  expect(reading).toBe(0);
});

test('refuses what is no sound pack', async () => {
  const pack = await packOf([small('a', 'hello')]);
  const refuses = (bytes, cause) => rig.expectRefusal(bytes, cause, { format: 'pack' });
  await refuses(Buffer.from('text'), /not a packed directory/);
  await refuses(pack.subarray(0, -1), /truncated/);
  await refuses(Buffer.concat([pack, Buffer.of(0)]), /after its last file/);
  await refuses(flipped(pack, pack.indexOf('"f"') + 1), /listing of the directory is damaged/);
  await refuses(await packOf([{ type: 'stored', ...stored, cid: 'constructor' }]), /was not supplied/);
});
