import * as fs from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { flipped, noise, pax, tarEntry, tarOf, zipOf } from '../builders.ts';
import { DIR, file, symlink, useRig } from '../rig.ts';

const rig = useRig();

test.each(['gnu', 'oldgnu', 'posix'])('keeps links, empty directories, long names and times (%s)', async (format) => {
  const long = 'n'.repeat(200);
  const { tree, treeDir } = await rig.unpack(
    rig.shell(`mkdir -p d/empty; printf hi > d/${long}; ln d/${long} hard; ln -s /usr/${long} abs; chmod 4700 hard
      touch -d @1234567890 hard d; touch -h -d @-86400 abs; tar --format=${format} -cf - .`),
  );
  expect(tree).toEqual({
    d: DIR,
    'd/empty': DIR,
    [`d/${long}`]: file('hi'),
    hard: file('hi'),
    abs: symlink(`/usr/${long}`),
  });
  const stat = (path) => fs.lstatSync(join(treeDir, path));
  expect(stat('hard').ino).toBe(stat(`d/${long}`).ino);
  expect(['hard', 'd', 'abs'].map((path) => stat(path).mtimeMs / 1000)).toEqual([1234567890, 1234567890, -86400]);
});

test.each(['gnu', 'posix --sparse-version=0.0', 'posix --sparse-version=0.1', 'posix --sparse-version=1.0'])(
  'restores a sparse file, and reserves only for its data (%s)',
  async (format) => {
    const content = Buffer.alloc(4 * 2 ** 20);
    for (let run = 1; run <= 40; run++) content.write('x', run * 65536);
    const { tree, diskBytes } = await rig.unpack(
      rig.shell(`for i in $(seq 40); do printf x | dd of=s bs=65536 seek=$i status=none; done; truncate -s 4M s
        printf after > t; tar --format=${format} --sparse --hole-detection=raw -cf - s t`),
    );
    expect(tree).toEqual({ s: file(content), t: file('after') });
    expect(diskBytes).toBeLessThan(2 ** 20);
  },
);

test('a pax time never rounds up into the next second, which would make .pyc files stale', async () => {
  const { treeDir } = await rig.unpack(tarOf([pax({ mtime: '1700000000.999999999' }), { name: 'a.py' }]));
  expect(fs.statSync(join(treeDir, 'a.py'), { bigint: true }).mtimeMs).toBe(1700000000999n);
});

test('keeps names that are not UTF-8, and is not misled by one that looks like a magic number', async () => {
  const tar = tarOf([{ name: 'BZh9' }, { name: 'caf\xe9/\xff', type: 'symlink', target: '\xfe' }]);
  const { tree } = await rig.unpack(tar, { encoding: 'latin1' });
  expect(tree).toEqual({ BZh9: file(''), 'caf\xe9': DIR, 'caf\xe9/\xff': symlink('\xfe') });
});

test('makes no device or pipe, and ignores the size in a link header', async () => {
  const special = ['3', '4', '6'].map((type) => ({ name: `node${type}`, type }));
  const link = { name: 'b', type: 'hardLink', target: 'a', size: 512 };
  const { tree } = await rig.unpack(tarOf([{ name: 'a', content: 'A' }, ...special, link, { name: 'c' }]));
  expect(tree).toEqual({ a: file('A'), b: file('A'), c: file('') });
});

test('replacing a member leaves its hard links as they were', async () => {
  const link = (name) => ({ name, type: 'hardLink', target: 'a' });
  const tar = tarOf([{ name: 'a', content: 'old' }, link('a'), link('b'), { name: './a', content: 'new' }]);
  expect((await rig.unpack(tar)).tree).toEqual({ a: file('new'), b: file('old') });
});

test('a compressed tar may lack the end marker', async () => {
  expect((await rig.unpack(gzipSync(tarEntry({ name: 'a' })))).tree).toEqual({ a: file('') });
});

test('an empty tar gives an empty tree', async () => {
  expect((await rig.unpack(gzipSync(Buffer.alloc(10240)))).tree).toEqual({});
});

const two = tarOf([{ name: 'a', content: noise(1000) }, { name: 'b' }, { name: 'c' }]);

test.each([
  ['cut inside a file', two.subarray(0, 900), /truncated/],
  ['cut inside a header', two.subarray(0, 1600), /truncated/],
  ['cut between members', two.subarray(0, 1536), /end marker is missing/],
  ['that is whole but for its end marker', two.subarray(0, -1024), /end marker is missing/],
  ['with a damaged header', flipped(two, 1540), /bad checksum/],
  ['of a jar, with a damaged header', flipped(tarOf([{ name: 'a', content: zipOf([{ name: 'b' }]) }]), 0), /checksum/],
  ['with a zeroed header', Buffer.from(two).fill(0, 1536, 2048), /all zeros/],
  ['with a damaged pax header', tarOf([{ name: 'x', type: 'x', content: '99 path=a\n' }]), /pax header is damaged/],
  ['with a huge pax header', tarEntry({ name: 'x', type: 'x', size: 2 ** 30 }), /over the limit/],
  ['with a huge body that is no file', tarEntry({ name: 'x', type: 'V', size: 2 ** 33 }), /belong to no file/],
  ['with a bad sparse map', tarOf([pax({ 'GNU.sparse.size': 1, 'GNU.sparse.map': '5,1' }), { name: 's' }]), /sparse/],
  ['with a later volume', tarOf([{ name: 'a', type: 'M' }]), /one volume/],
  ['with an overlong segment', tarOf([pax({ path: 'a'.repeat(256) }), { name: 'a' }]), /limit of 255/],
  ['with an overlong path', tarOf([pax({ path: 'a/'.repeat(2000) }), { name: 'a' }]), /limit of 3072/],
  ['with a NUL in a name', tarOf([pax({ path: 'a\0b' }), { name: 'a' }]), /"a\\x00b" has a NUL/],
  ['with an empty symlink', tarOf([{ name: 'a', type: 'symlink' }]), /target of the symlink/],
  ['that is only text', gzipSync('just text'), /not an archive/],
  ['that is a disk image', Buffer.concat([Buffer.alloc(32768), noise(100)]), /not an archive/],
])('refuses a tar %s', (_, bytes, cause) => rig.expectBadArchive(bytes, cause));

test('refuses more entries than the limit', async () => {
  const thousands = gzipSync(Buffer.concat(Array(10_000).fill(tarEntry({ name: 'pipe', type: '6' }))));
  await rig.expectBadArchive(Buffer.concat(Array(101).fill(thousands)), /limit of 1000000 entries/);
});
