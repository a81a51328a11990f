/**
 * A tree's fingerprint: a sum over its members, so threads can add to it in any order while they write, and no walk is
 * left to do at the end. It notices accidents. Whoever can write to a read-only tree can also put its times back.
 */

import type { Stats } from 'node:fs';
import { crc32 } from 'node:zlib';

export interface Tally {
  entryCount: number;
  /** Exact up to 2^21 members, which is above the entry limit. */
  sum: number;
}

export function emptyTally(): Tally {
  return { entryCount: 0, sum: 0 };
}

/** Leaves out link counts and ctimes, which change whenever another tree links the same stored file. */
export function fileMark(path: string, { mode, size, mtimeMs }: Pick<Stats, 'mode' | 'size' | 'mtimeMs'>): number {
  return crc32(`${path}\0file ${mode} ${size} ${mtimeMs}`);
}

export function directoryMark(path: string, mode: number): number {
  return crc32(`${path}\0directory ${mode & 0o7777}`);
}

export function symlinkMark(path: string, target: string): number {
  return crc32(`${path}\0symlink ${target}`);
}

/** Python writes its caches even into a read-only tree if it runs as root, and checks them against the sources itself. */
export function count(tally: Tally, path: string, mark: number, times: 1 | -1 = 1): void {
  tally.entryCount += times;
  if (!/(^|\/)__pycache__(\/|$)/.test(path)) tally.sum += times * mark;
}

export function combine(tallies: readonly Tally[]): Tally {
  return tallies.reduce((a, b) => ({ entryCount: a.entryCount + b.entryCount, sum: a.sum + b.sum }), emptyTally());
}

export function fingerprintOf({ sum }: Tally): string {
  return sum.toString(16);
}
