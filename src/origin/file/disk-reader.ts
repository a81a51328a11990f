/** Stats, lists and reads files on any thread. It works in batches, each of which can be one message to a thread. */

import { type BigIntStats, constants, type Dirent } from 'node:fs';
import { DcacheError, hasCode } from '../../api/errors.ts';
import type { AllowList } from '../allow-list.ts';
import { changed, checkEntryCount, fileError } from '../failures.ts';
import type { Stamped } from '../racy-timestamps.ts';
import type { SystemCalls } from './system-calls.ts';

/** The kernel stamps files from a clock that moves every 10 ms at worst. */
const FINE_TICK_MS = 20;
/** File systems that keep no fractions count in one or two seconds. */
const COARSE_TICK_MS = 2_000;
/** Either limit is a few milliseconds of work, which hides the cost of the message. */
export const MAX_BATCH_ENTRIES = 256;
const MAX_BATCH_BYTES = 1024 * 1024;
/** A batch ends after this long, so that a slow mount is not taken for a hung one, and blocks nobody. */
const BATCH_MS = 250;
/** Does not wait for a writer, should a FIFO have taken the file's place. */
export const FILE_FLAGS = constants.O_RDONLY | constants.O_NONBLOCK;
/** Inside a directory, a symlink that takes a file's place is not followed. */
export const ENTRY_FLAGS = FILE_FLAGS | constants.O_NOFOLLOW;
/** Names a file without opening it, which for a device could have effects. Node has no constant for it. */
const O_PATH = 0o10000000;

export interface OpenArgs {
  readonly path: string;
  readonly flags: number;
}

export interface FileStat extends Stamped {
  readonly version: string;
  readonly sizeBytes: number;
  readonly device: bigint;
}

/** A file that must still have this version and size. */
export type Expected = OpenArgs & Pick<FileStat, 'version' | 'sizeBytes'>;

interface DiskName {
  readonly name: string;
  readonly type: 'file' | 'directory' | 'symlink';
}

type Found = { readonly type: 'file'; readonly info: FileStat } | { readonly type: 'directory' };
export type DiskEntry = { readonly name: string } & (Found | { readonly type: 'symlink'; readonly target: string });
/** Where a path leads once all its symlinks have been followed. */
export type Destination = { readonly path: string } & Found;

export type BulkDisk = Pick<Disk, 'list' | 'inspect' | 'follow' | 'readWhole'>;

/** A directory's path ends in "/". Methods that take a list may answer for only its start: see `batch`. */
export class Disk {
  constructor(
    private readonly calls: SystemCalls,
    private readonly allow: AllowList | undefined,
  ) {}

  async typeOf(path: string): Promise<DiskName['type']> {
    return typeOf(path, await this.withChecked(path, async (checked) => this.calls.stat(checked)));
  }

  /** Opening proves the right to read, and makes NFS drop its cached attributes. */
  async stat(args: OpenArgs): Promise<FileStat> {
    return this.closing(await this.open(args), async (fd) => describe(args.path, await this.calls.fstat(fd)));
  }

  /** Inspects up to `maxCount` entries, and leaves the rest to `inspect`. */
  async list(directory: string, maxCount: number): Promise<{ entries: DiskEntry[]; rest: DiskName[] }> {
    const names = await this.withChecked(directory, (checked) => this.names(directory, checked)).catch((error) => {
      throw fileError(directory, error);
    });
    const entries = await this.inspect(directory, names.slice(0, maxCount));
    return { entries, rest: names.slice(entries.length) };
  }

  inspect(directory: string, names: readonly DiskName[]): Promise<DiskEntry[]> {
    const entry = async ({ name, type }: DiskName): Promise<DiskEntry> => {
      if (type === 'directory') return { name, type };
      if (type === 'file') return { name, type, info: await this.stat({ path: directory + name, flags: ENTRY_FLAGS }) };
      const target = await this.withChecked(directory, async (checked) => this.calls.readlink(`${checked}/${name}`));
      return { name, type, target: checkedName(target, directory) };
    };
    return batch(names, ({ name }) => directory + name, entry);
  }

  follow(links: readonly string[]): Promise<Destination[]> {
    const destinationOf = async (link: string): Promise<Destination> => {
      const fd = await this.open({ path: link, flags: O_PATH }).catch((cause) => {
        if (!hasCode(cause, 'ENOENT', 'ENOTDIR', 'ELOOP')) throw cause;
        const problem = `the symlink ${link} leaves its directory and leads to nothing`;
        throw new DcacheError('NOT_FOUND', `${problem}; restore what it points to, or remove it`, { cause });
      });
      return this.closing(fd, async () => {
        const path = checkedName(await this.calls.readlink(`/proc/self/fd/${fd}`), link);
        if (typeOf(link, await this.calls.fstat(fd)) === 'directory') return { type: 'directory', path };
        return { type: 'file', path, info: await this.stat({ path, flags: ENTRY_FLAGS }) };
      });
    };
    return batch(links, (link) => link, destinationOf);
  }

  /** Does not detect a file that changes while it is read. */
  readWhole(files: readonly Expected[]): Promise<Uint8Array[]> {
    // A single buffer is much cheaper to send. The extra byte detects a file that is longer than its stated size.
    let free = new Uint8Array(files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 1));
    const bytesOf = async (file: Expected) => {
      const space = free.subarray(0, file.sizeBytes + 1);
      free = free.subarray(file.sizeBytes);
      return this.closing(await this.openExpected(file), async (fd) => {
        const bytes = await this.fill(fd, space, 0, file.sizeBytes);
        if (bytes.length !== file.sizeBytes) await this.confirm(file, bytes.length);
        return bytes;
      });
    };
    return batch(files, ({ path }) => path, bytesOf);
  }

  async openExpected(file: Expected): Promise<number> {
    const fd = await this.open(file);
    try {
      if (describe(file.path, await this.calls.fstat(fd)).version !== file.version) throw changed(file.path);
      return fd;
    } catch (error) {
      await this.calls.close(fd);
      throw error;
    }
  }

  /** Gives the part of `space` that was filled, which is all of it unless the file has ended. */
  async fill(fd: number, space: Uint8Array, position: number, sizeBytes: number): Promise<Uint8Array> {
    for (let filled = 0; ; ) {
      const length = await this.calls.read(fd, space.subarray(filled), position + filled);
      filled += length;
      if (length === 0 || filled === space.length || position + filled === sizeBytes) return space.subarray(0, filled);
    }
  }

  async confirm(file: Expected, endBytes: number): Promise<void> {
    if ((await this.stat(file)).version !== file.version) throw changed(file.path);
    // This happens in /proc and /sys, whose timestamps prove nothing either.
    if (endBytes !== file.sizeBytes) {
      throw new DcacheError('USAGE', `${file.path} is not as long as it says; fetch a copy`);
    }
  }

  private async open({ path, flags }: OpenArgs): Promise<number> {
    let fd: number | undefined;
    try {
      fd = await this.calls.open(path, flags);
      if (this.allow) await this.allow.checkOpened(fd, path, this.calls);
      return fd;
    } catch (error) {
      await (fd === undefined ? this.allow?.checkUnopened(path) : this.calls.close(fd));
      throw error;
    }
  }

  /** On a shared agent, `use` gets the path of the checked descriptor, which no swapped link can redirect. */
  private async withChecked<T>(path: string, use: (path: string) => Promise<T>): Promise<T> {
    if (!this.allow) return use(path);
    return this.closing(await this.open({ path, flags: O_PATH }), (fd) => use(`/proc/self/fd/${fd}`));
  }

  private closing<T>(fd: number, use: (fd: number) => Promise<T>): Promise<T> {
    return use(fd).finally(() => this.calls.close(fd));
  }

  private async names(directory: string, checked: string): Promise<DiskName[]> {
    const names: DiskName[] = [];
    const opened = await this.calls.opendir(checked);
    try {
      for (let next = await opened.read(); next !== null; next = await opened.read()) {
        names.push({ name: checkedName(next.name, directory), type: typeOf(directory + next.name, next) });
        checkEntryCount(directory, names.length);
      }
      return names;
    } finally {
      await opened.close();
    }
  }
}

export function batchesOf<T>(items: readonly T[], bytesOf = (_: T) => 0): T[][] {
  const batches: T[][] = [];
  let lastBytes = 0;
  for (const item of items) {
    const last = batches.at(-1);
    lastBytes += bytesOf(item);
    if (last && last.length < MAX_BATCH_ENTRIES && lastBytes <= MAX_BATCH_BYTES) last.push(item);
    else {
      batches.push([item]);
      lastBytes = bytesOf(item);
    }
  }
  return batches;
}

/** Repeats `work`, which may return results for only the first items, until all have one. */
export async function untilAllDone<T, R>(items: T[], work: (items: T[]) => Promise<R[]>): Promise<R[]> {
  const results: R[] = [];
  while (results.length < items.length) results.push(...(await work(items.slice(results.length))));
  return results;
}

/** The results for the first items: at least one, and as many as there is time for. */
async function batch<T, R>(items: readonly T[], pathOf: (item: T) => string, work: (item: T) => Promise<R>) {
  const results: R[] = [];
  const stopAtMs = performance.now() + BATCH_MS;
  for (const item of items) {
    try {
      results.push(await work(item));
    } catch (error) {
      throw fileError(pathOf(item), error);
    }
    if (performance.now() > stopAtMs) break;
  }
  return results;
}

function describe(path: string, stats: BigIntStats): FileStat {
  if (!stats.isFile()) throw changed(path);
  const tickMs = stats.ctimeNs % 1_000_000_000n === 0n ? COARSE_TICK_MS : FINE_TICK_MS;
  return {
    version: `${stats.size} ${stats.ino} ${stats.mtimeNs} ${stats.ctimeNs}`,
    sizeBytes: Number(stats.size),
    device: stats.dev,
    stamp: { ageMs: Date.now() - Number(stats.ctimeMs), tickMs },
  };
}

function typeOf(path: string, found: Dirent | BigIntStats): DiskName['type'] {
  if (found.isFile()) return 'file';
  if (found.isDirectory()) return 'directory';
  if (found.isSymbolicLink()) return 'symlink';
  throw new DcacheError('USAGE', `${path} is a FIFO, socket or device, not a regular file`);
}

/** Node puts U+FFFD in place of bytes that are not UTF-8, which would name some other file. */
function checkedName(name: string, directory: string): string {
  if (!name.includes('\uFFFD')) return name;
  throw new DcacheError('USAGE', `${directory} holds the name ${JSON.stringify(name)}, which is not UTF-8`);
}
