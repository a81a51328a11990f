/** Reads xz's container: streams of blocks, each with its filters and its check, and then an index of those blocks. */

import { crc32 } from 'node:zlib';
import { ByteStream } from '../input/byte-stream.ts';
import type { Dictionary } from './lzma-dictionary.ts';
import { lzma2Output } from './lzma-streams.ts';
import { newCheck } from './xz-checks.ts';
import { unfiltered, unsupportedFilter } from './xz-filters.ts';

const HEADER_MAGIC = Buffer.from('\xfd7zXZ\0', 'latin1');
const FOOTER_MAGIC = Buffer.from('YZ');
const CRC_BYTES = 4;
const BLOCK_FLAG = { filterCount: 0x03, reserved: 0x3c, packedSize: 0x40, size: 0x80 };
const LZMA2 = 0x21;
const MAX_DICTIONARY_CODE = 40;
const MAX_NUMBER_BYTES = 9;

interface BlockHeader {
  readonly packedBytes: number | undefined;
  readonly sizeBytes: number | undefined;
  /** These were applied before LZMA2, in this order. */
  readonly filters: readonly { readonly id: number; readonly properties: Buffer }[];
  readonly dictionaryBytes: number;
}

/** Each piece is valid until the next is asked for. */
export function* xzOutput(input: ByteStream, dictionary: Dictionary): Generator<Buffer> {
  do yield* stream(input, dictionary);
  while (input.skipZeros());
}

function* stream(input: ByteStream, dictionary: Dictionary): Generator<Buffer> {
  if (!input.exactly(HEADER_MAGIC.length).equals(HEADER_MAGIC)) throw new Error('no stream header');
  const flags = withoutCrc(input.exactly(2 + CRC_BYTES), 'stream header').readUInt16BE();
  // The index must list the blocks' sizes. Their CRC stands for them, so that memory does not grow with the blocks.
  let blockCount = 0;
  let sizesCrc = 0;
  for (let first = input.byte(); first !== 0; first = input.byte(), blockCount++) {
    sizesCrc = crc32(Float64Array.from(yield* block(input, first, flags, dictionary)), sizesCrc);
  }
  const indexBytes = checkIndex(input, blockCount, sizesCrc);
  const footer = input.exactly(12);
  const isSound =
    footer.readUInt32LE(0) === crc32(footer.subarray(4, 10)) &&
    (footer.readUInt32LE(4) + 1) * 4 === indexBytes &&
    footer.readUInt16BE(8) === flags &&
    footer.subarray(10).equals(FOOTER_MAGIC);
  if (!isSound) throw new Error('a bad stream footer');
}

/** Returns the two sizes that the index must give for it. */
function* block(
  input: ByteStream,
  first: number,
  checkType: number,
  dictionary: Dictionary,
): Generator<Buffer, number[]> {
  const headerBytes = Buffer.concat([Buffer.of(first), input.exactly(first * 4 + 3)]);
  const header = parseBlockHeader(withoutCrc(headerBytes, 'block header'));
  const check = newCheck(checkType);
  const start = input.position;
  let pieces: Iterable<Buffer> = lzma2Output(input, dictionary, header.dictionaryBytes);
  for (const { id, properties } of header.filters.toReversed()) pieces = unfiltered(id, properties, pieces);
  let sizeBytes = 0;
  for (const piece of pieces) {
    check.update(piece);
    sizeBytes += piece.length;
    yield piece;
  }
  const packedBytes = input.position - start;
  if ((header.packedBytes ?? packedBytes) !== packedBytes || (header.sizeBytes ?? sizeBytes) !== sizeBytes) {
    throw new Error('a block of the wrong size');
  }
  for (let at = packedBytes; at % 4 !== 0; at++) if (input.byte() !== 0) throw new Error('bad padding');
  const digest = check.digest();
  if (!input.exactly(digest.length).equals(digest)) throw new Error('a bad checksum');
  return [headerBytes.length + packedBytes + digest.length, sizeBytes];
}

function parseBlockHeader(bytes: Buffer): BlockHeader {
  const fields = new ByteStream([bytes.subarray(1)]);
  const number = () => readNumber(() => fields.byte());
  const filter = () => ({ id: number(), properties: fields.exactly(Math.min(number(), bytes.length)) });
  const flags = fields.byte();
  const packedBytes = flags & BLOCK_FLAG.packedSize ? number() : undefined;
  const sizeBytes = flags & BLOCK_FLAG.size ? number() : undefined;
  const filters = Array.from({ length: flags & BLOCK_FLAG.filterCount }, filter);
  const { id, properties } = filter();
  if (id !== LZMA2) throw unsupportedFilter(id);
  const code = properties.readUInt8();
  if (flags & BLOCK_FLAG.reserved || properties.length > 1 || code > MAX_DICTIONARY_CODE || fields.skipZeros()) {
    throw new Error('a bad block header');
  }
  return { packedBytes, sizeBytes, filters, dictionaryBytes: (2 + (code % 2)) * 2 ** (11 + (code >> 1)) };
}

/** Returns the length of the index, whose first byte, a zero, has already been read. */
function checkIndex(input: ByteStream, blockCount: number, sizesCrc: number): number {
  const start = input.position - 1;
  let crc = crc32(Buffer.of(0));
  const byte = () => {
    const read = input.exactly(1);
    crc = crc32(read, crc);
    return read.readUInt8();
  };
  if (readNumber(byte) !== blockCount) throw new Error('a bad index');
  let listedCrc = 0;
  for (let left = 2 * blockCount; left > 0; left--) listedCrc = crc32(Float64Array.of(readNumber(byte)), listedCrc);
  while ((input.position - start) % 4 !== 0) if (byte() !== 0) throw new Error('bad padding');
  if (listedCrc !== sizesCrc || input.exactly(CRC_BYTES).readUInt32LE() !== crc) throw new Error('a bad index');
  return input.position - start;
}

/** A number has seven bits in each byte, the lowest first. */
function readNumber(nextByte: () => number): number {
  for (let value = 0, count = 0; count < MAX_NUMBER_BYTES; count++) {
    const byte = nextByte();
    value += (byte % 128) * 128 ** count;
    if (byte < 128) return value;
  }
  throw new Error('a number that is too long');
}

function withoutCrc(bytes: Buffer, what: string): Buffer {
  const body = bytes.subarray(0, -CRC_BYTES);
  if (bytes.readUInt32LE(body.length) !== crc32(body)) throw new Error(`a bad ${what}`);
  return body;
}
