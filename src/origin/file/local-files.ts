/** Probes and streams single files on a local disk or a network mount. */

import { goneIsChanged, stillChanging } from '../failures.ts';
import type { Mounts } from '../mounts.ts';
import type { OriginFile } from '../origin.ts';
import { RacyTimestamps } from '../racy-timestamps.ts';
import type { Disk, Expected, FileStat, OpenArgs } from './disk-reader.ts';
import { POOLED_CALLS } from './system-calls.ts';

/** Large enough that the trip to a file thread costs little, and small enough to stay in the CPU's cache. */
const CHUNK_BYTES = 1024 * 1024;
/** Fresh buffers for each of thousands of files would pile up between collections. */
const MAX_SPARE_BUFFERS = 8;

export interface LocalFile extends OriginFile {
  readonly sizeBytes: number;
  readonly expected: Expected;
  /** The part of its identity that names its disk, which is empty on a file system that hosts share. */
  readonly disk: string;
}

export class LocalFiles {
  private readonly spareBuffers: Buffer[] = [];
  private readonly timestamps = new RacyTimestamps();

  constructor(
    private readonly disk: Disk,
    private readonly mounts: Mounts,
  ) {}

  async probe(args: OpenArgs, signal: AbortSignal): Promise<LocalFile> {
    const stat = () => this.mounts.run(args.path, signal, () => this.disk.stat(args));
    const { info, isStable } = await this.timestamps.waitOut(args.path, signal, stat);
    if (!isStable) throw stillChanging(args.path);
    return this.file(args, info);
  }

  /** The version must be stable. */
  file({ path, flags }: OpenArgs, { version, sizeBytes, device }: FileStat): LocalFile {
    const expected = { path, flags, version, sizeBytes };
    const disk = this.mounts.localDiskOf(device);
    const read = this.read.bind(this, expected);
    return { type: 'file', identity: `${disk}file://${path}`, expected, disk, version, sizeBytes, read };
  }

  private async *read(expected: Expected, offset: number, signal: AbortSignal): AsyncIterable<Uint8Array> {
    const { path, sizeBytes } = expected;
    try {
      let end = offset;
      for await (const chunk of this.chunks(expected, offset, signal)) {
        end += chunk.length;
        if (end > sizeBytes) break;
        yield chunk;
      }
      await this.mounts.run(path, signal, () => this.disk.confirm(expected, end));
    } catch (error) {
      goneIsChanged(path)(error);
    }
  }

  /** Fills one buffer while the caller has the other. */
  private async *chunks(expected: Expected, offset: number, signal: AbortSignal) {
    const { path, sizeBytes } = expected;
    // The extra byte detects a file that is longer than its stated size.
    const chunkBytes = Math.min(CHUNK_BYTES, sizeBytes + 1);
    const spare = sizeBytes >= CHUNK_BYTES ? this.spareBuffers : [];
    const buffers: Buffer[] = [];
    let fd: number | undefined;
    let position = offset;
    let running: Promise<unknown> = Promise.resolve();
    const fill = async () => {
      fd ??= await this.disk.openExpected(expected);
      const buffer = (buffers.length === 2 && buffers.shift()) || spare.pop() || Buffer.allocUnsafeSlow(chunkBytes);
      buffers.push(buffer);
      const chunk = await this.disk.fill(fd, buffer, position, sizeBytes);
      position += chunk.length;
      return chunk;
    };
    const readAhead = () => {
      const filled = this.mounts.run(path, signal, () => {
        const calls = fill();
        running = calls;
        return calls;
      });
      // Nobody awaits it if the caller stops early.
      filled.catch(() => {});
      return filled;
    };
    let ahead = readAhead();
    try {
      for (;;) {
        const chunk = await ahead;
        const isLast = chunk.length < chunkBytes;
        if (!isLast) ahead = readAhead();
        if (chunk.length > 0) yield chunk;
        if (isLast) break;
      }
      spare.push(...buffers.slice(0, MAX_SPARE_BUFFERS - spare.length));
    } finally {
      // The close waits for queued or hung calls, which could otherwise read another file under the same number.
      Promise.allSettled([ahead])
        .then(() => Promise.allSettled([running]))
        .then(() => this.mounts.queue(path, async () => fd === undefined || POOLED_CALLS.close(fd)))
        .catch(() => {});
    }
  }
}
