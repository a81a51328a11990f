/**
 * Finds where one xz stream ends, by walking its framing. The decoder stops after one stream without saying how much
 * it read, and gives only a number for what it does not support. It checks all the checksums itself.
 */

import type { ByteReader } from './byte-reader.ts';
import { badArchive } from './refusal.ts';

const HEADER_BYTES = 12;
const FOOTER_BYTES = 12;
const CRC32_BYTES = 4;
/** By check type: none, CRC32 and CRC64. */
const CHECK_BYTES: Readonly<Record<number, number>> = { 0: 0, 1: 4, 4: 8 };
const LZMA2 = 0x21;
/** The code for 64 MiB, which `xz -9` uses and the decoder allows. */
const MAX_DICTIONARY_CODE = 28;

/** Yields the bytes of the next stream, and leaves the reader just after it. */
export function* xzStream(reader: ByteReader): Generator<Buffer> {
  const header = reader.exactly(HEADER_BYTES);
  if (header.toString('latin1', 0, 6) !== '\xfd7zXZ\0') throw new Error('no stream header');
  const checkBytes = CHECK_BYTES[header.readUInt8(7)];
  if (checkBytes === undefined) throw badArchive('its xz check is not supported (SHA-256 is not; CRC32 and CRC64 are)');
  yield header;
  let blockCount = 0;
  for (let first = reader.byte(); first !== 0; first = reader.byte(), blockCount++) {
    const blockHeader = Buffer.concat([Buffer.of(first), reader.exactly(first * 4 + 3)]);
    checkFilters(blockHeader);
    yield blockHeader;
    const packedBytes = yield* lzma2Chunks(reader);
    const trailerBytes = paddingAfter(packedBytes) + checkBytes;
    if (trailerBytes > 0) yield reader.exactly(trailerBytes);
  }
  // The index: a zero, then the number of blocks and two sizes for each.
  const index = [0];
  for (let numbersLeft = 1 + 2 * blockCount; numbersLeft > 0; ) {
    const byte = reader.byte();
    if (byte < 0x80) numbersLeft--;
    if (index.push(byte) > 18 * (blockCount + 1)) throw new Error('a bad index');
  }
  yield Buffer.concat([Buffer.from(index), reader.exactly(paddingAfter(index.length) + CRC32_BYTES + FOOTER_BYTES)]);
}

function checkFilters(blockHeader: Buffer): void {
  const flags = blockHeader.readUInt8(1);
  let at = 2;
  for (const sizeIsGiven of [flags & 0x40, flags & 0x80]) if (sizeIsGiven) while (blockHeader.readUInt8(at++) >= 0x80);
  if (blockHeader[at] !== LZMA2) throw badArchive('its xz filter is not supported (BCJ and delta are not; LZMA2 is)');
  if (blockHeader.readUInt8(at + 2) > MAX_DICTIONARY_CODE) {
    throw badArchive('its xz dictionary is over the limit of 64 MiB');
  }
}

/** Returns how many bytes it yielded. */
function* lzma2Chunks(reader: ByteReader): Generator<Buffer, number> {
  let totalBytes = 0;
  for (let control = reader.byte(); control !== 0; control = reader.byte()) {
    const compressed = control >= 0x80;
    const head = Buffer.concat([Buffer.of(control), reader.exactly(control >= 0xc0 ? 5 : compressed ? 4 : 2)]);
    const bodyBytes = head.readUInt16BE(compressed ? 3 : 1) + 1;
    yield Buffer.concat([head, reader.exactly(bodyBytes)]);
    totalBytes += head.length + bodyBytes;
  }
  yield Buffer.of(0);
  return totalBytes + 1;
}

function paddingAfter(length: number): number {
  return (4 - (length % 4)) % 4;
}
