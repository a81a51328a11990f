/** The file:// origin: local disks and network mounts. */

import fs, { type BigIntStats, type Dirent } from 'node:fs';
import { opendir, readlink, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { DcacheError, messageOf } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import type { AllowList } from './allow-list.ts';
import { inParallel, type Listing, listDirectory } from './directory.ts';
import { changed, goneIsChanged, stillChanging } from './failures.ts';
import type { Mounts } from './mounts.ts';
import type { OriginEntry, OriginFile, OriginResource } from './origin.ts';
import { Settler, type Stamped } from './settle.ts';

/** Large enough that the trip to a file thread costs little, and small enough to stay in the CPU's cache. */
const CHUNK_BYTES = 1024 * 1024;
/** The kernel stamps files from a clock that moves every 10 ms at worst. */
const FINE_TICK_MS = 20;
/** File systems that keep no fractions count in one or two seconds. */
const COARSE_TICK_MS = 2_000;
/** Names fetched with each trip to a file thread. */
const NAMES_PER_CALL = 1024;
/** Does not wait for a writer, should a FIFO have taken the file's place. */
const OPEN_FLAGS = fs.constants.O_RDONLY | fs.constants.O_NONBLOCK;
/** Names a file without opening it, which for a device could have effects. Node has no constant for it. */
const O_PATH = 0o10000000;

// Bare descriptors cost half as much as FileHandles, which shows over thousands of small files.
const open = promisify(fs.open);
const fstat = promisify(fs.fstat);
const read = promisify(fs.read);
const close = promisify(fs.close);

/** A path, and how to open it: inside a directory, a symlink that takes a file's place is not followed. */
interface Place {
  readonly path: string;
  readonly flags: number;
}

interface Seen extends Stamped {
  readonly sizeBytes: number;
}

export class FileOrigin {
  private readonly settler = new Settler();

  constructor(
    private readonly mounts: Mounts,
    private readonly allow: AllowList | undefined,
  ) {}

  async probe(uri: string, signal: AbortSignal): Promise<OriginResource> {
    const path = pathOf(new URL(uri));
    const kind = await this.mounts.run(path, signal, () => this.through(path, stat));
    if (kind.isFile()) return (await this.probeFile({ path, flags: OPEN_FLAGS }, signal)).file;
    if (!kind.isDirectory()) throw irregular(path);
    const identity = pathToFileURL(join(path, '/')).href;
    return listDirectory({ name: path, identity }, signal, (listing, signal) =>
      listing.walk((prefix) => this.list(path, prefix, listing, signal)).catch(goneIsChanged(path)),
    );
  }

  private async probeFile(place: Place, signal: AbortSignal) {
    const { seen, settled } = await this.settler.settle(place.path, signal, () => this.look(place, signal));
    if (!settled) throw stillChanging(place.path);
    const { version, sizeBytes } = seen;
    const file: OriginFile = {
      type: 'file',
      identity: pathToFileURL(place.path).href,
      version,
      sizeBytes,
      read: (offset, signal) => this.read(place, seen, offset, signal),
    };
    return { file, sizeBytes };
  }

  private async *list(root: string, prefix: string, listing: Listing, signal: AbortSignal): AsyncIterable<OriginEntry> {
    const directory = join(root, prefix);
    const children = await this.mounts.run(directory, signal, () =>
      this.through(directory, (checked) => childrenOf(checked, listing)),
    );
    yield* await inParallel(children, async (child): Promise<OriginEntry> => {
      const path = prefix + checked(child.name, directory);
      const full = join(root, path);
      if (child.isDirectory()) return { type: 'directory', path };
      if (child.isSymbolicLink()) {
        const target = await this.mounts.run(full, signal, () =>
          this.through(directory, (checked) => readlink(join(checked, child.name))),
        );
        return { type: 'symlink', path, target: checked(target, directory) };
      }
      if (!child.isFile()) throw irregular(full);
      const flags = OPEN_FLAGS | fs.constants.O_NOFOLLOW;
      return { type: 'file', path, ...(await this.probeFile({ path: full, flags }, signal)) };
    });
  }

  private look(place: Place, signal: AbortSignal): Promise<Seen> {
    return this.mounts.run(place.path, signal, async () => {
      // Opening proves the right to read, and makes NFS drop its cached attributes.
      const fd = await this.open(place);
      return describe(place.path, await fstat(fd, { bigint: true }).finally(() => close(fd)));
    });
  }

  private async open({ path, flags }: Place): Promise<number> {
    const fd = await open(path, flags).catch(async (error) => {
      await this.allow?.checkUnopened(path);
      throw error;
    });
    await this.allow?.checkOpened(fd, path).catch((error) => close(fd).then(() => Promise.reject(error)));
    return fd;
  }

  /** On a shared agent, `use` gets a name for the very thing that was checked, which no swapped link can redirect. */
  private async through<T>(path: string, use: (path: string) => Promise<T>): Promise<T> {
    if (!this.allow) return use(path);
    const fd = await this.open({ path, flags: O_PATH });
    return use(`/proc/self/fd/${fd}`).finally(() => close(fd));
  }

  private async *read(place: Place, seen: Seen, offset: number, signal: AbortSignal): AsyncIterable<Uint8Array> {
    const { path } = place;
    try {
      let end = offset;
      for await (const chunk of this.chunks(place, seen, offset, signal)) {
        end += chunk.length;
        if (end > seen.sizeBytes) break;
        yield chunk;
      }
      if ((await this.look(place, signal)).version !== seen.version) throw changed(path);
      // As in /proc and /sys, whose times prove nothing either.
      if (end !== seen.sizeBytes) throw new DcacheError('USAGE', `${path} is not as long as it says; fetch a copy`);
    } catch (error) {
      goneIsChanged(path)(error);
    }
  }

  /** Fills one buffer while the caller has the other. */
  private async *chunks({ path, flags }: Place, seen: Seen, offset: number, signal: AbortSignal) {
    const buffers: Buffer[] = [];
    let fd: number | undefined;
    let position = offset;
    let running: Promise<unknown> = Promise.resolve();
    const fill = async () => {
      if (fd === undefined) {
        fd = await this.open({ path, flags });
        if (describe(path, await fstat(fd, { bigint: true })).version !== seen.version) throw changed(path);
      }
      // The byte too many shows a file that is longer than it says.
      const size = Math.min(CHUNK_BYTES, seen.sizeBytes + 1);
      const buffer = (buffers.length === 2 && buffers.shift()) || Buffer.allocUnsafeSlow(size);
      buffers.push(buffer);
      const { bytesRead } = await read(fd, buffer, 0, size, position);
      position += bytesRead;
      const last = bytesRead === 0 || (bytesRead < size && position === seen.sizeBytes);
      return { chunk: buffer.subarray(0, bytesRead), last };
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
        const { chunk, last } = await ahead;
        if (!last) ahead = readAhead();
        if (chunk.length > 0) yield chunk;
        if (last) return;
      }
    } finally {
      // A descriptor closed under a call that is queued or hung could be given to another file.
      Promise.allSettled([ahead])
        .then(() => Promise.allSettled([running]))
        .then(() => this.mounts.queue(path, async () => fd === undefined || close(fd)))
        .catch(() => {});
    }
  }
}

function describe(path: string, stats: BigIntStats): Seen {
  if (!stats.isFile()) throw changed(path);
  const tickMs = stats.ctimeNs % 1_000_000_000n === 0n ? COARSE_TICK_MS : FINE_TICK_MS;
  return {
    version: `${stats.size} ${stats.ino} ${stats.mtimeNs} ${stats.ctimeNs}`,
    sizeBytes: Number(stats.size),
    stamp: { ageMs: Date.now() - Number(stats.ctimeMs), tickMs },
  };
}

async function childrenOf(directory: string, listing: Listing): Promise<Dirent[]> {
  const children: Dirent[] = [];
  for await (const child of await opendir(directory, { bufferSize: NAMES_PER_CALL })) {
    listing.expect(children.push(child));
  }
  return children;
}

/** Node puts U+FFFD in place of bytes that are not UTF-8, which would name some other file. */
function checked(name: string, directory: string): string {
  if (!name.includes('\uFFFD')) return name;
  throw new DcacheError('USAGE', `${directory} holds the name ${JSON.stringify(name)}, which is not UTF-8`);
}

function irregular(path: string): DcacheError {
  return new DcacheError('USAGE', `${path} is a FIFO, socket or device, not a regular file`);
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
