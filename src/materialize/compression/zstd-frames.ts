/** Walks zstd's framing, for a decoder that takes no padding (which bsdtar adds) and does not report its errors. */

import { badArchive } from '../bad-archive.ts';
import type { ByteStream } from '../input/byte-stream.ts';

const FRAME_MAGIC = 0xfd2fb528;
/** The magic of a skippable frame may have any last hex digit after these. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const FLAG = { singleSegment: 0x20, checksum: 0x04 };
const CHECKSUM_BYTES = 4;
const BLOCK_HEADER_BYTES = 3;
const REPEATED_BYTE_BLOCK = 1;
/** This is the default limit of `zstd -d`. The library has no way to raise it. */
const MAX_WINDOW_BYTES = 128 * 2 ** 20;

/** Yields every frame that holds data, a header or a block at a time. */
export function* zstdFrames(input: ByteStream): Generator<Buffer> {
  while (input.skipZeros()) {
    const magic = Buffer.from(input.exactly(4));
    if (magic.readUInt32LE() >>> 4 === SKIPPABLE_MAGIC) input.skip(input.exactly(4).readUInt32LE());
    else if (magic.readUInt32LE() === FRAME_MAGIC) yield* frame(input, magic);
    else throw new Error('no frame header');
  }
}

function* frame(input: ByteStream, magic: Buffer): Generator<Buffer> {
  const flags = input.byte();
  const hasWindow = (flags & FLAG.singleSegment) === 0;
  const dictionaryIdBytes = (1 << (flags & 3)) >> 1;
  const contentSizeBytes = flags >> 6 === 0 && hasWindow ? 0 : 1 << (flags >> 6);
  const rest = input.exactly(Number(hasWindow) + dictionaryIdBytes + contentSizeBytes);
  // A frame that states no window needs one as large as its content. That is how a file that fits in it is written.
  checkWindow(hasWindow ? windowBytes(rest.readUInt8()) : littleEndian(rest.subarray(dictionaryIdBytes)));
  if (littleEndian(rest.subarray(Number(hasWindow), rest.length - contentSizeBytes)) !== 0) {
    throw badArchive('its zstd data needs a separate dictionary; compress it without "-D"');
  }
  yield Buffer.concat([magic, Buffer.of(flags), rest]);
  for (let last = false; !last; ) {
    const header = Buffer.from(input.exactly(BLOCK_HEADER_BYTES));
    const fields = header.readUIntLE(0, BLOCK_HEADER_BYTES);
    last = (fields & 1) === 1;
    yield Buffer.concat([header, input.exactly(((fields >> 1) & 3) === REPEATED_BYTE_BLOCK ? 1 : fields >> 3)]);
  }
  if (flags & FLAG.checksum) yield input.exactly(CHECKSUM_BYTES);
}

function windowBytes(code: number): number {
  return (8 + (code & 7)) * 2 ** (7 + (code >> 3));
}

function checkWindow(sizeBytes: number): void {
  if (sizeBytes <= MAX_WINDOW_BYTES) return;
  const [size, limit] = [sizeBytes, MAX_WINDOW_BYTES].map((bytes) => Math.ceil(bytes / 2 ** 20));
  throw badArchive(`its zstd window of ${size} MiB is over the limit of ${limit} MiB; compress it with "--long=27"`);
}

function littleEndian(bytes: Buffer): number {
  return bytes.reduceRight((value, byte) => value * 256 + byte, 0);
}
