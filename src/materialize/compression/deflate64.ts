/**
 * Inflates Deflate64, which Windows writes into large zips and zlib does not read. It is deflate (RFC 1951) with a
 * 64 KiB window, two more distance codes, and 16 extra bits on the last length code.
 */

import type { ByteStream, Sink } from '../input/byte-stream.ts';

const WINDOW_BYTES = 2 ** 16;
const END_OF_BLOCK = 256;
const LAST_LENGTH_CODE = 28;
const CODE_LENGTH_ORDER = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/** A canonical Huffman code is given by the number of codes of each length, and the symbols in code order. */
interface Code {
  readonly counts: Uint16Array;
  readonly symbols: Uint16Array;
}

export class Deflate64 {
  readonly #window = Buffer.allocUnsafe(WINDOW_BYTES);
  #at = 0;
  #windowIsFull = false;
  #heldBits = 0;
  #heldCount = 0;

  constructor(
    private readonly input: ByteStream,
    private readonly sink: Sink,
  ) {}

  inflate(): void {
    for (let last = false; !last; ) {
      last = this.#bits(1) === 1;
      const type = this.#bits(2);
      if (type === 0) this.#storedBlock();
      else if (type === 1) this.#codedBlock(...fixedCodes());
      else if (type === 2) this.#codedBlock(...this.#readCodes());
      else throw new Error('a bad block type');
    }
    this.sink(this.#window.subarray(0, this.#at));
  }

  #storedBlock(): void {
    this.#bits(this.#heldCount);
    const length = this.#bits(16);
    if (length + this.#bits(16) !== 0xffff) throw new Error('a bad block length');
    for (let left = length; left > 0; left--) this.#put(this.input.byte());
  }

  #readCodes(): [Code, Code] {
    const literalCount = this.#bits(5) + 257;
    const total = literalCount + this.#bits(5) + 1;
    const ownLengths = CODE_LENGTH_ORDER.map(() => 0);
    for (const symbol of CODE_LENGTH_ORDER.slice(0, this.#bits(4) + 4)) ownLengths[symbol] = this.#bits(3);
    const own = codeOf(ownLengths);
    const lengths: number[] = [];
    while (lengths.length < total) {
      const symbol = this.#symbol(own);
      if (symbol < 16) lengths.push(symbol);
      else if (symbol === 16) lengths.push(...Array(3 + this.#bits(2)).fill(lengths.at(-1) ?? 0));
      else lengths.push(...Array(symbol === 17 ? 3 + this.#bits(3) : 11 + this.#bits(7)).fill(0));
    }
    return [codeOf(lengths.slice(0, literalCount)), codeOf(lengths.slice(literalCount, total))];
  }

  #codedBlock(literals: Code, distances: Code): void {
    for (let symbol = this.#symbol(literals); symbol !== END_OF_BLOCK; symbol = this.#symbol(literals)) {
      if (symbol < END_OF_BLOCK) {
        this.#put(symbol);
        continue;
      }
      const lengthCode = symbol - END_OF_BLOCK - 1;
      const length = 3 + (lengthCode === LAST_LENGTH_CODE ? this.#bits(16) : this.#ranged(lengthCode, 2));
      const distance = 1 + this.#ranged(this.#symbol(distances), 1);
      if (distance > this.#at && !this.#windowIsFull) throw new Error('a distance before the start');
      for (let left = length; left > 0; left--) {
        this.#put(this.#window[(this.#at - distance) & (WINDOW_BYTES - 1)] as number);
      }
    }
  }

  /** Lengths and distances are small floats: the code's low bits lead the value, and the rest count its extra bits. */
  #ranged(code: number, leadBits: number): number {
    const extraBits = (code >> leadBits) - 1;
    if (extraBits < 0) return code;
    const lead = (1 << leadBits) + (code % (1 << leadBits));
    return (lead << extraBits) + this.#bits(extraBits);
  }

  #symbol({ counts, symbols }: Code): number {
    for (let length = 1, rank = 0, shorter = 0; length < counts.length; length++) {
      const count = counts[length] as number;
      rank = 2 * rank + this.#bits(1);
      if (rank < count) return symbols[shorter + rank] as number;
      rank -= count;
      shorter += count;
    }
    throw new Error('a bad code');
  }

  #bits(count: number): number {
    for (; this.#heldCount < count; this.#heldCount += 8) this.#heldBits |= this.input.byte() << this.#heldCount;
    const value = this.#heldBits & ((1 << count) - 1);
    this.#heldBits >>= count;
    this.#heldCount -= count;
    return value;
  }

  #put(byte: number): void {
    this.#window[this.#at++] = byte;
    if (this.#at < WINDOW_BYTES) return;
    this.sink(this.#window);
    this.#at = 0;
    this.#windowIsFull = true;
  }
}

function codeOf(lengths: readonly number[]): Code {
  const byLength = Array.from({ length: 16 }, (): number[] => []);
  for (const [symbol, length] of lengths.entries()) if (length > 0) byLength[length]?.push(symbol);
  return { counts: Uint16Array.from(byLength, (group) => group.length), symbols: Uint16Array.from(byLength.flat()) };
}

function fixedCodes(): [Code, Code] {
  const lengthOf = (symbol: number) => (symbol < 144 || symbol >= 280 ? 8 : symbol < END_OF_BLOCK ? 9 : 7);
  return [codeOf(Array.from({ length: 288 }, (_, symbol) => lengthOf(symbol))), codeOf(Array(32).fill(5))];
}
