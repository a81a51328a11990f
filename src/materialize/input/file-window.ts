/** Makes blocking reads at any position of a complete file. Nearby reads share a system call. */

import { readSync } from 'node:fs';
import { truncated } from '../bad-archive.ts';
import { CHUNK_BYTES } from './byte-stream.ts';

/** This covers a run of small members, and wastes little when an index jumps about. */
const MIN_READ_BYTES = 32 * 2 ** 10;

export interface CompleteFile {
  readonly fd: number;
  readonly sizeBytes: number;
}

/** A result is valid until the next read. */
export class FileWindow {
  #buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  #start = 0;
  #end = 0;

  constructor(readonly file: CompleteFile) {}

  read(position: number, length: number): Buffer {
    if (position < 0 || position + length > this.file.sizeBytes) throw truncated();
    if (position < this.#start || position + length > this.#end) this.#fill(position, length);
    return this.#buffer.subarray(position - this.#start, position - this.#start + length);
  }

  *chunks(position: number, length: number, chunkBytes: number): Generator<Buffer> {
    for (let done = 0; done < length; done += chunkBytes) {
      yield this.read(position + done, Math.min(chunkBytes, length - done));
    }
  }

  #fill(position: number, length: number): void {
    if (length > this.#buffer.length) this.#buffer = Buffer.allocUnsafe(Math.max(length, 2 * this.#buffer.length));
    const wanted = Math.min(length + MIN_READ_BYTES, this.#buffer.length);
    this.#start = this.#end = position;
    while (this.#end < position + length) {
      const filled = this.#end - position;
      const got = readSync(this.file.fd, this.#buffer, filled, wanted - filled, this.#end);
      if (got === 0) throw truncated();
      this.#end += got;
    }
  }
}
