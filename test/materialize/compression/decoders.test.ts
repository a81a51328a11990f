import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { flipped, noise, tarOf } from '../builders.ts';
import { file, useRig } from '../rig.ts';

const rig = useRig();
const text = 'a line of text\n'.repeat(30_000);
const tar = tarOf([
  { name: 'noise', content: noise(300_000) },
  { name: 'text', content: text },
]);
const expected = { noise: file(noise(300_000)), text: file(text) };

/** With where, from the end, each format keeps its last checksum of the data. */
describe.each([
  ['gzip', -6],
  ['zstd', -2],
  ['bzip2 -1', -3],
  ['xz -1', -28],
  ['xz --x86 --lzma2=preset=1 -C sha256', -40],
])('%s', (tool, checksumAt) => {
  const compress = (bytes) => rig.shell(`${tool} -c`, bytes);
  const whole = compress(tar);

  test('reads several streams in a row, arriving in odd pieces', async () => {
    const parts = [tar.subarray(0, 700), Buffer.alloc(0), tar.subarray(700)].map(compress);
    const source = rig.trickle(Buffer.concat(parts), (position) => (position < 1000 ? 7 : 9973));
    expect((await rig.unpack(source)).tree).toEqual(expected);
  });

  test('refuses a bad checksum, bad data, a cut and trailing junk', async () => {
    await rig.expectBadArchive(flipped(whole, checksumAt), /damaged/);
    await rig.expectBadArchive(flipped(whole, 150_000), /damaged/);
    await rig.expectBadArchive(whole.subarray(0, -1), /truncated|damaged/);
    await rig.expectBadArchive(whole.subarray(0, 150_000), /truncated|damaged/);
    await rig.expectBadArchive(Buffer.concat([whole, Buffer.from('some junk at the end')]), /damaged/);
  });
});

test.each(['gzip', 'zstd', 'bzip2', 'xz -1'])('%s may be padded with zeros', async (tool) => {
  const parts = [tar.subarray(0, 700), tar.subarray(700)].map((part) => rig.shell(`${tool} -c`, part));
  const { tree } = await rig.unpack(Buffer.concat(parts.flatMap((part) => [part, Buffer.alloc(1024)])));
  expect(tree).toEqual(expected);
});

test.each([
  'xz -9e',
  'xz --format=lzma -1',
  'xz --format=lzma --lzma1=lc=0,lp=2,pb=0,dict=96KiB',
  'zstd --long=27',
  'pzstd -q -p2',
])('reads what %s writes', async (tool) =>
  expect((await rig.unpack(rig.shell(`${tool} -c`, tar))).tree).toEqual(expected),
);

test.each([
  ['a pipe', 'zstd --long=28', 256],
  ['a file that fits in the window', 'cat > a; truncate -s 130M a; zstd -1 --long=30 -c a', 130],
])('says that a zstd window is over the limit, for %s', (_, script, sizeMiB) =>
  rig.expectBadArchive(rig.shell(script, tar), `zstd window of ${sizeMiB} MiB is over the limit of 128 MiB`),
);

test('says that zstd data needs a dictionary', () => {
  const train = 'seq 20000 | split -l 200; zstd -q --train --maxdict=2000 x* -o dictionary';
  return rig.expectBadArchive(rig.shell(`${train}; zstd -D dictionary`, tar), /needs a separate dictionary/);
});

test('passes on more data than the ring between the threads holds', async () => {
  const content = noise(35_000_001);
  const { tree } = await rig.unpack(gzipSync(tarOf([{ name: 'big', content }]), { level: 0 }));
  expect(tree).toEqual({ big: file(content) });
});
