/** Handles a name that already holds its resource: a local file under its own name, or another run's copy. */
import { closeSync, lstatSync, openSync, readdirSync, readlinkSync, readSync, type Stats, statSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { DcacheError } from '../../api/errors.ts';
import { isInPythonCache } from '../../api/python-cache.ts';
import type { Resource } from '../../api/resource.ts';
import { fileIdAt } from '../../os/file-id.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { MARKERS_DIRECTORY } from './marker-files.ts';
import { listedBy } from './marker-rules.ts';
import { childPath, isForeign, type Placed, type Placement, targetOf } from './placing.ts';

const PIECE_BYTES = 256 * 1024;

/** Fails before anything is downloaded if the name is plainly taken. A run may find another run's copy there. */
export function requireUsableName(dir: string, resource: Resource, copy: boolean | undefined, isRun: boolean): void {
  if (resource.name.split('/')[0] === MARKERS_DIRECTORY)
    throw new DcacheError('USAGE', `the name ${MARKERS_DIRECTORY} is reserved`);
  const link = join(dir, resource.name);
  if (copy) refuseOwnSource(resource, link);
  const mayBeInPlace = copy ? isRun : isSourceOf(resource, link) || mayBeLockedSource(resource);
  if (!mayBeInPlace) targetOf(link);
}

/** Leaves out the local files that already have their link's name. */
export function withoutSources(placement: Placement): Promise<Placement> {
  return without(placement, async (resource) => {
    const { name, path, link } = resource;
    const requested = placement.requested?.get(name);
    const isSource = isSourceOf(resource, link);
    if (!requested?.cid && !requested?.sha256) return isSource;
    if (!isSource && !mayBeLockedSource(requested)) return false;
    if (await hasSameContent(path, link, placement.signal)) return true;
    if (!isSource) return false;
    const remedy = 'Use another --dir to get the bytes that were asked for.';
    throw new DcacheError('NAME_TAKEN', `${link} differs from its lock or digest, and was left alone. ${remedy}`);
  });
}

/** Leaves out the copies that exist. A concurrent run may be writing to its copy, so that one may differ in its bytes. */
export function withoutCopied(placement: Placement): Promise<Placement> {
  return without(placement, async (resource) => {
    // The jars of `DIR/*` were not known before the download.
    refuseOwnSource(resource, resource.link);
    const concurrent = placement.directory.markers
      .read('run')
      .filter(({ links, isLive, renewedAtMs }) => links && (isLive || renewedAtMs >= performance.timeOrigin));
    return listedBy(concurrent)(resource) || hasSameContent(resource.path, resource.link, placement.signal);
  });
}

async function without(placement: Placement, isInPlace: (resource: Placed) => Promise<boolean>): Promise<Placement> {
  const resources: Placed[] = [];
  for (const resource of placement.resources)
    if (!(isForeign(resource.link, placement.cacheDir) && (await isInPlace(resource)))) resources.push(resource);
  return { ...placement, resources };
}

function refuseOwnSource(resource: Resource, link: string): void {
  if (!isSourceOf(resource, link)) return;
  const remedy = 'Use another --dir or #NAME.';
  throw new DcacheError('NAME_TAKEN', `${link} is the original, so no copy can have its name. ${remedy}`);
}

/** Whether the path leads to the very file or directory that the resource is read from. */
function isSourceOf(resource: Resource, path: string): boolean {
  return isLocalFile(resource) && ignoreErrors(() => fileIdAt(path) === fileIdAt(fileURLToPath(resource.uri))) === true;
}

/** A lock may have been made where the same files had another path, so only their content can tell. */
function mayBeLockedSource(resource: Resource): boolean {
  return isLocalFile(resource) && resource.cid !== undefined;
}

function isLocalFile({ uri, kind }: Resource): boolean {
  return kind !== 'archive' && /^file:/i.test(uri);
}

/** Compares a file or tree byte by byte. A path that cannot be read counts as different. */
async function hasSameContent(cached: string, path: string, signal?: AbortSignal): Promise<boolean> {
  try {
    return await isSame(Buffer.from(cached), statSync(cached), Buffer.from(path), signal);
  } catch {
    signal?.throwIfAborted();
    return false;
  }
}

/** Paths are bytes, since names need not be UTF-8. */
async function isSame(cached: Buffer, stats: Stats, path: Buffer, signal?: AbortSignal): Promise<boolean> {
  if (stats.isSymbolicLink()) return readlinkSync(cached, 'buffer').equals(readlinkSync(path, 'buffer'));
  // This follows a link, as the cache does for a link that points out of its directory.
  const other = statSync(path);
  if (!stats.isDirectory()) return other.isFile() && other.size === stats.size && hasSameBytes(cached, path, signal);

  const namesIn = (directory: Buffer) => readdirSync(directory, 'buffer').filter((name) => !isInPythonCache(`${name}`));
  const names = namesIn(cached);
  if (names.length !== namesIn(path).length) return false;
  for (const name of names) {
    const child = childPath(cached, name);
    if (!(await isSame(child, lstatSync(child), childPath(path, name), signal))) return false;
  }
  return true;
}

async function hasSameBytes(first: Buffer, second: Buffer, signal?: AbortSignal): Promise<boolean> {
  const files: number[] = [];
  try {
    for (const path of [first, second]) files.push(openSync(path, 'r'));
    for (;;) {
      await setImmediate(); // Lets a timeout or a signal be handled.
      signal?.throwIfAborted();
      const [mine, theirs] = files.map(nextPiece) as [Buffer, Buffer];
      if (!mine.equals(theirs)) return false;
      if (mine.length === 0) return true;
    }
  } finally {
    for (const file of files) closeSync(file);
  }
}

/** A piece is short only at the end of the file. */
function nextPiece(file: number): Buffer {
  const piece = Buffer.allocUnsafe(PIECE_BYTES);
  let length = 0;
  for (let count = -1; count !== 0; length += count) count = readSync(file, piece, length, PIECE_BYTES - length, null);
  return piece.subarray(0, length);
}
