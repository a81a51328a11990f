/** Compares a user's file or tree with the cached one, byte by byte. */
import { closeSync, lstatSync, openSync, readdirSync, readlinkSync, readSync, type Stats, statSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { isInPythonCache } from '../../api/python-cache.ts';
import { childPath } from './placing.ts';

const PIECE_BYTES = 256 * 1024;

/** A path that cannot be read counts as different. */
export async function hasSameContent(cached: string, path: string, signal?: AbortSignal): Promise<boolean> {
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
