import { crc32, deflateRawSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { fields, flipped, noise, zipOf } from '../builders.ts';
import { file, useRig } from '../rig.ts';

const rig = useRig();
const sound = { name: 'sound', content: 'sound' };

test('a member with bytes after its deflate stream is read, and so are its neighbours', async () => {
  const padded = { name: 'padded', content: 'text', packed: Buffer.concat([deflateRawSync('text'), noise(20)]) };
  expect((await rig.unpack(zipOf([padded, sound]))).tree).toEqual({ padded: file('text'), sound: file('sound') });
});

test.each([100, 5_000_000])('a damaged member of %i bytes is named', (length) => {
  const damaged = { name: 'damaged', content: noise(length), packed: deflateRawSync(flipped(noise(length), 50)) };
  return rig.expectBadArchive(zipOf([sound, damaged]), /member "damaged": .*a bad CRC/);
});

test('members that hold gzip framing of their own cannot trade bytes', () => {
  // The first member holds two gzip members. The second opens a stored block that takes in the 18 bytes of framing
  // after it, and so ends in the third. Every gzip trailer is then right, and so is the total size.
  const second = Buffer.alloc(5, 'b');
  const third = Buffer.concat([fields(4, crc32(second), 4, second.length), Buffer.from('1f8b0800000000000000', 'hex')]);
  const packed = Buffer.concat([gzipSync('extra').subarray(10), gzipSync('first').subarray(0, -8)]);
  const zip = zipOf([
    { name: 'a', content: 'first', packed },
    { name: 'b', content: second, packed: fields(1, 0, 2, 18, 2, 0xffff - 18) },
    { name: 'c', content: third, packed: deflateRawSync('') },
  ]);
  return rig.expectBadArchive(zip, /member "a": .*damaged/);
});
