/** Walks zstd's framing, for a decoder that takes no padding (which bsdtar adds) and does not report its errors. */

import type { ByteReader } from './byte-reader.ts';
import { badArchive } from './refusal.ts';

const FRAME_MAGIC = 0xfd2fb528;
/** Less its last hex digit, which is free. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const FLAG = { singleSegment: 0x20, checksum: 0x04 };
const CHECKSUM_BYTES = 4;
const BLOCK_HEADER_BYTES = 3;
const REPEATED_BYTE_BLOCK = 1;
/** The code for 128 MiB, the most that `zstd -d` allows unless it is told otherwise. */
const MAX_WINDOW_CODE = 17 << 3;

/** Yields every frame that holds data, a header or a block at a time. */
export function* zstdFrames(reader: ByteReader): Generator<Buffer> {
  while (reader.skipZeros()) {
    const magic = Buffer.from(reader.exactly(4));
    if (magic.readUInt32LE() >>> 4 === SKIPPABLE_MAGIC) reader.skip(reader.exactly(4).readUInt32LE());
    else if (magic.readUInt32LE() === FRAME_MAGIC) yield* frame(reader, magic);
    else throw new Error('no frame header');
  }
}

function* frame(reader: ByteReader, magic: Buffer): Generator<Buffer> {
  const flags = reader.byte();
  const hasWindow = (flags & FLAG.singleSegment) === 0;
  const dictionaryIdBytes = (1 << (flags & 3)) >> 1;
  const contentSizeBytes = flags >> 6 === 0 && hasWindow ? 0 : 1 << (flags >> 6);
  const rest = reader.exactly(Number(hasWindow) + dictionaryIdBytes + contentSizeBytes);
  if (hasWindow && rest.readUInt8() > MAX_WINDOW_CODE) throw badArchive('its zstd window is over the limit of 128 MiB');
  yield Buffer.concat([magic, Buffer.of(flags), rest]);
  for (let last = false; !last; ) {
    const header = Buffer.from(reader.exactly(BLOCK_HEADER_BYTES));
    const fields = header.readUIntLE(0, BLOCK_HEADER_BYTES);
    last = (fields & 1) === 1;
    yield Buffer.concat([header, reader.exactly(((fields >> 1) & 3) === REPEATED_BYTE_BLOCK ? 1 : fields >> 3)]);
  }
  if (flags & FLAG.checksum) yield reader.exactly(CHECKSUM_BYTES);
}
