/** Parses tar header blocks and pax records. Text comes out as byte strings. */

import { badArchive } from '../bad-archive.ts';

export const TAR_BLOCK_BYTES = 512;

const CHECKSUM_START = 148;
const CHECKSUM_END = 156;
const SPACE = 0x20;

export interface TarHeader {
  readonly type: string;
  readonly name: string;
  readonly linkName: string;
  readonly sizeBytes: number;
  readonly mtimeSeconds: number;
}

export type PaxRecord = readonly [key: string, value: string];

export function isZeros(bytes: Buffer): boolean {
  return bytes.every((byte) => byte === 0);
}

/** The oldest tars have no magic, so a header is known by its checksum. Some writers sum signed bytes. */
export function isTarHeader(block: Buffer): boolean {
  if (block.length < TAR_BLOCK_BYTES) return false;
  const stated = numberAt(block, CHECKSUM_START, CHECKSUM_END - CHECKSUM_START);
  return stated === checksumOf(block) || stated === checksumOf(new Int8Array(block));
}

/** The checksum's own field counts as spaces. */
function checksumOf(block: Buffer | Int8Array): number {
  let sum = SPACE * (CHECKSUM_END - CHECKSUM_START);
  for (let at = 0; at < CHECKSUM_START; at++) sum += block[at] as number;
  for (let at = CHECKSUM_END; at < TAR_BLOCK_BYTES; at++) sum += block[at] as number;
  return sum;
}

export function hasTarMagic(block: Buffer): boolean {
  return ['ustar\0', 'ustar '].includes(block.toString('latin1', 257, 263));
}

export function parseHeader(block: Buffer): TarHeader {
  const name = textAt(block, 0, 100);
  // GNU's magic is "ustar ", and it keeps times where POSIX has the prefix. star keeps them in the prefix's last bytes.
  const hasPrefix = block[345] !== 0 && textAt(block, 257, 6) === 'ustar';
  return {
    type: String.fromCharCode(block[156] as number),
    name: hasPrefix ? `${textAt(block, 345, textAt(block, 508, 4) === 'tar' ? 131 : 155)}/${name}` : name,
    linkName: textAt(block, 157, 100),
    sizeBytes: checkedSize(numberAt(block, 124, 12)),
    mtimeSeconds: numberAt(block, 136, 12) || 0,
  };
}

export function textAt(bytes: Buffer, start: number, length: number): string {
  let end = start;
  while (end < start + length && bytes[end] !== 0) end++;
  return end === start ? '' : bytes.toString('latin1', start, end);
}

/** Reads octal, or GNU's base 256 for larger numbers. Returns NaN if the field is neither. */
export function numberAt(block: Buffer, start: number, length: number): number {
  const end = start + length;
  const first = block[start] as number;
  if (first >= 0x80) {
    let value = (first & 0x3f) - (first & 0x40);
    for (let at = start + 1; at < end; at++) value = value * 256 + (block[at] as number);
    return value;
  }
  let at = start;
  while (at < end && block[at] === SPACE) at++;
  let value = 0;
  for (; at < end && block[at] !== 0 && block[at] !== SPACE; at++) {
    const digit = (block[at] as number) - 0x30;
    value = digit >= 0 && digit < 8 ? value * 8 + digit : Number.NaN;
  }
  return value;
}

export function checkedSize(value: number): number {
  if (!Number.isSafeInteger(value) || value < 0) throw badArchive('a tar header is damaged (a bad size or offset)');
  return value;
}

export function decimalSize(text: string): number {
  return checkedSize(/^\d+$/.test(text) ? Number(text) : Number.NaN);
}

/** Keeps microseconds only: with more digits a double may round up into the next second. */
export function paxTime(text: string | undefined): number | undefined {
  const match = text === undefined ? null : /^-?\d+(\.\d{1,6})?/.exec(text);
  return match === null ? undefined : Number(match[0]);
}

/** Each record is "LENGTH KEY=VALUE\n", and a key may repeat. */
export function parsePax(body: Buffer): PaxRecord[] {
  const records: PaxRecord[] = [];
  for (let start = 0; start < body.length && body[start] !== 0; ) {
    const space = body.indexOf(SPACE, start);
    const equals = body.indexOf(0x3d, space);
    const end = start + Number(body.toString('latin1', start, space));
    if (space < 0 || equals < 0 || !(equals < end) || body[end - 1] !== 0x0a) {
      throw badArchive('a pax header is damaged');
    }
    records.push([body.toString('latin1', space + 1, equals), body.toString('latin1', equals + 1, end - 1)]);
    start = end;
  }
  return records;
}
