/** The file system under the cache. Other programs fill it too, and it can run out of inodes, which no quota counts. */
import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DcacheError } from '../../api/errors.ts';
import { SingleFlight } from '../../async/singleflight.ts';
import { formatSize } from '../../config/units.ts';
import type { CacheLayout } from '../cache-layout.ts';
import type { DiskStore } from '../disk-store.ts';

/** This much is left for the journals and for directories that grow. */
const RESERVE_BYTES = 256 * 1024;
/** This many are left for tasks' directories and links, which are often on the same disk. */
export const RESERVE_INODES = 32;
/** An agent that starts makes its lock, its sockets and a few small files. */
export const INODES_TO_START = 4;
/** Empty files that an agent deletes if it must start on a disk with no inodes left. */
const SPARE_FILES = 2 * INODES_TO_START;

export class Disk {
  private readonly evictions = new SingleFlight<'all', boolean>();

  constructor(private readonly store: DiskStore) {}

  freeBytes(): number {
    const { bavail, bsize, blocks } = statfsSync(this.store.layout.cacheDir);
    // Some file systems have no size at all.
    return blocks > 0 ? bavail * bsize - RESERVE_BYTES : Infinity;
  }

  freeInodes(): number {
    return freeInodesOf(this.store.layout);
  }

  /** Runs `write` again for as long as it finds the disk full and there are unused entries to evict. */
  async withRoom<T>(label: string, write: () => T | Promise<T>): Promise<T> {
    for (let count = 1, isLastTry = false; ; count *= 2) {
      try {
        return await write();
      } catch (error) {
        if (!isDiskFull(error)) throw error;
        if (isLastTry) throw this.noRoom(label);
        // Even with nothing to evict, another request may have made room since the write failed.
        isLastTry = !(await this.evict(count));
      }
    }
  }

  async keepInodesFree(wanted = RESERVE_INODES): Promise<void> {
    // Each entry takes at least two inodes.
    while (this.freeInodes() < wanted && (await this.evict(Math.ceil((wanted - this.freeInodes()) / 2))));
  }

  keepSpareFiles(): void {
    if (this.freeInodes() < SPARE_FILES + 2 * INODES_TO_START) return;
    try {
      for (const path of spareFilesOf(this.store.layout)) writeFileSync(path, '', { flag: 'a', mode: 0o600 });
    } catch (error) {
      if (!isDiskFull(error)) throw error;
    }
  }

  private evict(count: number): Promise<boolean> {
    return this.evictions.join('all', () => this.store.evictor.evictOldest(count));
  }

  private noRoom(label: string): DcacheError {
    const [bytes, inodes] = [formatSize(Math.max(0, this.freeBytes())), this.freeInodes()];
    const free = inodes === Infinity ? bytes : `${bytes} and ${inodes} inodes`;
    const problem = `${label} does not fit on the cache's disk, which has ${free} free, and nothing is left to evict`;
    return new DcacheError('NO_ROOM', `${problem}. Free some of the disk, or move --cache-dir.`);
  }
}

/** Whether the error, or one that caused it, says that the disk has no blocks or inodes left. */
export function isDiskFull(error: unknown): boolean {
  if (typeof error !== 'object' || error === null) return false;
  const { code, cause } = error as NodeJS.ErrnoException;
  return code === 'ENOSPC' || code === 'EDQUOT' || isDiskFull(cause);
}

/** This is safe without the cache's lock, which itself needs an inode. */
export function freeInodesToStart(layout: CacheLayout): void {
  if (freeInodesOf(layout) < INODES_TO_START) for (const path of spareFilesOf(layout)) rmSync(path, { force: true });
}

function freeInodesOf({ cacheDir }: CacheLayout): number {
  const { files, ffree } = statfsSync(cacheDir);
  // Some file systems make inodes as they need them.
  return files > 0 ? ffree : Infinity;
}

function spareFilesOf({ root }: CacheLayout): string[] {
  return Array.from({ length: SPARE_FILES }, (_, index) => join(root, `spare-${index}`));
}
