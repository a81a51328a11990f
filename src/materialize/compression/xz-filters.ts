/**
 * Undoes the filters that xz may apply before it compresses. Delta stores each byte as its difference from an earlier
 * one. A BCJ filter makes the relative addresses in one processor's calls absolute, so that they repeat. The format
 * has those addresses wrap at 2^32, as the 32-bit operators here do.
 */

import { badArchive } from '../bad-archive.ts';

/** Restores, in place, bytes that start at `address`. Returns how many are done; the rest come again with the next. */
type Filter = (bytes: Buffer, address: number) => number;

const DELTA = 3;
const RISCV = 11;
const BCJ_FILTERS: Readonly<Record<number, () => Filter>> = {
  4: x86,
  5: () => eachWord(powerPc),
  6: () => ia64,
  7: () => eachWord(arm),
  8: () => armThumb,
  9: () => eachWord(sparc),
  10: () => eachWord(arm64),
};

/** Each piece, given or taken, is valid until the next is asked for. Those that are taken are left unchanged. */
export function unfiltered(id: number, properties: Buffer, pieces: Iterable<Buffer>): Iterable<Buffer> {
  if (id === DELTA && properties.length === 1) return through(delta(properties.readUInt8() + 1), 0, pieces);
  const newFilter = BCJ_FILTERS[id];
  if (newFilter === undefined || (properties.length !== 0 && properties.length !== 4)) throw unsupportedFilter(id);
  return through(newFilter(), properties.length === 0 ? 0 : properties.readInt32LE(), pieces);
}

export function unsupportedFilter(id: number): Error {
  return badArchive(`its xz filter (${id === RISCV ? 'RISC-V' : `number ${id}`}) is not supported`);
}

function* through(filter: Filter, startAddress: number, pieces: Iterable<Buffer>): Generator<Buffer> {
  let address = startAddress;
  let held = Buffer.alloc(0);
  for (const piece of pieces) {
    const bytes = Buffer.concat([held, piece]);
    const doneBytes = filter(bytes, address);
    yield bytes.subarray(0, doneBytes);
    held = bytes.subarray(doneBytes);
    address = (address + doneBytes) | 0;
  }
  // These are too few to be an instruction, so the encoder left them alone.
  yield held;
}

function delta(distance: number): Filter {
  const latest = new Uint8Array(256);
  return (bytes, address) => {
    for (let at = 0; at < bytes.length; at++) {
      const slot = (address + at) & 0xff;
      bytes[at] = latest[slot] = (bytes[at] as number) + (latest[(slot - distance) & 0xff] as number);
    }
    return bytes.length;
  };
}

/** Restores CALL and JMP: one byte and a 32-bit address, which was changed only if it is within 16 MiB. */
function x86(): Filter {
  const isNear = (highByte: number) => highByte === 0 || highByte === 0xff;
  /** Each of the last three bytes has a bit, the latest lowest, set if it was an opcode that was passed over. */
  let recent = 0;
  return (bytes, address) => {
    let passed = recent;
    let at = 0;
    for (; at + 5 <= bytes.length; at++) {
      if (((bytes[at] as number) & 0xfe) !== 0xe8) {
        passed = (passed << 1) & 7;
        continue;
      }
      // The address of an opcode that was passed over ends within this one's, and must not come to look near.
      const overlapShift = 8 * (Math.clz32(passed) - 29);
      const looksNear = (word: number) => passed !== 0 && isNear((word >>> overlapShift) & 0xff);
      const stored = bytes.readInt32LE(at + 1);
      if (!isNear(stored >>> 24) || (passed & (passed - 1)) !== 0 || looksNear(stored)) {
        passed = ((passed << 1) | 1) & 7;
        continue;
      }
      const next = address + at + 5;
      let target = stored - next;
      if (looksNear(target)) target = (target ^ ((0x100 << overlapShift) - 1)) - next;
      bytes.writeInt32LE((target << 7) >> 7, at + 1);
      passed = 0;
      at += 4;
    }
    recent = passed;
    return at;
  };
}

function eachWord(restore: (view: DataView, at: number, address: number) => void): Filter {
  return (bytes, address) => {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    let at = 0;
    for (; at + 4 <= bytes.length; at += 4) restore(view, at, address + at);
    return at;
  };
}

/** Returns `word` with the bits of `mask` taken from `value`. */
function withField(word: number, mask: number, value: number): number {
  return (word & ~mask) | (value & mask);
}

/** BL has 24 bits that count words from two instructions ahead. */
function arm(view: DataView, at: number, address: number): void {
  const word = view.getInt32(at, true);
  if (word >>> 24 === 0xeb) view.setInt32(at, withField(word, 0xffffff, word - ((address + 8) >>> 2)), true);
}

/** BL has 26 bits that count words. ADRP has 21 that count pages, and is changed only within 512 MiB. */
function arm64(view: DataView, at: number, address: number): void {
  const word = view.getInt32(at, true);
  if (word >>> 26 === 0x25) {
    view.setInt32(at, withField(word, 0x3ffffff, word - (address >>> 2)), true);
  } else if (((word >>> 24) & 0x9f) === 0x90) {
    const stored = (((word << 8) >> 13) << 2) | ((word >>> 29) & 3);
    if (stored !== signExtended(stored, 18)) return;
    const pages = signExtended(stored - (address >>> 12), 18);
    view.setInt32(at, withField(withField(word, 3 << 29, pages << 29), 0xffffe0, pages << 3), true);
  }
}

/** BL has 24 bits that count words. */
function powerPc(view: DataView, at: number, address: number): void {
  const word = view.getInt32(at);
  if ((word & 0xfc000003) === 0x48000001) view.setInt32(at, withField(word, 0x3fffffc, word - address));
}

/** CALL has 30 bits that count words, and is changed only if 23 are enough. */
function sparc(view: DataView, at: number, address: number): void {
  const word = view.getInt32(at);
  if (word >>> 22 !== 0x100 && word >>> 22 !== 0x1ff) return;
  view.setInt32(at, withField(word, 0x3fffffff, signExtended(word - (address >>> 2), 23)));
}

/** BL is two half-words, each with 11 bits that count half-words. */
function armThumb(bytes: Buffer, address: number): number {
  let at = 0;
  for (; at + 4 <= bytes.length; at += 2) {
    if ((bytes[at + 1] as number) >> 3 !== 0x1e || (bytes[at + 3] as number) >> 3 !== 0x1f) continue;
    const high = bytes.readUInt16LE(at);
    const low = bytes.readUInt16LE(at + 2);
    const target = withField(high << 11, 0x7ff, low) - ((address + at + 4) >>> 1);
    bytes.writeUInt16LE(withField(high, 0x7ff, target >> 11), at);
    bytes.writeUInt16LE(withField(low, 0x7ff, target), at + 2);
    at += 2;
  }
  return at;
}

const BUNDLE_BYTES = 16;
/** Maps a bundle's template, without its lowest bit, to those of its three slots that hold branches. */
const BRANCH_SLOTS: Readonly<Record<number, readonly number[]>> = {
  16: [2],
  18: [1, 2],
  22: [0, 1, 2],
  24: [2],
  28: [2],
};

/** A bundle is a template of 5 bits and three instructions of 41. A call has 20 bits and a sign that count bundles. */
function ia64(bytes: Buffer, address: number): number {
  let at = 0;
  for (; at + BUNDLE_BYTES <= bytes.length; at += BUNDLE_BYTES) {
    for (const slot of BRANCH_SLOTS[(bytes[at] as number) & 0x1e] ?? []) {
      // All that matters lies in an instruction's highest 32 bits.
      const firstBit = 5 + 41 * slot + 9;
      const start = at + (firstBit >> 3);
      const scale = 2 ** (firstBit & 7);
      const length = scale === 1 ? 4 : 5;
      const around = bytes.readUIntLE(start, length);
      const word = (around / scale) >>> 0;
      if (word >>> 28 !== 5 || (word & 7) !== 0) continue;
      const target = withField(word >>> 7, 0xfffff, word >>> 4) - ((address + at) >>> 4);
      const restored = withField(withField(word, 0xfffff0, target << 4), 1 << 27, target << 7);
      bytes.writeUIntLE(around + (restored - word) * scale, start, length);
    }
  }
  return at;
}

function signExtended(value: number, bitCount: number): number {
  return (value << (32 - bitCount)) >> (32 - bitCount);
}
