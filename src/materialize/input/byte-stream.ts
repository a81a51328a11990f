/** Makes blocking reads of a file that may still be arriving, and cuts exact lengths out of chunks. */

import { readSync } from 'node:fs';
import { truncated } from '../bad-archive.ts';
import { sleepUntilBeyond, type Watermark } from './watermark.ts';

/** A chunk this small stays in the processor's cache between the read and its use. */
export const CHUNK_BYTES = 256 * 2 ** 10;

/** Takes a decoder's output. The bytes are valid only during the call. */
export type Sink = (bytes: Uint8Array) => void;

export interface PartialFile {
  readonly fd: number;
  readonly available: Watermark;
}

/** Each chunk is valid until the next is asked for. */
export function* fileChunks({ fd, available }: PartialFile, chunkBytes = CHUNK_BYTES): Generator<Buffer> {
  const buffer = Buffer.allocUnsafe(chunkBytes);
  for (let position = 0; ; ) {
    const wanted = Math.min(sleepUntilBeyond(available, position) - position, chunkBytes);
    if (wanted === 0) return;
    const length = readSync(fd, buffer, 0, wanted, position);
    if (length === 0) throw truncated();
    yield buffer.subarray(0, length);
    position += length;
  }
}

/** A result is valid until the next call. Reading past the end throws BAD_ARCHIVE. */
export class ByteStream {
  readonly #chunks: Iterator<Buffer>;
  #chunk: Buffer = Buffer.alloc(0);
  #offset = 0;
  #earlierBytes = 0;

  constructor(chunks: Iterable<Buffer>) {
    this.#chunks = chunks[Symbol.iterator]();
  }

  get position(): number {
    return this.#earlierBytes + this.#offset;
  }

  atEnd(): boolean {
    while (this.#offset === this.#chunk.length) {
      const next = this.#chunks.next();
      if (next.done) return true;
      this.#earlierBytes += this.#offset;
      this.#chunk = next.value;
      this.#offset = 0;
    }
    return false;
  }

  byte(): number {
    if (this.atEnd()) throw truncated();
    return this.#chunk[this.#offset++] as number;
  }

  /** Returns at least one byte, without copying. */
  some(maxBytes: number): Buffer {
    if (this.atEnd()) throw truncated();
    const start = this.#offset;
    this.#offset = Math.min(start + maxBytes, this.#chunk.length);
    return this.#chunk.subarray(start, this.#offset);
  }

  /** Returns fewer than `length` bytes only at the end. */
  upTo(length: number): Buffer {
    if (length > 0 && !this.atEnd() && this.#chunk.length - this.#offset >= length) return this.some(length);
    const joined = Buffer.allocUnsafe(length);
    let filled = 0;
    while (filled < length && !this.atEnd()) filled += this.some(length - filled).copy(joined, filled);
    return joined.subarray(0, filled);
  }

  exactly(length: number): Buffer {
    const bytes = this.upTo(length);
    if (bytes.length < length) throw truncated();
    return bytes;
  }

  skip(length: number): void {
    for (let left = length; left > 0; ) left -= this.some(left).length;
  }

  /** Puts back the last `length` bytes that `some` gave. */
  unread(length: number): void {
    this.#offset -= length;
  }

  drain(sink: (bytes: Buffer) => void): void {
    while (!this.atEnd()) sink(this.some(Infinity));
  }

  /** Passes over zero padding, and says whether anything follows it. */
  skipZeros(): boolean {
    for (; !this.atEnd(); this.#offset++) if (this.#chunk[this.#offset] !== 0) return true;
    return false;
  }
}
