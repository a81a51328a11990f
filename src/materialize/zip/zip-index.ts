/** Finds a zip's index (its central directory), whatever comes before or after the zip. */

import { badArchive, checkEntryCount } from '../bad-archive.ts';
import type { FileWindow } from '../input/file-window.ts';
import { describeContent, SAMPLE_BYTES, unsupportedFormat } from '../not-an-archive.ts';
import { isTarHeader, TAR_BLOCK_BYTES } from '../tar/tar-header.ts';

export const LOCAL_SIGNATURE = 0x04034b50;
export const MEMBER_SIGNATURE = 0x02014b50;
const END_SIGNATURE = Buffer.from('PK\x05\x06', 'latin1');
const END64_SIGNATURE = 0x06064b50;
const LOCATOR_SIGNATURE = 0x07064b50;
export const LOCAL_HEADER_BYTES = 30;
const MAX_LOCAL_HEADER_BYTES = LOCAL_HEADER_BYTES + 2 * 0xffff;
const END_BYTES = 22;
const END64_BYTES = 56;
const LOCATOR_BYTES = 20;
/** A comment takes up to 64 KiB. The rest is for signatures and padding that were appended. */
const MAX_TAIL_BYTES = 2 ** 20;

export interface ZipIndex {
  readonly start: number;
  readonly end: number;
  /** This is added to the zip's offsets. It is the length of a stub that was put in front without adjusting them. */
  readonly shiftBytes: number;
  /** Writers that know no zip64 let this wrap at 65,536, or leave it at 65,535. */
  readonly statedCount: number;
}

export function findIndex(window: FileWindow): ZipIndex {
  const { sizeBytes } = window.file;
  const sample = Buffer.from(window.read(0, Math.min(sizeBytes, SAMPLE_BYTES)));
  // This check comes first, since such an archive may store a zip, and would pass for a stub in front of it.
  const unsupported = unsupportedFormat(sample);
  if (unsupported !== undefined) throw unsupported;
  const startsAsZip = hasSignature(window, 0, LOCAL_SIGNATURE);
  const tailStart = Math.max(0, sizeBytes - MAX_TAIL_BYTES);
  const tail = Buffer.from(window.read(tailStart, sizeBytes - tailStart));
  for (let at = tail.length - END_BYTES; at >= 0; at--) {
    at = tail.lastIndexOf(END_SIGNATURE, at);
    if (at < 0) break;
    const index = indexEndingAt(window, tailStart + at);
    if (index === undefined) continue;
    if (index.shiftBytes > 0) checkStub(window, index.shiftBytes, startsAsZip);
    checkEntryCount(index.statedCount);
    return index;
  }
  if (startsAsZip) throw indexIsMissing();
  const content = describeContent(sample);
  if (content !== undefined) throw badArchive(`it is not an archive but ${content}`);
  throw badArchive('it is not an archive (zip, jar, tar, tgz, tar.zst, tar.bz2 or tar.xz), or it is truncated');
}

/** A zip that was cut short, or an installer that carries a tar, may end in a jar. That is no jar behind a stub. */
function checkStub(window: FileWindow, stubBytes: number, startsAsZip: boolean): void {
  if (startsAsZip && stubBytes % 2 ** 32 === 0) {
    throw badArchive('it is over 4 GiB but was written without zip64, so its index is wrong; repack it');
  }
  if (startsAsZip || followsLocalHeader(window, stubBytes)) throw indexIsMissing();
  if (stubBytes >= TAR_BLOCK_BYTES && isTarHeader(window.read(stubBytes - TAR_BLOCK_BYTES, TAR_BLOCK_BYTES))) {
    throw badArchive('it is not an archive: it has a tar behind other data, as an installer does');
  }
}

function indexIsMissing(): Error {
  return badArchive('it is truncated or damaged: the index at the end of the zip is missing');
}

function followsLocalHeader(window: FileWindow, position: number): boolean {
  const length = Math.min(position, MAX_LOCAL_HEADER_BYTES);
  const before = window.read(position - length, length);
  for (let at = length - LOCAL_HEADER_BYTES; at >= 0; at--) {
    if (before.readUInt32LE(at) === LOCAL_SIGNATURE && at + localHeaderBytes(before, at) === length) return true;
  }
  return false;
}

/** The length includes the name and the extra fields. */
export function localHeaderBytes(bytes: Buffer, start: number): number {
  return LOCAL_HEADER_BYTES + bytes.readUInt16LE(start + 26) + bytes.readUInt16LE(start + 28);
}

/** Returns undefined if the bytes at `position` only look like an end record. */
function indexEndingAt(window: FileWindow, position: number): ZipIndex | undefined {
  const end64 = findEnd64(window, position);
  const end = end64 ?? position;
  const record = window.read(end, end64 === undefined ? END_BYTES : END64_BYTES);
  const [disk, statedCount, indexBytes, offset] =
    end64 === undefined
      ? [record.readUInt16LE(4), record.readUInt16LE(10), record.readUInt32LE(12), record.readUInt32LE(16)]
      : [record.readUInt32LE(16), uint64At(record, 32), uint64At(record, 40), uint64At(record, 48)];
  const start = end - indexBytes;
  if (!(indexBytes === 0 ? start === 0 : hasSignature(window, start, MEMBER_SIGNATURE))) return undefined;
  if (disk !== 0) throw badArchive('it is one part of a split zip');
  return start < offset ? undefined : { start, end, shiftBytes: start - offset, statedCount };
}

function findEnd64(window: FileWindow, endPosition: number): number | undefined {
  const locator = endPosition - LOCATOR_BYTES;
  if (!hasSignature(window, locator, LOCATOR_SIGNATURE)) return undefined;
  const stated = uint64At(window.read(locator, LOCATOR_BYTES), 8);
  return [locator - END64_BYTES, stated].find((position) => hasSignature(window, position, END64_SIGNATURE));
}

function hasSignature(window: FileWindow, position: number, signature: number): boolean {
  if (position < 0 || position + 4 > window.file.sizeBytes) return false;
  return window.read(position, 4).readUInt32LE(0) === signature;
}

export function uint64At(bytes: Buffer, offset: number): number {
  return Number(bytes.readBigUInt64LE(offset));
}
