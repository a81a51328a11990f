/** Every compression method behind one streaming call. A large decoder is loaded only when an archive needs it. */

import { DcacheError, messageOf } from '../../api/errors.ts';
import { ByteReader, CHUNK_BYTES } from '../input/byte-reader.ts';
import { badArchive } from '../refusal.ts';
import { Deflate64 } from './deflate64.ts';
import { Inflater, type Sink } from './inflater.ts';
import { Dictionary } from './lzma-dictionary.ts';
import { zstdFrames } from './zstd-frames.ts';

export type Method = 'stored' | 'deflate' | 'deflate64' | 'gzip' | 'zstd' | 'bzip2' | 'xz' | 'lzma';

export class Decoders {
  /** Both are kept from member to member of a zip. */
  #rawInflater: Inflater | undefined;
  readonly #dictionary = new Dictionary();

  /** A chunk need only be valid until the next is asked for. */
  async decode(method: Method, chunks: Iterable<Buffer>, sink: Sink): Promise<void> {
    try {
      await this.#decode(method, chunks, sink);
    } catch (error) {
      throw failureOf(method, error);
    }
  }

  #decode(method: Method, chunks: Iterable<Buffer>, sink: Sink): Promise<void> | void {
    switch (method) {
      case 'stored':
        for (const chunk of chunks) sink.write(chunk);
        return;
      case 'deflate':
        this.#rawInflater ??= new Inflater('raw');
        return this.#rawInflater.inflate(chunks, sink);
      case 'gzip':
        return new Inflater('gzip').inflate(chunks, sink);
      case 'deflate64':
        return new Deflate64(new ByteReader(chunks), sink).inflate();
      case 'zstd':
        return decodeZstd(new ByteReader(chunks), sink);
      case 'bzip2':
        return decodeBzip2(new ByteReader(chunks), sink);
      case 'xz':
        return decodeXz(new ByteReader(chunks), this.#dictionary, sink);
      case 'lzma':
        return decodeLzma(new ByteReader(chunks), this.#dictionary, sink);
    }
  }
}

/** For a thread that both inflates and writes. Each chunk is valid until the next is asked for. */
export function* gunzipped(chunks: Iterable<Buffer>): Generator<Buffer> {
  const space = Buffer.allocUnsafe(CHUNK_BYTES);
  try {
    yield* new Inflater('gzip').inflated(chunks, () => space);
  } catch (error) {
    throw failureOf('gzip', error);
  }
}

function failureOf(method: Method, error: unknown): Error {
  if (error instanceof DcacheError || (error instanceof Error && 'syscall' in error)) return error;
  return badArchive(`its ${method} data is damaged (${messageOf(error)})`, { cause: error });
}

async function decodeZstd(reader: ByteReader, sink: Sink): Promise<void> {
  // The library would unwrap its own code with `fetch`, which takes 50 ms to load. This affects only this thread.
  Reflect.deleteProperty(globalThis, 'fetch');
  const { ZSTDDecoder } = await import('zstddec/stream');
  const decoder = new ZSTDDecoder();
  await decoder.init();
  // The library ignores zstd's errors and yields nothing for ever. A sound piece does so at most once.
  let emptySteps = 0;
  function* watched(): Generator<Buffer> {
    for (const piece of zstdFrames(reader)) {
      emptySteps = 0;
      yield piece;
    }
  }
  for (const bytes of decoder.decodeStreaming(watched())) {
    if (bytes.length > 0) sink.write(bytes);
    else if (++emptySteps > 1) throw new Error('a bad block or checksum');
  }
}

async function decodeBzip2(reader: ByteReader, sink: Sink): Promise<void> {
  // The library calls `new Buffer`, and Node would print a warning into the agent's log. This affects only this thread.
  process.noDeprecation = true;
  const { default: bunzip } = await import('seek-bzip');
  const input = {
    readByte: () => reader.byte(),
    read: (into: Uint8Array, offset: number, length: number) => reader.exactly(length).copy(into, offset),
  };
  let space = sink.space();
  let filled = 0;
  const flush = () => {
    sink.write(space.subarray(0, filled));
    space = sink.space();
    filled = 0;
  };
  const writeByte = (byte: number) => {
    space[filled++] = byte;
    if (filled === space.length) flush();
  };
  // One stream a call: the library's own loop takes a file that is cut between two blocks for a whole one.
  do bunzip.decode(input, { writeByte });
  while (reader.skipZeros());
  flush();
}

async function decodeXz(reader: ByteReader, dictionary: Dictionary, sink: Sink): Promise<void> {
  const { xzOutput } = await import('./xz.ts');
  for (const bytes of xzOutput(reader, dictionary)) sink.write(bytes);
}

async function decodeLzma(reader: ByteReader, dictionary: Dictionary, sink: Sink): Promise<void> {
  const { lzmaFileOutput } = await import('./lzma-streams.ts');
  for (const bytes of lzmaFileOutput(reader, dictionary)) sink.write(bytes);
}
