/** Sizes, offsets and times on both sides of 2^31 and 2^32. Files here are sparse, so little is written. */

import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ByteStream } from '../../src/materialize/input/byte-stream.ts';
import { RingBufferPool, RingWriter, ringChunks } from '../../src/materialize/input/ring-buffer.ts';
import { newWatermark, raise, sleepUntilBeyond } from '../../src/materialize/input/watermark.ts';
import { packHead } from '../../src/materialize/pack/pack.ts';
import { fields, pax, tarEntry, zipOf } from './builders.ts';
import { file, useRig } from './rig.ts';

const rig = useRig();
const SIZES = [2 ** 31, 3e9, 2 ** 32 - 1, 2 ** 32 + 1, 9 * 2 ** 30];

test.each([...SIZES, 2 ** 53 - 1])('a watermark holds %i', (bytes) => {
  const watermark = newWatermark();
  raise(watermark, bytes);
  expect(sleepUntilBeyond(watermark, bytes - 1)).toBe(bytes);
});

test('a ring keeps its order, and a stream its position, past 2^32 bytes', () =>
  new RingBufferPool().lend(async (take) => {
    const ring = take();
    const writer = new RingWriter(ring);
    const input = new ByteStream(ringChunks(ring));
    const step = Buffer.alloc(250_000);
    for (let position = 0; position < 2 ** 32 + 2 ** 25; ) {
      step.writeDoubleLE(position);
      writer.write(step);
      position += step.length;
      if (input.exactly(step.length).readDoubleLE() !== position - step.length) expect.fail(`disorder at ${position}`);
    }
    expect(input.position).toBeGreaterThan(2 ** 32);
  }));

test.each(['gnu', 'posix --sparse-version=0.0', 'posix --sparse-version=0.1', 'posix --sparse-version=1.0'])(
  'a sparse file has its data in the right places (%s)',
  async (format) => {
    const write = SIZES.map((at, n) => `printf ${n} | dd of=s bs=1 seek=${at} status=none`).join(';');
    const { treeDir, done } = rig.start(rig.shell(`${write}; tar --format=${format} --sparse -cf - s`));
    const { fingerprint } = await done;
    const path = join(treeDir, 's');
    const found = SIZES.map((at) => fs.createReadStream(path, { start: at, end: at }).toArray());
    expect((await Promise.all(found)).join('')).toBe('01234');
    expect(fs.statSync(path).size).toBe(SIZES.at(-1) + 1);
    expect(await rig.unpacker.fingerprint(treeDir)).toBe(fingerprint);
  },
);

test.each(SIZES)('room is reserved for all of a member of %i bytes', async (size) => {
  const zip64 = { name: 'a', size: 2 ** 32 - 1, extra: fields(2, 1, 2, 8, 8, size) };
  for (const [bytes, format] of [
    [rig.shell(`truncate -s ${size} a; tar --format=gnu -cf - a | head -c 512`), 'archive'],
    [Buffer.concat([pax({ size }), { name: 'a' }].map(tarEntry)), 'archive'],
    [zipOf([zip64]), 'archive'],
    [packHead([{ type: 'file', path: 'a', sizeBytes: size }]), 'pack'],
  ]) {
    const { reserved, done } = rig.start(bytes, { format });
    await expect(done).rejects.toThrow(/truncated|shorter than/);
    expect(reserved.at(-1)).toBeGreaterThan(size);
    expect(reserved.at(-1)).toBeLessThan(1.04 * size);
  }
});

/** A complete download that has `start`, a hole, and `end` at `offset`. */
function withHole(start, offset, end) {
  const fd = fs.openSync(join(rig.newDir(), 'archive'), 'w+');
  onTestFinished(() => fs.closeSync(fd));
  fs.writeSync(fd, start);
  fs.writeSync(fd, end, 0, end.length, offset);
  return { fd, waitBeyond: async () => ({ availableBytes: offset + end.length, complete: true }) };
}

/** A zip whose only member starts at `offset`, after a hole. Without zip64 its offsets wrap. */
function farZip(offset, { zip64 }) {
  const extra = zip64 ? fields(2, 1, 2, 8, 8, offset) : Buffer.alloc(0);
  const zip = zipOf([{ name: 'a', method: 0, content: 'A', extra }]);
  const [memberBytes, indexBytes] = [32, 47 + extra.length];
  const narrow = (value) => (zip64 ? 2 ** 32 - 1 : value % 2 ** 32);
  zip.writeUInt32LE(narrow(offset), memberBytes + 42);
  zip.writeUInt32LE(narrow(offset + memberBytes), zip.length - 6);
  const end64 = [
    fields(4, 0x06064b50, 8, 44, 4, 0, 8, 0, 8, 1, 8, 1, 8, indexBytes, 8, offset + memberBytes),
    fields(4, 0x07064b50, 4, 0, 8, offset + memberBytes + indexBytes, 4, 1),
  ];
  const end = Buffer.concat([zip.subarray(0, -22), ...(zip64 ? end64 : []), zip.subarray(-22)]);
  return withHole(zip.subarray(0, 4), offset, end);
}

test.each([...SIZES.map((offset) => [offset, true]), [3e9, false]])(
  'a zip may have a member at offset %i (zip64: %s)',
  async (offset, zip64) => expect((await rig.unpack(farZip(offset, { zip64 }))).tree).toEqual({ a: file('A') }),
);

test('a zip whose offsets have wrapped is refused as such', () =>
  rig.expectBadArchive(farZip(5e9, { zip64: false }), /over 4 GiB but was written without zip64/));

test.each([-86_400, 2 ** 31 - 1, 2 ** 31 + 10])('a zip keeps the time %i', async (seconds) => {
  const { treeDir } = await rig.unpack(rig.shell(`touch -d @${seconds} a; zip -q a.zip a; cat a.zip`));
  expect(fs.statSync(join(treeDir, 'a')).mtimeMs).toBe(seconds * 1000);
});
