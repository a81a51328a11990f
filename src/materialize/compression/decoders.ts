/** Decompresses any supported method through one call. A large decoder is loaded only when an archive needs it. */

import { DcacheError, messageOf } from '../../api/errors.ts';
import { badArchive } from '../bad-archive.ts';
import { type ByteStream, CHUNK_BYTES, type Sink } from '../input/byte-stream.ts';
import { Deflate64 } from './deflate64.ts';
import { inflate, ZLIB_BUFFER_BYTES } from './inflate.ts';
import { Dictionary } from './lzma-dictionary.ts';
import { zstdFrames } from './zstd-frames.ts';

export type Method = keyof typeof DECODERS;

const DECODERS = {
  stored: (input, sink) => input.drain(sink),
  async deflate(input, sink) {
    await inflate('deflate', input, sink);
    input.drain(() => {});
  },
  async gzip(input, sink) {
    do await inflate('gzip', input, sink);
    while (input.skipZeros());
  },
  deflate64: (input, sink) => new Deflate64(input, sink).inflate(),
  zstd: decodeZstd,
  bzip2: decodeBzip2,
  async xz(input, sink, dictionary) {
    for (const bytes of (await import('./xz.ts')).xzOutput(input, dictionary)) sink(bytes);
  },
  async lzma(input, sink, dictionary) {
    for (const bytes of (await import('./lzma-streams.ts')).lzmaFileOutput(input, dictionary)) sink(bytes);
  },
} satisfies Record<string, (input: ByteStream, sink: Sink, dictionary: Dictionary) => unknown>;

/** Returns the size of chunk in which a method is best given its input. */
export function chunkBytesFor(method: Method): number {
  return method === 'gzip' || method === 'deflate' ? ZLIB_BUFFER_BYTES : CHUNK_BYTES;
}

/** Pass the same `dictionary` for every member of a zip, so that its memory is allocated once. */
export async function decode(method: Method, input: ByteStream, sink: Sink, dictionary = new Dictionary()) {
  try {
    await DECODERS[method](input, sink, dictionary);
  } catch (error) {
    if (error instanceof DcacheError || (error instanceof Error && 'syscall' in error)) throw error;
    throw badArchive(`its ${method} data is damaged (${messageOf(error)})`, { cause: error });
  }
}

async function decodeZstd(input: ByteStream, sink: Sink): Promise<void> {
  const { ZSTDDecoder } = await import('zstddec/stream');
  const decoder = new ZSTDDecoder();
  await decoder.init();
  // After an error the library yields empty buffers for ever. Sound input gives at most one for each piece.
  let emptySteps = 0;
  function* watched(): Generator<Buffer> {
    for (const piece of zstdFrames(input)) {
      emptySteps = 0;
      yield piece;
    }
  }
  for (const bytes of decoder.decodeStreaming(watched())) {
    if (bytes.length > 0) sink(bytes);
    else if (++emptySteps > 1) throw new Error('a bad block or checksum');
  }
}

async function decodeBzip2(input: ByteStream, sink: Sink): Promise<void> {
  // The library calls `new Buffer`, and Node would print a warning into the agent's log. This affects only this thread.
  process.noDeprecation = true;
  const { default: bunzip } = await import('seek-bzip');
  const source = {
    readByte: () => input.byte(),
    read: (into: Uint8Array, offset: number, length: number) => input.exactly(length).copy(into, offset),
  };
  const output = Buffer.allocUnsafe(CHUNK_BYTES);
  let filled = 0;
  const writeByte = (byte: number) => {
    output[filled++] = byte;
    if (filled < output.length) return;
    sink(output);
    filled = 0;
  };
  // Each call decodes one stream, because the library's own loop accepts a file that is cut between two blocks.
  do bunzip.decode(source, { writeByte });
  while (input.skipZeros());
  sink(output.subarray(0, filled));
}
