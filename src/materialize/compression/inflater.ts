/**
 * Blocking, streaming inflation into the caller's memory. The documented calls of `node:zlib` either hold a whole
 * member in memory or make a stream and fresh buffers for each, so this drives the native handle that they share.
 */

import { constants, createGunzip, createInflateRaw, type Gunzip, type InflateRaw } from 'node:zlib';
import { truncated } from '../refusal.ts';

type Span = [bytes: Uint8Array, offset: number, length: number];

interface Internals {
  reset(): void;
  readonly _handle: { writeSync(flush: number, ...spans: [...input: Span, ...output: Span]): void };
  readonly _writeState: readonly [outputLeft: number, inputLeft: number];
}

export interface Sink {
  /** Memory that a decoder may fill and pass to `write`. */
  space(): Buffer;
  /** The bytes are valid only during the call. */
  write(bytes: Uint8Array): void;
}

const NOTHING = new Uint8Array(0);

export class Inflater {
  readonly #stream: (Gunzip | InflateRaw) & Internals;

  constructor(private readonly format: 'gzip' | 'raw') {
    this.#stream = (format === 'gzip' ? createGunzip() : createInflateRaw()) as Gunzip & Internals;
    // Errors are taken from `errored` as soon as they happen; the event comes later.
    this.#stream.on('error', () => {});
  }

  /** Inflates one deflate stream, or any number of gzip members. A raw one may be called again, unless it threw. */
  inflate(chunks: Iterable<Uint8Array>, sink: Sink): void {
    for (const bytes of this.inflated(chunks, () => sink.space())) sink.write(bytes);
  }

  /** The same for a caller that pulls. Each result lies in what `space` last gave. */
  *inflated(chunks: Iterable<Uint8Array>, space: () => Buffer): Generator<Buffer> {
    for (const chunk of chunks) {
      let rest = yield* this.#feed(chunk, constants.Z_NO_FLUSH, space);
      // zlib stops at zeros after a gzip member, which tape-style blocking leaves.
      while (this.format === 'gzip' && rest.length > 0) {
        const next = rest.findIndex((byte) => byte !== 0);
        rest = next < 0 ? NOTHING : yield* this.#feed(rest.subarray(next), constants.Z_NO_FLUSH, space);
      }
    }
    yield* this.#feed(NOTHING, constants.Z_FINISH, space);
    // zlib's memory would otherwise wait for a full collection, which a thread with little garbage seldom has.
    if (this.format === 'gzip') this.#stream.close();
    else this.#stream.reset();
  }

  /** Returns the input that lies past the end of the stream. */
  *#feed(input: Uint8Array, flush: number, space: () => Buffer): Generator<Buffer, Uint8Array> {
    const stream = this.#stream;
    for (let offset = 0; ; ) {
      const output = space();
      stream._handle.writeSync(flush, input, offset, input.length - offset, output, 0, output.length);
      if (stream.errored) throw flush === constants.Z_FINISH ? truncated() : stream.errored;
      const outputLeft = stream._writeState[0];
      offset = input.length - stream._writeState[1];
      if (outputLeft < output.length) yield output.subarray(0, output.length - outputLeft);
      if (outputLeft > 0) return offset === input.length ? NOTHING : input.subarray(offset);
    }
  }
}
