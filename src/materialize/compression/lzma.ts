/** Decodes LZMA's packets into a dictionary: literals, matches, and repeats of one of the last four distances. */
// biome-ignore-all lint/style/useLiteralEnumMembers: each is worked out from other enums when it is bundled.

import type { Dictionary } from './lzma-dictionary.ts';
import { RangeDecoder } from './range-decoder.ts';

// These are enums, since the bundler inlines their members but turns a constant into a variable.

/** A state sums up the last few packets. In the first seven, the very last was a literal. */
enum Count {
  states = 12,
  literalStates = 7,
  positions = 16,
  literalContexts = 0x300,
}

/** A distance starts with a slot, which gives its two highest bits and how many follow. */
enum Distance {
  slotBits = 6,
  firstFarSlot = 14,
  alignBits = 4,
  endMarker = 2 ** 32,
}

/** A length has contexts for two choices, and then trees for short, medium and long lengths. */
enum Length {
  short = 2,
  middling = short + Count.positions * 8,
  long = middling + Count.positions * 8,
  contexts = long + 256,
}

/** Each group of contexts starts at its offset here. */
enum Context {
  isMatch = 0,
  isRepeat = isMatch + Count.states * Count.positions,
  isOlder = isRepeat + Count.states,
  isLong = isOlder + 3 * Count.states,
  slots = isLong + Count.states * Count.positions,
  nearDistances = slots + (4 << Distance.slotBits),
  alignments = nearDistances + 128,
  matchLengths = alignments + (1 << Distance.alignBits),
  repeatLengths = matchLengths + Length.contexts,
  literals = repeatLengths + Length.contexts,
}

/** The format calls these lc, lp and pb. */
export interface LzmaProperties {
  readonly previousByteBits: number;
  readonly literalPositionBits: number;
  readonly positionBits: number;
}

export function parseProperties(byte: number): LzmaProperties {
  if (byte >= 9 * 5 * 5) throw new Error('bad properties');
  return {
    previousByteBits: byte % 9,
    literalPositionBits: Math.floor(byte / 9) % 5,
    positionBits: Math.floor(byte / 45),
  };
}

export class Lzma {
  readonly bits: RangeDecoder;
  /** This is set once a match is the end marker, or lies past the end of the input. */
  ended = false;
  /** This much of a match did not fit in the last piece of output. */
  pendingBytes = 0;
  #state = 0;
  /** The latest comes first. */
  readonly #distances = Int32Array.of(1, 1, 1, 1);

  constructor(
    readonly properties: LzmaProperties,
    private readonly dictionary: Dictionary,
  ) {
    const literalContexts = Count.literalContexts << (properties.previousByteBits + properties.literalPositionBits);
    this.bits = new RangeDecoder(Context.literals + literalContexts);
  }

  /** Gives at most `maxBytes`, which are valid until the next call. */
  decode(maxBytes: number): Buffer {
    return this.dictionary.fill(maxBytes, (end) => this.#decodeUpTo(end));
  }

  #decodeUpTo(end: number): void {
    const { bits, dictionary } = this;
    const positionMask = (1 << this.properties.positionBits) - 1;
    if (this.pendingBytes > 0) this.#copy(this.pendingBytes, end);
    while (dictionary.at < end) {
      const position = dictionary.at & positionMask;
      if (bits.bit(Context.isMatch + this.#state * Count.positions + position) === 0) {
        this.#literal();
      } else {
        const length = bits.bit(Context.isRepeat + this.#state) === 0 ? this.#match(position) : this.#repeat(position);
        if (this.ended) return;
        this.#copy(length, end);
      }
    }
  }

  #copy(length: number, end: number): void {
    const fitting = Math.min(length, end - this.dictionary.at);
    this.dictionary.copy(this.#distances[0] as number, fitting);
    this.pendingBytes = length - fitting;
  }

  #literal(): void {
    const { bits, dictionary } = this;
    const { previousByteBits, literalPositionBits } = this.properties;
    const position = dictionary.at & ((1 << literalPositionBits) - 1);
    const group = (position << previousByteBits) + (dictionary.byteAt(1) >> (8 - previousByteBits));
    const base = Context.literals + group * Count.literalContexts;
    const state = this.#state;
    if (state < Count.literalStates) dictionary.put(bits.tree(base, 8));
    else dictionary.put(bits.byteLike(base, dictionary.byteAt(this.#distances[0] as number)));
    this.#state = state < 4 ? 0 : state < 10 ? state - 3 : state - 6;
  }

  /** Returns the length. */
  #match(position: number): number {
    const length = this.#length(Context.matchLengths, position);
    const distance = this.#distance(length);
    this.ended = distance === Distance.endMarker || this.bits.overran;
    if (this.ended) return 0;
    this.dictionary.checkDistance(distance);
    this.#useDistance(distance | 0, 3);
    this.#state = this.#state < Count.literalStates ? 7 : 10;
    return length;
  }

  /** Returns the length. */
  #repeat(position: number): number {
    const state = this.#state;
    let age = 0;
    while (age < 3 && this.bits.bit(Context.isOlder + age * Count.states + state) === 1) age++;
    this.#useDistance(this.#distances[age] as number, age);
    const isOneByte = age === 0 && this.bits.bit(Context.isLong + state * Count.positions + position) === 0;
    this.#state = state >= Count.literalStates ? 11 : isOneByte ? 9 : 8;
    return isOneByte ? 1 : this.#length(Context.repeatLengths, position);
  }

  /** Makes `distance` the latest, and drops the one of the given age. */
  #useDistance(distance: number, age: number): void {
    const distances = this.#distances;
    for (let at = age; at > 0; at--) distances[at] = distances[at - 1] as number;
    distances[0] = distance;
  }

  /** Returns a length from 2 to 273. */
  #length(base: number, position: number): number {
    const { bits } = this;
    if (bits.bit(base) === 0) return 2 + bits.tree(base + Length.short + position * 8, 3);
    if (bits.bit(base + 1) === 0) return 10 + bits.tree(base + Length.middling + position * 8, 3);
    return 18 + bits.tree(base + Length.long, 8);
  }

  #distance(length: number): number {
    const { bits } = this;
    const slot = bits.tree(Context.slots + (Math.min(length - 2, 3) << Distance.slotBits), Distance.slotBits);
    if (slot < 4) return 1 + slot;
    const lowBits = (slot >> 1) - 1;
    const high = (2 | (slot & 1)) << lowBits;
    if (slot < Distance.firstFarSlot) return 1 + high + bits.reversedTree(Context.nearDistances + high - slot, lowBits);
    const middle = bits.evenBits(lowBits - Distance.alignBits) << Distance.alignBits;
    return 1 + ((high | middle | bits.reversedTree(Context.alignments, Distance.alignBits)) >>> 0);
  }
}
