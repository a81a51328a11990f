import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packHead, readStoredEntries } from '../../../src/materialize/pack/pack.ts';
import { flipped } from '../builders.ts';
import { DIR, file, symlink, useRig } from '../rig.ts';

const rig = useRig();

const small = (path, content) => ({ type: 'file', path, sizeBytes: content.length, content });
const packOf = (entries) =>
  Buffer.concat([packHead(entries), ...entries.map(({ content = '' }) => Buffer.from(content))]);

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
  const first = await rig.unpack(packOf(entries), options);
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

  const second = await rig.unpack(packOf(entries), options);
  expect(await rig.unpacker.fingerprint(first.treeDir)).toBe(first.fingerprint);
  await rig.unpacker.remove(second.treeDir);
  expect(fs.statSync(storedPath)).toMatchObject({ mode: before.mode, mtimeMs: before.mtimeMs, nlink: 2 });
});

test('a pack is deterministic, and lists its stored files', async () => {
  const pack = packOf(entries);
  expect(packOf(entries)).toEqual(pack);
  const storedIn = (bytes) => readStoredEntries(rig.download(bytes).arrive().fd);
  expect(await storedIn(pack)).toEqual([stored]);
  expect(await storedIn(Buffer.from('no pack'))).toBeUndefined();
  await expect(storedIn(pack.subarray(0, 30))).rejects.toMatchObject({ code: 'BAD_ARCHIVE' });
});

test('a damaged pack is refused', async () => {
  const pack = packOf([small('a', 'hello')]);
  const refuses = (bytes, cause) => rig.expectBadArchive(bytes, cause, { format: 'pack' });
  await refuses(Buffer.from('text'), /not a packed directory/);
  await refuses(pack.subarray(0, -1), /truncated/);
  await refuses(Buffer.concat([pack, Buffer.of(0)]), /after its last file/);
  await refuses(flipped(pack, pack.indexOf('"f"') + 1), /listing of the directory is damaged/);
  await refuses(packOf([{ type: 'stored', ...stored, cid: 'constructor' }]), /was not supplied/);
});
