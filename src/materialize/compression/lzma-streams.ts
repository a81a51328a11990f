/** Reads both framings of LZMA data: LZMA2's chunks, which an xz block holds, and the older `.lzma` file. */

import { truncated } from '../bad-archive.ts';
import { type ByteStream, CHUNK_BYTES } from '../input/byte-stream.ts';
import { Lzma, type LzmaProperties, parseProperties } from './lzma.ts';
import type { Dictionary } from './lzma-dictionary.ts';

/** A chunk's first byte is at least this much. Each kind of compressed chunk also resets what those before it do. */
const CONTROL = {
  end: 0,
  storedAfresh: 1,
  stored: 2,
  compressed: 0x80,
  newState: 0xa0,
  newProperties: 0xc0,
  afresh: 0xe0,
};
const MAX_LZMA2_LITERAL_BITS = 4;
const UNKNOWN_SIZE = -1n;
/** A `.lzma` file has no chunks. It is decoded in steps, each with more input at hand than its packets could take. */
const STEP_BYTES = 4096;
const MAX_PACKET_BYTES = 32;

/** Leaves the input just after the last chunk. Each piece is valid until the next is asked for. */
export function* lzma2Output(input: ByteStream, dictionary: Dictionary, dictionaryBytes: number): Generator<Buffer> {
  let lzma: Lzma | undefined;
  for (let control = input.byte(), first = true; control !== CONTROL.end; control = input.byte(), first = false) {
    if (control === CONTROL.storedAfresh || control >= CONTROL.afresh) {
      dictionary.reset(dictionaryBytes);
      lzma = undefined;
    } else if (first || (control > CONTROL.stored && control < CONTROL.compressed)) {
      throw badChunk();
    }
    const lowSize = input.exactly(2).readUInt16BE() + 1;
    if (control < CONTROL.compressed) {
      yield* storedChunk(input, dictionary, lowSize);
      continue;
    }
    const packedBytes = input.exactly(2).readUInt16BE() + 1;
    const properties: LzmaProperties | undefined =
      control >= CONTROL.newProperties ? lzma2Properties(input.byte()) : lzma?.properties;
    if (properties === undefined) throw badChunk();
    if (lzma === undefined || control >= CONTROL.newState) lzma = new Lzma(properties, dictionary);
    lzma.bits.start(input.exactly(packedBytes));
    for (let left = (control & 0x1f) * 2 ** 16 + lowSize; left > 0; ) {
      const bytes = lzma.decode(Math.min(left, CHUNK_BYTES));
      if (lzma.bits.overran || lzma.ended) throw badChunk();
      left -= bytes.length;
      yield bytes;
    }
    if (lzma.pendingBytes > 0 || !lzma.bits.mayEnd || lzma.bits.rest.length > 0) throw badChunk();
  }
}

/** The data ends at its stated size, at an end marker, or at both. Each piece is valid until the next is asked for. */
export function* lzmaFileOutput(input: ByteStream, dictionary: Dictionary): Generator<Buffer> {
  const lzma = new Lzma(parseProperties(input.byte()), dictionary);
  const { bits } = lzma;
  dictionary.reset(input.exactly(4).readUInt32LE());
  const statedSize = input.exactly(8).readBigInt64LE();
  const sizeBytes = statedSize === UNKNOWN_SIZE ? Number.POSITIVE_INFINITY : Number(statedSize);
  bits.start(Buffer.from(input.exactly(5)));
  let doneBytes = 0;
  while (!lzma.ended && !(doneBytes === sizeBytes && bits.mayEnd && lzma.pendingBytes === 0)) {
    if (bits.rest.length < STEP_BYTES * MAX_PACKET_BYTES) bits.feed(input.upTo(CHUNK_BYTES));
    // At the stated size, asking for one more byte finds the end marker.
    const bytes = lzma.decode(Math.min(sizeBytes - doneBytes, STEP_BYTES) || 1);
    if (bits.overran) throw truncated();
    doneBytes += bytes.length;
    if (doneBytes > sizeBytes) throw new Error('longer than its stated size');
    yield bytes;
  }
  if (!bits.mayEnd || (statedSize !== UNKNOWN_SIZE && doneBytes < sizeBytes)) throw new Error('a bad end');
  if (bits.rest.some((byte) => byte !== 0) || input.skipZeros()) throw new Error('bytes after its end');
}

function* storedChunk(input: ByteStream, dictionary: Dictionary, sizeBytes: number): Generator<Buffer> {
  for (let left = sizeBytes; left > 0; ) {
    const bytes = dictionary.fill(left, (end) => dictionary.append(input.some(end - dictionary.at)));
    left -= bytes.length;
    yield bytes;
  }
}

function lzma2Properties(byte: number): LzmaProperties {
  const properties = parseProperties(byte);
  if (properties.previousByteBits + properties.literalPositionBits > MAX_LZMA2_LITERAL_BITS) throw badChunk();
  return properties;
}

function badChunk(): Error {
  return new Error('a bad chunk');
}
