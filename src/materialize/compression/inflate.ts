/** Inflates gzip and raw deflate data with `node:zlib`: as a stream for any size, or in one call for a small size. */

import { finished } from 'node:stream/promises';
import { MessageChannel } from 'node:worker_threads';
import { createGunzip, createInflateRaw, gunzipSync, type Zlib } from 'node:zlib';
import { hasCode } from '../../api/errors.ts';
import { truncated } from '../bad-archive.ts';
import type { ByteStream, Sink } from '../input/byte-stream.ts';

/** A zlib stream makes a round trip to Node's thread pool for each buffer, so its buffers should be large. */
export const ZLIB_BUFFER_BYTES = 4 * 2 ** 20;

const { port1: closedPort } = new MessageChannel();
closedPort.close();

/** Inflates one gzip or deflate stream, and leaves `input` just after it. Gzip members that adjoin count as one. */
export async function inflate(method: 'gzip' | 'deflate', input: ByteStream, sink: Sink): Promise<void> {
  const zlib = (method === 'gzip' ? createGunzip : createInflateRaw)({ chunkSize: ZLIB_BUFFER_BYTES });
  const start = input.position;
  const unusedBytes = () => input.position - start - zlib.bytesWritten;
  const guarded = (step: () => void) => {
    try {
      if (!zlib.destroyed) step();
    } catch (error) {
      zlib.destroy(error as Error);
    }
  };
  // A chunk is valid only until the next read, so each write waits for the one before it.
  const feed = () => {
    if (unusedBytes() > 0 || input.atEnd()) zlib.end();
    else zlib.write(input.some(Infinity), () => guarded(feed));
  };
  let last: Buffer | undefined;
  zlib.on('data', (bytes: Buffer) => {
    last = bytes;
    guarded(() => sink(bytes));
    // zlib goes on writing to a buffer until it is full.
    if (bytes.byteOffset + bytes.length === ZLIB_BUFFER_BYTES) free(bytes);
  });
  guarded(feed);
  await finished(zlib).catch((error) => {
    throw hasCode(error, 'Z_BUF_ERROR') ? truncated() : error;
  });
  if (last) free(last);
  input.unread(unusedBytes());
}

/** Returns undefined unless all of `gzip` is sound and gives exactly `sizeBytes`. `inflate` can then name the fault. */
export function tryGunzip(gzip: Buffer, sizeBytes: number): Buffer | undefined {
  try {
    const options = { chunkSize: sizeBytes + 64, maxOutputLength: sizeBytes + 1, info: true };
    const { buffer, engine } = gunzipSync(gzip, options) as unknown as { buffer: Buffer; engine: Zlib };
    return buffer.length === sizeBytes && engine.bytesWritten === gzip.length ? buffer : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Frees the memory under `bytes` now, by transferring it to nobody. If zlib's buffers waited for the garbage collector,
 * each thread would hold tens of megabytes of them, and would pay for fresh pages all the time.
 */
export function free({ buffer }: Buffer): void {
  if (buffer.byteLength > Buffer.poolSize) closedPort.postMessage(null, [buffer as ArrayBuffer]);
}
