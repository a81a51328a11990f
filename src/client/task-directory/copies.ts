/** Places independent, writable copies instead of links. Each is written under a temporary name, and appears whole. */

import {
  chmodSync,
  constants,
  copyFileSync,
  createReadStream,
  createWriteStream,
  existsSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  symlinkSync,
  unlinkSync,
  utimes,
} from 'node:fs';
import { dirname, relative } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setImmediate } from 'node:timers/promises';
import { classify } from '../../api/errors.ts';
import { sleep } from '../../async/waiting.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { checkConflicts, guardFor } from './conflicts.ts';
import { withoutCopied } from './in-place.ts';
import { type Marker, RENEW_MS } from './marker-files.ts';
import {
  childPath,
  ownTargetOf,
  type Placed,
  type Placement,
  placeAll,
  removeCopy,
  tempPathBeside,
} from './placing.ts';

/** A run that waits to copy tries again after a random time of up to this, so that runs do not keep colliding. */
const MAX_BACKOFF_MS = 100;
/** Nothing can interrupt the kernel's own copy, so a larger file is streamed. */
const MAX_UNINTERRUPTED_BYTES = 16 * 1024 * 1024;
const PIECE_BYTES = 1024 * 1024;

type TempPaths = ReadonlyMap<Placed, string>;

export async function copyForFetch(placement: Placement): Promise<void> {
  await checkConflicts(placement);
  await withTempPaths(placement, (temps) => makeCopies(placement, temps));
}

/** Runs that want the same copy take turns, so that one makes it for all. Returns the path of the run's marker. */
export async function copyForRun(all: Placement, owner: ProcessId): Promise<string> {
  const { markers } = all.directory;
  const paths = new Set(all.resources.map(({ path }) => path));
  const overlaps = ({ links }: Marker) => links?.some(({ path }) => paths.has(path)) ?? true;
  const copiers = () => markers.read('copying').filter((marker) => marker.isLive && overlaps(marker));
  const copyIfAlone = async (temps: TempPaths, ownMarker: string) => {
    if (copiers().some(({ file }) => file !== ownMarker)) return undefined;
    const placement = await withoutCopied(all);
    await checkConflicts(placement);
    await makeCopies(placement, temps);
    return markers.write('run', all.resources, { owner });
  };
  for (;;) {
    const others = copiers();
    const marker = others.length === 0 && (await withTempPaths(all, copyIfAlone));
    if (marker) return marker;
    await markers.expireIfSilent(others, all.signal);
    await sleep(MAX_BACKOFF_MS * Math.random(), all.signal);
  }
}

/** Lists a temporary path for each resource in a `copying` marker while `work` runs, and then removes what is left. */
async function withTempPaths<T>(
  { directory, resources }: Placement,
  work: (temps: TempPaths, marker: string) => Promise<T>,
): Promise<T> {
  const temps = new Map(resources.map((resource) => [resource, tempPathFor(resource.link)]));
  const listed = [...temps].map(([{ path }, temp]) => ({ name: relative(directory.path, temp), path }));
  const marker = directory.markers.write('copying', listed);
  const renewal = setInterval(() => utimes(marker, new Date(), new Date(), () => {}), RENEW_MS).unref();
  try {
    return await work(temps, marker);
  } finally {
    clearInterval(renewal);
    temps.forEach(removeCopy);
    directory.markers.remove([marker]);
  }
}

/** Uses the nearest directory that exists, which is on the same file system as the final name. */
function tempPathFor(link: string): string {
  return existsSync(dirname(link)) ? tempPathBeside(link) : tempPathFor(dirname(link));
}

async function makeCopies(placement: Placement, temps: TempPaths): Promise<void> {
  const { resources, cacheDir, signal } = placement;
  for (const resource of resources) await copyTree(resource, temps.get(resource) as string, signal);
  placeAll(resources, (resource, undo) => {
    const { link } = resource;
    const old = ownTargetOf(link, cacheDir);
    if (old !== undefined) {
      guardFor(placement)(resource, () => unlinkSync(link));
      undo.push(() => symlinkSync(old, link));
    }
    renameSync(temps.get(resource) as string, link);
    undo.push(() => removeCopy(link));
  });
}

async function copyTree({ path, link }: Placed, to: string, signal?: AbortSignal): Promise<void> {
  try {
    await copy(realpathSync.native(path, 'buffer'), Buffer.from(to), 0o777 & ~process.umask(), signal);
  } catch (error) {
    signal?.throwIfAborted();
    throw classify(error, `cannot make ${link}`);
  }
}

/** Paths are bytes, since an archive's names need not be UTF-8. `fs.cp` would keep the modes read-only. */
async function copy(from: Buffer, to: Buffer, mode: number, signal: AbortSignal | undefined): Promise<void> {
  await setImmediate(); // Lets a timeout or a signal be handled.
  signal?.throwIfAborted();
  const stats = lstatSync(from);
  if (stats.isSymbolicLink()) {
    symlinkSync(readlinkSync(from, 'buffer'), to);
  } else if (stats.isDirectory()) {
    mkdirSync(to);
    for (const name of readdirSync(from, 'buffer'))
      await copy(childPath(from, name), childPath(to, name), mode, signal);
  } else {
    if (stats.size <= MAX_UNINTERRUPTED_BYTES) copyFileSync(from, to, constants.COPYFILE_FICLONE);
    else await cloneOrStream(from, to, signal);
    chmodSync(to, mode);
  }
  lutimesSync(to, stats.atime, stats.mtime);
}

async function cloneOrStream(from: Buffer, to: Buffer, signal: AbortSignal | undefined): Promise<void> {
  try {
    copyFileSync(from, to, constants.COPYFILE_FICLONE_FORCE);
  } catch {
    // The file is opened at once, so that it cannot appear after an abort has cleaned up.
    const writing = createWriteStream(to, { fd: openSync(to, 'w', 0o600), highWaterMark: PIECE_BYTES });
    await pipeline(createReadStream(from, { highWaterMark: PIECE_BYTES }), writing, { signal });
  }
}
