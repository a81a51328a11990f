/** The file:// origin: local disks and network mounts. A directory is listed and read in batches. */

import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DcacheError, messageOf } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import { ThreadPool } from '../../async/thread-pool.ts';
import { type Listing, listDirectory } from '../directory/listing.ts';
import { prefetch } from '../directory/prefetch.ts';
import { goneIsChanged, stillChanging } from '../failures.ts';
import type { Mounts } from '../mounts.ts';
import type { CreateOrigin, FileEntry, OriginContext, OriginFile, OriginResource } from '../origin.ts';
import { RacyTimestamps } from '../racy-timestamps.ts';
import type { BulkDisk, Expected, FileStat, OpenArgs } from './disk-reader.ts';
import { batchesOf, Disk, FILE_FLAGS, untilAllDone } from './disk-reader.ts';
import { LocalListing } from './local-listing.ts';
import { POOLED_CALLS } from './system-calls.ts';

/** Starting a worker thread takes as long as handling this many entries without one. */
const ENTRIES_WORTH_A_THREAD = 200;
/** One batch is read while another is sent. */
const BATCHES_AHEAD = 2;
/** Large enough that the trip to a file thread costs little, and small enough to stay in the CPU's cache. */
const CHUNK_BYTES = 1024 * 1024;
/** Fresh buffers for each of thousands of files would pile up between collections. */
const MAX_SPARE_BUFFERS = 8;

interface LocalFile extends OriginFile {
  readonly sizeBytes: number;
  readonly expected: Expected;
  /** The part of its identity that names its disk, which is empty on a file system that hosts share. */
  readonly disk: string;
}

export const createOrigin: CreateOrigin = (context) => new FileOrigin(context);

export class FileOrigin {
  readonly mounts: Mounts;
  /** Works on the main thread. */
  readonly disk: Disk;
  private readonly threads: ThreadPool<Disk>;
  private readonly threadedDisk: BulkDisk;
  private readonly timestamps = new RacyTimestamps();
  private readonly spareBuffers: Buffer[] = [];

  constructor({ mounts, workerUrl, allow }: OriginContext) {
    this.mounts = mounts;
    this.threads = new ThreadPool(workerUrl, allow);
    this.disk = new Disk(POOLED_CALLS, allow);
    this.threadedDisk = {
      list: (...args) => this.threads.run('list', ...args),
      inspect: (...args) => this.threads.run('inspect', ...args),
      follow: (...args) => this.threads.run('follow', ...args),
      readWhole: (...args) => this.threads.run('readWhole', ...args),
    };
  }

  async probe(uri: string, signal: AbortSignal): Promise<OriginResource> {
    const path = pathOf(new URL(uri));
    const type = await this.mounts.run(path, signal, () => this.disk.typeOf(path));
    return type === 'file' ? this.probeFile({ path, flags: FILE_FLAGS }, signal) : this.directory(path, signal);
  }

  close(): Promise<void> {
    return this.threads.close();
  }

  async probeFile(args: OpenArgs, signal: AbortSignal): Promise<LocalFile> {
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

  diskFor(entryCount: number): BulkDisk {
    return entryCount >= ENTRIES_WORTH_A_THREAD || this.threads.hasIdle ? this.threadedDisk : this.disk;
  }

  private async directory(name: string, signal: AbortSignal): Promise<OriginResource> {
    const root = join(name, '/');
    const fill = (listing: Listing, signal: AbortSignal) => new LocalListing(root, listing, this, signal).fill();
    const readWhole = (files: readonly FileEntry[], signal: AbortSignal) => this.readWhole(root, files, signal);
    const directory = await listDirectory({ name, identity: `file://${root}`, fill, readWhole }, signal);
    // It is the same directory on another host only if each of its files is the same file.
    const disks = new Set(directory.entries.map((entry) => ('file' in entry ? (entry.file as LocalFile).disk : '')));
    return { ...directory, identity: [...disks].sort().join('') + directory.identity };
  }

  private readWhole(root: string, files: readonly FileEntry[], signal: AbortSignal): AsyncIterable<Uint8Array> {
    const disk = this.diskFor(files.length);
    const expected = files.map(({ file }) => (file as LocalFile).expected);
    const batches = batchesOf(expected, ({ sizeBytes }) => sizeBytes);
    return prefetch(batches, BATCHES_AHEAD, signal, async (batch, signal) => {
      const read = (some: typeof batch) => this.mounts.run(root, signal, () => disk.readWhole(some));
      return Buffer.concat(await untilAllDone(batch, read).catch(goneIsChanged(root)));
    });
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

function pathOf(url: URL): string {
  try {
    if (url.search !== '') throw new Error('write "?" as %3F');
    const path = join(fileURLToPath(url));
    if (path.includes('\0')) throw new Error('it holds a NUL');
    return path;
  } catch (error) {
    throw new DcacheError('USAGE', `${redact(url.href)} is not a path on this host: ${messageOf(error)}`);
  }
}
