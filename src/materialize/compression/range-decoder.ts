/**
 * LZMA's range decoder turns bytes into bits by probabilities that adapt as they are used. The range and the
 * code are unsigned, but are kept as signed 32-bit integers, which V8 stores without boxing. The processor cannot
 * predict these bits, so masks take the place of branches: `ifOne` is all ones after a 1, and zero after a 0.
 * Each method refills the code itself, on local variables.
 */

/** This is an enum, since the bundler inlines its members but turns a constant into a variable. */
enum Odds {
  bits = 11,
  certain = 1 << bits,
  /** Each bit moves its probability a 32nd of the way toward itself. */
  adaptation = 5,
  /** A 0 moves it toward this. Falling short of certainty makes the step round down, as it does after a 1. */
  target = certain - 31,
}

/** For speed, the decoder ignores the end of its input. The caller checks `overran` before it trusts any bits. */
export class RangeDecoder {
  /** Each context has the probability that its next bit is 0. */
  readonly #probabilities: Uint16Array;
  #input: Uint8Array = new Uint8Array(0);
  #at = 0;
  #range = 0;
  #code = 0;

  constructor(contextCount: number) {
    this.#probabilities = new Uint16Array(contextCount).fill(Odds.certain / 2);
  }

  get rest(): Uint8Array {
    return this.#input.subarray(this.#at);
  }

  get overran(): boolean {
    return this.#at > this.#input.length;
  }

  /** Says whether an encoder could have stopped here. */
  get mayEnd(): boolean {
    return this.#code === 0;
  }

  /** Begins a new run of input, and keeps the probabilities. */
  start(input: Uint8Array): void {
    this.#input = input;
    this.#at = 0;
    this.#range = -1;
    if (this.#byte() !== 0) throw new Error('a bad first byte');
    for (let left = 4; left > 0; left--) this.#code = (this.#code << 8) | this.#byte();
  }

  /** Adds to the input. */
  feed(bytes: Uint8Array): void {
    this.#input = Buffer.concat([this.rest, bytes]);
    this.#at = 0;
  }

  bit(context: number): number {
    const probability = this.#probabilities[context] as number;
    const bound = Math.imul(this.#range >>> Odds.bits, probability);
    const ifOne = (+(this.#code >>> 0 < bound >>> 0) - 1) | 0;
    this.#probabilities[context] = probability - ((probability - (Odds.target & ~ifOne)) >> Odds.adaptation);
    let range = bound ^ ((bound ^ (this.#range - bound)) & ifOne);
    let code = (this.#code - (bound & ifOne)) | 0;
    if (range >>> 24 === 0) {
      range <<= 8;
      code = (code << 8) | this.#byte();
    }
    this.#range = range;
    this.#code = code;
    return ifOne & 1;
  }

  /** Reads `bitCount` bits, the highest first. Each bit's context depends on the bits before it. */
  tree(base: number, bitCount: number): number {
    return this.#descend(base, 1, bitCount) - (1 << bitCount);
  }

  /** Reads them with the lowest bit first. */
  reversedTree(base: number, bitCount: number): number {
    const bits = this.tree(base, bitCount);
    let value = 0;
    for (let place = 0; place < bitCount; place++) value = (value << 1) | ((bits >> place) & 1);
    return value;
  }

  /** Reads a byte, using contexts beyond the first 256 for as long as its bits agree with `expected`. */
  byteLike(base: number, expected: number): number {
    let node = 1;
    let left = 8;
    while (left > 0) {
      const expectedBit = (expected >> --left) & 1;
      node = (node << 1) | this.bit(base + (0x100 << expectedBit) + node);
      if ((node & 1) !== expectedBit) break;
    }
    return this.#descend(base, node, left) & 0xff;
  }

  /** Reads bits that are as likely to be 0 as 1. */
  evenBits(bitCount: number): number {
    let range = this.#range;
    let code = this.#code;
    let value = 0;
    for (let left = bitCount; left > 0; left--) {
      range >>>= 1;
      const ifOne = ~((code - range) >> 31);
      code = (code - (range & ifOne)) | 0;
      value = (value << 1) | (ifOne & 1);
      if (range >>> 24 === 0) {
        range <<= 8;
        code = (code << 8) | this.#byte();
      }
    }
    this.#range = range;
    this.#code = code;
    return value;
  }

  /** Appends `bitCount` bits to `node`. Most of the time is spent here, so each next probability is loaded ahead. */
  #descend(base: number, node: number, bitCount: number): number {
    const probabilities = this.#probabilities;
    let range = this.#range;
    let code = this.#code;
    let probability = probabilities[base + node] as number;
    for (let left = bitCount; left > 0; left--) {
      const children = (base + (node << 1)) | 0;
      const afterZero = probabilities[children] as number;
      const afterOne = probabilities[(children + 1) | 0] as number;
      const bound = Math.imul(range >>> Odds.bits, probability);
      const ifOne = (+(code >>> 0 < bound >>> 0) - 1) | 0;
      probabilities[(base + node) | 0] = probability - ((probability - (Odds.target & ~ifOne)) >> Odds.adaptation);
      probability = afterZero ^ ((afterZero ^ afterOne) & ifOne);
      node = (node << 1) | (ifOne & 1);
      range = bound ^ ((bound ^ (range - bound)) & ifOne);
      code = (code - (bound & ifOne)) | 0;
      if (range >>> 24 === 0) {
        range <<= 8;
        code = (code << 8) | this.#byte();
      }
    }
    this.#range = range;
    this.#code = code;
    return node;
  }

  #byte(): number {
    return this.#input[this.#at++] as number;
  }
}
