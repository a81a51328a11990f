/** Computes the checks that an xz block may carry. */

import { createHash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { badArchive } from '../bad-archive.ts';

export interface Check {
  update(bytes: Buffer): unknown;
  /** Returns the bytes as the block stores them. */
  digest(): Buffer;
}

export function newCheck(type: number): Check {
  switch (type) {
    case 0:
      return { update() {}, digest: () => Buffer.alloc(0) };
    case 1:
      return new Crc32();
    case 4:
      return new Crc64();
    case 10:
      return createHash('sha256');
    default:
      throw badArchive(`its xz check (type ${type}) is not supported`);
  }
}

class Crc32 implements Check {
  #value = 0;

  update(bytes: Buffer): void {
    if (bytes.length > 0) this.#value = crc32(bytes, this.#value);
  }

  digest(): Buffer {
    return littleEndian(this.#value);
  }
}

/** These are the halves of ECMA-182's polynomial, with its bits reversed. */
const POLYNOMIAL = { low: 0xd7870f42, high: 0xc96c5795 };
/** Row n has, for each byte, the low and the high half of the CRC of that byte with n zero bytes after it. */
const TABLE = new Int32Array(8 * 512);
for (let byte = 0; byte < 256; byte++) {
  for (let low = byte, high = 0, bit = 0; bit < 64; bit++) {
    const carry = -(low & 1);
    low = ((low >>> 1) | (high << 31)) ^ (POLYNOMIAL.low & carry);
    high = (high >>> 1) ^ (POLYNOMIAL.high & carry);
    TABLE[512 * (bit >> 3) + 2 * byte] = low;
    TABLE[512 * (bit >> 3) + 2 * byte + 1] = high;
  }
}

/** Works on 32-bit halves and eight bytes at a time, since BigInt would be slower than the decompression. */
class Crc64 implements Check {
  #low = -1;
  #high = -1;

  update(bytes: Buffer): void {
    const table = TABLE;
    const { length } = bytes;
    const view = new DataView(bytes.buffer, bytes.byteOffset, length);
    let low = this.#low;
    let high = this.#high;
    let at = 0;
    for (; at + 8 <= length; at += 8) {
      const first = low ^ view.getInt32(at, true);
      const second = high ^ view.getInt32(at + 4, true);
      low = lookUp(table, 4 * 512, first) ^ lookUp(table, 0, second);
      high = lookUp(table, 4 * 512 + 1, first) ^ lookUp(table, 1, second);
    }
    for (; at < length; at++) {
      const entry = 2 * ((low ^ view.getUint8(at)) & 0xff);
      low = ((low >>> 8) | (high << 24)) ^ (table[entry] as number);
      high = (high >>> 8) ^ (table[entry + 1] as number);
    }
    this.#low = low;
    this.#high = high;
  }

  digest(): Buffer {
    return Buffer.concat([littleEndian(~this.#low), littleEndian(~this.#high)]);
  }
}

/** Combines one half of the CRCs of a word's four bytes, from four rows. */
function lookUp(table: Int32Array, start: number, word: number): number {
  return (
    (table[start + 3 * 512 + ((word & 0xff) << 1)] as number) ^
    (table[start + 2 * 512 + (((word >>> 8) & 0xff) << 1)] as number) ^
    (table[start + 512 + (((word >>> 16) & 0xff) << 1)] as number) ^
    (table[start + ((word >>> 24) << 1)] as number)
  );
}

function littleEndian(word: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32LE(word | 0);
  return bytes;
}
