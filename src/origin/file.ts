/** The file:// origin: local disks and network mounts. A directory is listed and read in batches. */

import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DcacheError, messageOf } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import type { ThreadPool } from '../threads/pool.ts';
import type { AllowList } from './allow-list.ts';
import { type Listing, listDirectory } from './directory.ts';
import { type Child, Disk, FILE_FLAGS, MEMBER_FLAGS, type Member } from './disk.ts';
import { checkEntryCount, goneIsChanged } from './failures.ts';
import { LocalFiles } from './local-files.ts';
import type { Mounts } from './mounts.ts';
import type { FileEntry, OriginDirectory, OriginEntry, OriginResource } from './origin.ts';
import { inOrder, inParallel } from './parallel.ts';
import { isOldEnough } from './settle.ts';
import { POOLED_CALLS } from './system-calls.ts';

/** Starting a worker thread takes as long as this many entries do without one. */
const ENTRIES_WORTH_A_THREAD = 200;
/** A few milliseconds of work, which hides the cost of sending it to a thread. */
const BATCH = { entries: 256, bytes: 1024 * 1024 };
/** One is read while the other is sent. */
const BATCHES_AHEAD = 2;

/** What is asked of a `Disk` in batches. */
type BulkDisk = Pick<Disk, 'list' | 'inspect' | 'readWhole'>;

export class FileOrigin {
  private readonly disk: Disk;
  private readonly files: LocalFiles;
  private readonly threadedDisk: BulkDisk;

  constructor(
    private readonly mounts: Mounts,
    private readonly threads: ThreadPool<Disk>,
    allow: AllowList | undefined,
  ) {
    this.disk = new Disk(POOLED_CALLS, allow);
    this.files = new LocalFiles(this.disk, mounts);
    this.threadedDisk = {
      list: (...args) => threads.run('list', ...args),
      inspect: (...args) => threads.run('inspect', ...args),
      readWhole: (...args) => threads.run('readWhole', ...args),
    };
  }

  async probe(uri: string, signal: AbortSignal): Promise<OriginResource> {
    const path = pathOf(new URL(uri));
    const type = await this.mounts.run(path, signal, () => this.disk.typeOf(path));
    return type === 'file' ? this.files.probe({ path, flags: FILE_FLAGS }, signal) : this.directory(path, signal);
  }

  private directory(name: string, signal: AbortSignal): Promise<OriginDirectory> {
    const root = join(name, '/');
    const fill = (listing: Listing, signal: AbortSignal) => this.fill(root, listing, signal).catch(goneIsChanged(name));
    const readWhole = (files: readonly FileEntry[], signal: AbortSignal) => this.readWhole(root, files, signal);
    return listDirectory({ name, identity: `file://${root}`, fill, readWhole }, signal);
  }

  private fill(root: string, listing: Listing, signal: AbortSignal): Promise<void> {
    // Runs ahead of the listing, which has an entry only once it has been inspected.
    let nameCount = 0;
    return listing.walk(async (prefix) => {
      const directory = root + prefix;
      const ask = <T>(call: (disk: BulkDisk) => Promise<T>) =>
        this.mounts.run(directory, signal, () => call(this.diskFor(nameCount)));
      // A thread inspects members on the same trip. Without one, their number shows whether to start one.
      const { members, rest } = await ask((disk) => disk.list(directory, disk === this.disk ? 0 : BATCH.entries));
      nameCount += members.length + rest.length;
      checkEntryCount(root, nameCount);
      const inspect = (children: Child[]) => ask((disk) => disk.inspect(directory, children));
      const others = await inParallel(batchesOf(rest), (children) => untilAllDone(children, inspect));
      return inParallel([members, ...others].flat(), (member) => this.entryOf(root, prefix, member, signal));
    });
  }

  private async entryOf(root: string, prefix: string, member: Member, signal: AbortSignal): Promise<OriginEntry> {
    const path = prefix + member.name;
    if (member.type === 'directory') return { type: 'directory', path };
    if (member.type === 'symlink') return { type: 'symlink', path, target: member.target };
    const place = { path: root + path, flags: MEMBER_FLAGS };
    const file = isOldEnough(member.seen) ? this.files.file(place, member.seen) : await this.files.probe(place, signal);
    return { type: 'file', path, sizeBytes: file.sizeBytes, file };
  }

  private readWhole(root: string, files: readonly FileEntry[], signal: AbortSignal): AsyncIterable<Uint8Array> {
    const disk = this.diskFor(files.length);
    const expected = files.map(({ path, sizeBytes, file: { version = '' } }) => ({
      path: root + path,
      flags: MEMBER_FLAGS,
      version,
      sizeBytes,
    }));
    const batches = batchesOf(expected, ({ sizeBytes }) => sizeBytes);
    return inOrder(batches, BATCHES_AHEAD, signal, async (batch, signal) => {
      const read = (some: typeof batch) => this.mounts.run(root, signal, () => disk.readWhole(some));
      return Buffer.concat(await untilAllDone(batch, read).catch(goneIsChanged(root)));
    });
  }

  private diskFor(entryCount: number): BulkDisk {
    return entryCount >= ENTRIES_WORTH_A_THREAD || this.threads.hasIdle ? this.threadedDisk : this.disk;
  }
}

function batchesOf<T>(items: readonly T[], bytesOf = (_: T) => 0): T[][] {
  const batches: T[][] = [];
  let lastBytes = 0;
  for (const item of items) {
    const last = batches.at(-1);
    lastBytes += bytesOf(item);
    if (last && last.length < BATCH.entries && lastBytes <= BATCH.bytes) last.push(item);
    else {
      batches.push([item]);
      lastBytes = bytesOf(item);
    }
  }
  return batches;
}

/** For work that may stop short. */
async function untilAllDone<T, R>(items: T[], work: (items: T[]) => Promise<R[]>): Promise<R[]> {
  const results: R[] = [];
  while (results.length < items.length) results.push(...(await work(items.slice(results.length))));
  return results;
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
