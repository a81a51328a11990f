/**
 * A tree's fingerprint is a sum over its members, so threads add to it in any order as they write, and no final walk
 * is needed. It detects only accidents, since whoever can write to a read-only tree can also put its times back.
 */

import type { Stats } from 'node:fs';
import { crc32 } from 'node:zlib';
import { isInPythonCache } from '../../api/python-cache.ts';

export interface TreeChecksum {
  entryCount: number;
  /** The sum is exact for 2^21 members, which is above the entry limit. */
  sum: number;
}

export function emptyChecksum(): TreeChecksum {
  return { entryCount: 0, sum: 0 };
}

/** Leaves out link counts and ctimes, which change whenever another tree links the same stored file. */
export function fileCrc(path: string, { mode, size, mtimeMs }: Pick<Stats, 'mode' | 'size' | 'mtimeMs'>): number {
  return crc32(`${path}\0file ${mode} ${size} ${mtimeMs}`);
}

export function directoryCrc(path: string, mode: number): number {
  return crc32(`${path}\0directory ${mode & 0o7777}`);
}

export function symlinkCrc(path: string, target: string): number {
  return crc32(`${path}\0symlink ${target}`);
}

/** Adds a member's CRC, or takes it away if `times` is -1. Python's caches stay out of the sum. */
export function count(checksum: TreeChecksum, path: string, crc: number, times: 1 | -1 = 1): void {
  checksum.entryCount += times;
  if (!isInPythonCache(path)) checksum.sum += times * crc;
}

export function combine(checksums: readonly TreeChecksum[]): TreeChecksum {
  return checksums.reduce((a, b) => ({ entryCount: a.entryCount + b.entryCount, sum: a.sum + b.sum }), emptyChecksum());
}

export function fingerprintOf({ sum }: TreeChecksum): string {
  return sum.toString(16);
}
