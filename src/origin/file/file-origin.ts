/** The file:// origin: local disks and network mounts. A directory is listed and read in batches. */

import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DcacheError, messageOf } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import { ThreadPool } from '../../async/thread-pool.ts';
import { type Listing, listDirectory } from '../directory/listing.ts';
import { prefetch } from '../directory/prefetch.ts';
import { goneIsChanged } from '../failures.ts';
import type { Mounts } from '../mounts.ts';
import type { CreateOrigin, FileEntry, OriginContext, OriginResource } from '../origin.ts';
import { type BulkDisk, batchesOf, Disk, FILE_FLAGS, untilAllDone } from './disk-reader.ts';
import { type LocalFile, LocalFiles } from './local-files.ts';
import { LocalListing } from './local-listing.ts';
import { POOLED_CALLS } from './system-calls.ts';

/** Starting a worker thread takes as long as handling this many entries without one. */
const ENTRIES_WORTH_A_THREAD = 200;
/** One batch is read while another is sent. */
const BATCHES_AHEAD = 2;

export const createOrigin: CreateOrigin = (context) => new FileOrigin(context);

export class FileOrigin {
  readonly mounts: Mounts;
  /** Works on the main thread. */
  readonly disk: Disk;
  readonly files: LocalFiles;
  private readonly threads: ThreadPool<Disk>;
  private readonly threadedDisk: BulkDisk;

  constructor({ mounts, workerUrl, allow }: OriginContext) {
    this.mounts = mounts;
    this.threads = new ThreadPool(workerUrl, allow);
    this.disk = new Disk(POOLED_CALLS, allow);
    this.files = new LocalFiles(this.disk, mounts);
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
    return type === 'file' ? this.files.probe({ path, flags: FILE_FLAGS }, signal) : this.directory(path, signal);
  }

  close(): Promise<void> {
    return this.threads.close();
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

  diskFor(entryCount: number): BulkDisk {
    return entryCount >= ENTRIES_WORTH_A_THREAD || this.threads.hasIdle ? this.threadedDisk : this.disk;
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
