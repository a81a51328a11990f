/**
 * An open file of the cache. A call on the thread pool costs more than one that the kernel answers from memory, so only
 * reads and large writes use the pool. A FileHandle would use it seven times for a small file.
 */
import * as fs from 'node:fs';
import { promisify } from 'node:util';

/** Copying this much to the page cache takes about as long as a call on the thread pool. */
const MAX_DIRECT_WRITE_BYTES = 64 * 1024;

const read = promisify(fs.read);
const writev = promisify(fs.writev);
const close = promisify(fs.close);

export class OpenFile {
  private descriptor: number | undefined;
  private readonly calls = new Set<Promise<unknown>>();

  constructor(path: string, flags = 'r') {
    this.descriptor = fs.openSync(path, flags, 0o600);
  }

  get fd(): number {
    if (this.descriptor === undefined) throw new Error('the file was closed');
    return this.descriptor;
  }

  /** Resolves with how many bytes there were. */
  async read(into: Buffer, position: number): Promise<number> {
    return (await this.track(read(this.fd, into, 0, into.length, position))).bytesRead;
  }

  async write(buffers: Buffer[], position: number): Promise<void> {
    const totalBytes = buffers.reduce((sum, { length }) => sum + length, 0);
    const doneBytes =
      totalBytes <= MAX_DIRECT_WRITE_BYTES
        ? fs.writevSync(this.fd, buffers, position)
        : (await this.track(writev(this.fd, buffers, position))).bytesWritten;
    // A disk that fills up gives a short write first, and says why only at the next.
    if (doneBytes < totalBytes) await this.write([Buffer.concat(buffers).subarray(doneBytes)], position + doneBytes);
  }

  /** Waits for the calls under way, which would otherwise reach whichever file gets the descriptor next. */
  async close(): Promise<void> {
    const fd = this.descriptor;
    if (fd === undefined) return;
    this.descriptor = undefined;
    if (this.calls.size > 0) await Promise.allSettled(this.calls);
    // The last close of a deleted file frees its blocks, which can take seconds.
    if (fs.fstatSync(fd).nlink === 0) await close(fd);
    else fs.closeSync(fd);
  }

  private track<T>(call: Promise<T>): Promise<T> {
    this.calls.add(call);
    return call.finally(() => this.calls.delete(call));
  }
}
