/** Parses one record of a zip's index, in the forms that the many writers of zips give it. */

import { isUtf8 } from 'node:buffer';
import { constants } from 'node:fs';
import { crc32 } from 'node:zlib';
import { badArchive, quoted } from '../bad-archive.ts';
import type { Method } from '../compression/decoders.ts';
import type { FileWindow } from '../input/file-window.ts';
import { byteString, isAscii, memberPath } from '../tree/member-names.ts';
import { LOCAL_HEADER_BYTES, LOCAL_SIGNATURE, localHeaderBytes, MEMBER_SIGNATURE, uint64At } from './zip-index.ts';

const RECORD_BYTES = 46;
const IN_ZIP64_FIELD = 0xffffffff;
const FLAG = { encrypted: 0x1, utf8: 0x800 };
const FIELD = { zip64: 0x0001, ntfsTimes: 0x000a, unixTimes: 0x5455, oldUnix: 0x5855, unicodePath: 0x7075 };
/** These stand for Unix and macOS. */
const UNIX_HOSTS = [3, 19];
const DOS_DIRECTORY = 0x10;
const SECONDS_FROM_1601_TO_1970 = 11_644_473_600;

const METHODS: Readonly<Record<number, Method>> = {
  0: 'stored',
  8: 'deflate',
  9: 'deflate64',
  12: 'bzip2',
  93: 'zstd',
  95: 'xz',
};
const REFUSED_METHODS: Readonly<Record<number, string>> = { 1: 'shrink', 6: 'implode', 14: 'LZMA', 98: 'PPMd' };

/** This is the upper half of code page 437, which is the format's encoding for unmarked names. */
const CP437 =
  'ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐' +
  '└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u00a0';

export interface ZipMember {
  readonly kind: 'file' | 'directory' | 'symlink';
  readonly path: string;
  readonly rawName: string;
  readonly method: Method;
  readonly crc: number;
  readonly sizeBytes: number;
  readonly packedBytes: number;
  readonly headerOffset: number;
  readonly mtimeSeconds: number;
  /** The next record starts here. */
  readonly next: number;
}

type Fields = ReadonlyMap<number, Buffer>;

export function readMember(window: FileWindow, position: number): ZipMember {
  const fixed = window.read(position, RECORD_BYTES);
  if (fixed.readUInt32LE(0) !== MEMBER_SIGNATURE) throw damagedIndex();
  const nameEnd = RECORD_BYTES + fixed.readUInt16LE(28);
  const fieldsEnd = nameEnd + fixed.readUInt16LE(30);
  const record = window.read(position, fieldsEnd);
  const fields = parseFields(record, nameEnd);
  const fromUnix = UNIX_HOSTS.includes(record.readUInt8(5));
  const rawName = record.toString('latin1', RECORD_BYTES, nameEnd);
  const name = decodeName(rawName, record.readUInt16LE(8), fields, fromUnix);
  const { sizeBytes, packedBytes, headerOffset } = parseSizes(record, fields);
  const kind = kindOf(name, record.readUInt32LE(38), sizeBytes, fromUnix);
  const dosSeconds = dosTime(record.readUInt16LE(14), record.readUInt16LE(12));
  return {
    kind,
    path: memberPath(name),
    rawName,
    method: kind === 'directory' ? 'stored' : methodOf(record, name),
    crc: record.readUInt32LE(16),
    sizeBytes,
    packedBytes,
    headerOffset,
    mtimeSeconds: exactTime(fields, dosSeconds) ?? dosSeconds,
    next: position + fieldsEnd + record.readUInt16LE(32),
  };
}

/** No checksum covers a name, so the copy in the member's own header is the only check on it. */
export function findData(window: FileWindow, member: ZipMember, shiftBytes: number): number {
  const start = member.headerOffset + shiftBytes;
  const header = window.read(start, LOCAL_HEADER_BYTES + member.rawName.length);
  const name = header.toString('latin1', LOCAL_HEADER_BYTES);
  // Some Windows tools write the two copies in different code pages, or with different slashes.
  const sameName = name === member.rawName || !isAscii(member.rawName) || slashed(name) === slashed(member.rawName);
  if (header.readUInt32LE(0) !== LOCAL_SIGNATURE || !sameName) throw badArchive('its header is damaged');
  return start + localHeaderBytes(header, 0);
}

export function damagedIndex(): Error {
  return badArchive('the index of the zip is damaged');
}

function parseFields(record: Buffer, start: number): Fields {
  const fields = new Map<number, Buffer>();
  for (let at = start; at + 4 <= record.length; ) {
    const end = at + 4 + record.readUInt16LE(at + 2);
    fields.set(record.readUInt16LE(at), record.subarray(at + 4, end));
    at = end;
  }
  return fields;
}

function parseSizes(record: Buffer, fields: Fields): Pick<ZipMember, 'sizeBytes' | 'packedBytes' | 'headerOffset'> {
  const wide = fields.get(FIELD.zip64);
  let usedBytes = 0;
  const widened = (offset: number): number => {
    const value = record.readUInt32LE(offset);
    if (value !== IN_ZIP64_FIELD || wide === undefined) return value;
    usedBytes += 8;
    if (usedBytes > wide.length) throw damagedIndex();
    return uint64At(wide, usedBytes - 8);
  };
  return { sizeBytes: widened(24), packedBytes: widened(20), headerOffset: widened(42) };
}

function decodeName(rawName: string, flags: number, fields: Fields, fromUnix: boolean): string {
  const unicode = fields.get(FIELD.unicodePath);
  let name = rawName;
  // The field's checksum shows that no tool has renamed the member since.
  if (unicode !== undefined && unicode.length > 5 && unicode.readUInt32LE(1) === crc32(Buffer.from(name, 'latin1'))) {
    name = unicode.toString('latin1', 5);
  } else if (!(fromUnix || flags & FLAG.utf8 || isAscii(name) || isUtf8(Buffer.from(name, 'latin1')))) {
    name = byteString(name.replace(/[\x80-\xff]/g, (byte) => CP437.charAt(byte.charCodeAt(0) - 0x80)));
  }
  return fromUnix ? name : slashed(name);
}

function slashed(name: string): string {
  return name.replaceAll('\\', '/');
}

function kindOf(name: string, attributes: number, sizeBytes: number, fromUnix: boolean): ZipMember['kind'] {
  const unixType = fromUnix ? (attributes >>> 16) & constants.S_IFMT : 0;
  if (name.endsWith('/')) return 'directory';
  if (unixType === constants.S_IFLNK) return 'symlink';
  const markedDirectory = unixType === 0 ? attributes & DOS_DIRECTORY : unixType === constants.S_IFDIR;
  return markedDirectory && sizeBytes === 0 ? 'directory' : 'file';
}

function methodOf(record: Buffer, name: string): Method {
  if (record.readUInt16LE(8) & FLAG.encrypted) throw badArchive(`${quoted(name)} is encrypted`);
  const code = record.readUInt16LE(10);
  const method = METHODS[code];
  if (method !== undefined) return method;
  const methodName = REFUSED_METHODS[code] ?? `method ${code}`;
  throw badArchive(`${quoted(name)} is compressed with ${methodName}, which is not supported`);
}

function exactTime(fields: Fields, dosSeconds: number): number | undefined {
  // In 32 bits a time before 1970 looks like one after 2038. The DOS time, which starts at 1980, tells which it is.
  const unixTime = (field: Buffer, at: number) =>
    dosSeconds < 2 ** 30 ? field.readInt32LE(at) : field.readUInt32LE(at);
  const unix = fields.get(FIELD.unixTimes);
  if (unix !== undefined && unix.length >= 5 && unix.readUInt8(0) & 1) return unixTime(unix, 1);
  const ntfs = fields.get(FIELD.ntfsTimes);
  if (ntfs !== undefined && ntfs.length >= 16 && ntfs.readUInt16LE(4) === 1) {
    return Number(ntfs.readBigUInt64LE(8) / 10_000n) / 1000 - SECONDS_FROM_1601_TO_1970;
  }
  const old = fields.get(FIELD.oldUnix);
  return old !== undefined && old.length >= 8 ? unixTime(old, 4) : undefined;
}

/** A DOS time has no zone. Like unzip, this takes it as local. */
function dosTime(date: number, time: number): number {
  const day = [1980 + (date >> 9), Math.max(1, (date >> 5) & 15) - 1, Math.max(1, date & 31)] as const;
  return new Date(...day, time >> 11, (time >> 5) & 63, (time & 31) * 2).getTime() / 1000;
}
