/** Keeps LZMA's latest output in a circular buffer, from which matches are copied. */

import { badArchive } from '../bad-archive.ts';

/** This is four times the dictionary of `xz -9`. A job holds as much memory as its archive fills. */
const MAX_DICTIONARY_BYTES = 256 * 2 ** 20;
/** A copy may write too far, so this much is kept free before the oldest byte and at the end. */
const SLACK_BYTES = 16;

export class Dictionary {
  /** The next byte goes here. The low bits are those of the position in the output. */
  at = 0;
  #memory = Buffer.alloc(0);
  #view = new DataView(this.#memory.buffer);
  #sizeBytes = 0;
  #reachBytes = 0;
  #statedBytes = 0;
  #lappedBytes = 0;

  constructor(private readonly maxBytes = MAX_DICTIONARY_BYTES) {}

  /** Empties the dictionary. A size over the limit is refused only when a match reaches that far. */
  reset(statedBytes: number): void {
    this.#statedBytes = statedBytes;
    // The size is in whole pages, so that the low bits of `at` survive a wrap.
    this.#reachBytes = Math.min(Math.ceil(Math.max(statedBytes, 1) / 4096) * 4096, this.maxBytes) | 0;
    this.#sizeBytes = this.#reachBytes + SLACK_BYTES;
    if (this.#sizeBytes + SLACK_BYTES > this.#memory.length) {
      this.#memory = Buffer.from(new ArrayBuffer(this.#sizeBytes + SLACK_BYTES));
      this.#view = new DataView(this.#memory.buffer);
    }
    this.at = this.#lappedBytes = 0;
    // The first byte is coded as if a zero came before it.
    this.#memory[this.#sizeBytes - 1] = 0;
  }

  /** Has `write` add bytes, up to an `end` that is at most `maxBytes` away. They are valid until the next call. */
  fill(maxBytes: number, write: (end: number) => void): Buffer {
    if (this.at === this.#sizeBytes) {
      this.#lappedBytes += this.at;
      this.at = 0;
    }
    const start = this.at;
    write(Math.min(start + maxBytes, this.#sizeBytes) | 0);
    return this.#memory.subarray(start, this.at);
  }

  put(byte: number): void {
    this.#memory[this.at++] = byte;
  }

  append(bytes: Buffer): void {
    this.at += bytes.copy(this.#memory, this.at);
  }

  /** The latest byte is at a distance of 1. */
  byteAt(distance: number): number {
    return this.#memory[this.#indexOf(distance)] as number;
  }

  /** A match may overlap its own output, and then repeats. */
  copy(distance: number, length: number): void {
    const view = this.#view;
    const sizeBytes = this.#sizeBytes;
    const end = this.at + length;
    let from = this.#indexOf(distance);
    if (distance >= 4 && from + length <= sizeBytes) {
      for (let to = this.at; to < end; to += 8, from += 8) {
        view.setInt32(to, view.getInt32(from, true), true);
        view.setInt32(to + 4, view.getInt32(from + 4, true), true);
      }
    } else if (distance === 1) {
      const word = Math.imul(view.getUint8(from), 0x01010101);
      for (let to = this.at; to < end; to += 4) view.setInt32(to, word, true);
    } else {
      for (let to = this.at; to < end; to++) {
        view.setUint8(to, view.getUint8(from++));
        if (from === sizeBytes) from = 0;
      }
    }
    this.at = end;
  }

  /** The memory is not cleared, so no match may reach past what was written to it. */
  checkDistance(distance: number): void {
    if (distance > this.#reachBytes || distance > this.#lappedBytes + this.at) throw this.#outOfReach(distance);
  }

  #outOfReach(distance: number): Error {
    if (distance > Math.min(this.#lappedBytes + this.at, this.#statedBytes)) return new Error('a bad distance');
    const [stated, limit] = [this.#statedBytes, this.maxBytes].map((bytes) => Math.ceil(bytes / 2 ** 20));
    return badArchive(`its xz dictionary of ${stated} MiB is over the limit of ${limit} MiB; compress it with "xz -9"`);
  }

  #indexOf(distance: number): number {
    return distance <= this.at ? this.at - distance : this.at - distance + this.#sizeBytes;
  }
}
