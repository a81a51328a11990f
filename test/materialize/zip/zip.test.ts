import * as fs from 'node:fs';
import { join } from 'node:path';
import { crc32, deflateRawSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { fields, flipped, noise, zipOf } from '../builders.ts';
import { DIR, file, symlink, useRig } from '../rig.ts';

const rig = useRig();

test.each(['', '-0', '-fz', '-fd', '-Z bzip2'])('reads what zip %s writes, and reserves once', async (options) => {
  const content = Buffer.concat([noise(300_000), Buffer.alloc(3_000_000)]);
  const script = `mkdir -p d/empty; cat > d/a; ln -s /usr/bin abs; touch -d @1234567891 d/a d
    zip -qry ${options} out.zip d abs; cat out.zip`;
  const { tree, treeDir, reserved, diskBytes } = await rig.unpack(rig.shell(script, content));
  expect(tree).toEqual({ d: DIR, 'd/empty': DIR, 'd/a': file(content), abs: symlink('/usr/bin') });
  for (const path of ['d', 'd/a']) expect(fs.statSync(join(treeDir, path)).mtimeMs).toBe(1234567891000);
  expect(reserved).toEqual([diskBytes]);
  expect(diskBytes).toBe(4096 * (3 + Math.ceil(content.length / 4096)));
});

test('reads zstd and xz members', async () => {
  const content = noise(50_000);
  const tools = ['zstd', 'xz -0', 'xz --arm --lzma2 -C sha256', 'xz -1'];
  const member = (name) => ({ name, method: name === 'zstd' ? 93 : 95, content, packed: rig.shell(name, content) });
  const { tree } = await rig.unpack(zipOf(tools.map(member)));
  expect(tree).toEqual(Object.fromEntries(tools.map((name) => [name, file(content)])));
});

test('reads Deflate64, with its long matches and far distances', async () => {
  const start = Buffer.from(noise(25_000).toString('hex'));
  const repeated = Buffer.concat([start, start.subarray(0, 40_000)]);
  // The last block, in the fixed code: length code 285 and 16 bits, distance code 31 and 14 bits, and the end.
  const extra = (value, width) => [...value.toString(2).padStart(width, '0')].reverse().join('');
  const bits = `110${'11000101'}${extra(40_000 - 3, 16)}${'11111'}${extra(50_000 - 49_153, 14)}0000000`;
  const last = bits.match(/.{1,8}/g).map((byte) => Number.parseInt([...byte].reverse().join(''), 2));
  const packed = Buffer.concat([deflateRawSync(start, { finishFlush: 2 }), Buffer.from(last)]);
  const { tree } = await rig.unpack(zipOf([{ name: 'a', method: 9, content: repeated, packed }]));
  expect(tree).toEqual({ a: file(repeated) });
});

test('decodes names as their writers meant them', async () => {
  const utf8 = (text) => Buffer.from(text).toString('latin1');
  const unicodePath = Buffer.concat([fields(2, 0x7075, 2, 8, 1, 1, 4, crc32('_')), Buffer.from('世')]);
  const zip = zipOf([
    { name: 'dos\\\x99l', host: 0 },
    { name: utf8('é'), host: 0 },
    { name: '_', host: 0, extra: unicodePath },
    { name: 'unix\\\xe9' },
  ]);
  const { tree } = await rig.unpack(zip, { encoding: 'latin1' });
  expect(Object.keys(tree).sort()).toEqual(['dos', utf8('dos/Öl'), 'unix\\\xe9', utf8('é'), utf8('世')]);
});

test('reads a zip between a stub and a trailer, and an empty one', async () => {
  const zip = Buffer.concat([Buffer.from('#!/bin/sh\n'), zipOf([{ name: 'a', content: 'A' }]), noise(70_000)]);
  expect((await rig.unpack(zip)).tree).toEqual({ a: file('A') });
  expect((await rig.unpack(zipOf([]))).tree).toEqual({});
});

test('reads every record when their count has wrapped at 65,536', async () => {
  const entries = Array.from({ length: 66_000 }, (_, n) => ({ name: `f${n % 300}`, method: 0, content: `${n}` }));
  const { tree } = await rig.unpack(zipOf(entries));
  expect(tree).toEqual(Object.fromEntries(entries.slice(-300).map(({ name, content }) => [name, file(content)])));
});

const content = noise(2000);
const one = zipOf([{ name: 'a', method: 0, content }]);
const outer = zipOf([{ name: 'lib.jar', method: 0, content: one }]);
const overLimit = Buffer.concat([
  one.subarray(0, -22),
  fields(4, 0x06064b50, 8, 44, 4, 0, 8, 0, 8, 1_000_001, 8, 1_000_001, 8, 47, 8, 2031),
  fields(4, 0x07064b50, 4, 0, 8, one.length - 22, 4, 1),
  one.subarray(-22),
]);

test.each([
  ['text', Buffer.from('Not found'), /not an archive/],
  ['a cut zip', one.subarray(0, -10), /truncated/],
  ['a cut zip that ends in a stored jar', outer.subarray(0, -60), /truncated/],
  [
    'a cut zip that ends in a stored jar, behind a stub',
    Buffer.concat([Buffer.from('#!/bin/sh'), outer.subarray(0, -60)]),
    /truncated/,
  ],
  ['a bad CRC', flipped(one, 100), /member "a".*bad CRC/],
  ['a damaged name', flipped(one, -23), /header is damaged/],
  ['bad deflate data', zipOf([{ name: 'a', content, packed: Buffer.of(7, 7) }]), /deflate data is damaged/],
  ['a member longer than it says', zipOf([{ name: 'a', content, size: 10 }]), /longer than/],
  ['a member shorter than it says', zipOf([{ name: 'a', content, size: 3000 }]), /shorter than/],
  ['a wrong count', zipOf([{ name: 'a' }], { statedCount: 2 }), /index of the zip is damaged/],
  ['too many entries', overLimit, /limit of 1000000 entries/],
  ['encryption', zipOf([{ name: 'a', flags: 1 }]), /encrypted/],
  ['LZMA', zipOf([{ name: 'a', method: 14 }]), /LZMA/],
])('refuses %s', (_, bytes, cause) => rig.expectBadArchive(bytes, cause));
