/** Tells when what has a resource's name already is that resource, so that there is nothing to place. */
import {
  type BigIntStats,
  closeSync,
  lstatSync,
  openSync,
  readdirSync,
  readlinkSync,
  readSync,
  statSync,
} from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { isInPythonCache } from '../../api/python-cache.ts';
import type { Resource } from '../../api/resource.ts';
import { fileIdOf } from '../../os/file-id.ts';

const SLASH = Buffer.from('/');
const PIECE_BYTES = 256 * 1024;

/** Whether the path leads to the very file or directory that the resource is read from. */
export function isSourceOf({ uri, kind }: Pick<Resource, 'uri' | 'kind'>, path: string): boolean {
  if (kind === 'archive' || !isLocal(uri)) return false;
  try {
    const idOf = (path: string) => fileIdOf(statSync(path, { bigint: true }));
    return idOf(path) === idOf(fileURLToPath(uri));
  } catch {
    return false;
  }
}

/** A lock may have been made where the same files had another path, so only their content can tell. */
export function mayBeLockedSource({ uri, kind, cid }: Resource): boolean {
  return kind !== 'archive' && isLocal(uri) && cid !== undefined;
}

/** Whether the path has the same names and bytes as the cached file or tree. What cannot be read does not. */
export async function hasSameContent(cached: string, path: string, signal?: AbortSignal): Promise<boolean> {
  try {
    return await isSame(Buffer.from(cached), statSync(cached, { bigint: true }), Buffer.from(path), signal);
  } catch {
    signal?.throwIfAborted();
    return false;
  }
}

function isLocal(uri: string): boolean {
  return /^file:/i.test(uri);
}

/** Paths are bytes, since names need not be UTF-8. */
async function isSame(cached: Buffer, stats: BigIntStats, path: Buffer, signal?: AbortSignal): Promise<boolean> {
  if (stats.isSymbolicLink()) return readlinkSync(cached, 'buffer').equals(readlinkSync(path, 'buffer'));
  // This follows a link, as the cache does for one that leaves its directory.
  const other = statSync(path, { bigint: true });
  if (!stats.isDirectory()) return other.isFile() && other.size === stats.size && hasSameBytes(cached, path, signal);

  const namesIn = (directory: Buffer) => readdirSync(directory, 'buffer').filter((name) => !isInPythonCache(`${name}`));
  const names = namesIn(cached);
  if (names.length !== namesIn(path).length) return false;
  for (const name of names) {
    const child = Buffer.concat([cached, SLASH, name]);
    if (!(await isSame(child, lstatSync(child, { bigint: true }), Buffer.concat([path, SLASH, name]), signal)))
      return false;
  }
  return true;
}

async function hasSameBytes(first: Buffer, second: Buffer, signal?: AbortSignal): Promise<boolean> {
  const files: number[] = [];
  try {
    for (const path of [first, second]) files.push(openSync(path, 'r'));
    for (;;) {
      await setImmediate(); // Lets a time limit or a signal be heard.
      signal?.throwIfAborted();
      const [mine, theirs] = files.map(nextPiece) as [Buffer, Buffer];
      if (!mine.equals(theirs)) return false;
      if (mine.length === 0) return true;
    }
  } finally {
    for (const file of files) closeSync(file);
  }
}

/** It is short only at the end of the file. */
function nextPiece(file: number): Buffer {
  const piece = Buffer.allocUnsafe(PIECE_BYTES);
  let length = 0;
  for (let count = -1; count !== 0; length += count) count = readSync(file, piece, length, PIECE_BYTES - length, null);
  return piece.subarray(0, length);
}
