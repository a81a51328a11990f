/** Works out from a tree's members, with no I/O, which directories it has and how much disk it needs. */

import { badArchive, checkEntryCount, MAX_TOTAL_NAME_BYTES } from '../bad-archive.ts';
import { directoryOf, ROOT } from './member-names.ts';

const DISK_BLOCK_BYTES = 4096;
/** A directory spends this much on each member, besides the name. */
const LISTING_RECORD_BYTES = 12;
/** A directory that outgrows one block becomes a B-tree, whose blocks may be half empty. */
const LISTING_SLACK = 2;
/** A shorter target is kept in the inode. */
const INLINE_TARGET_BYTES = 60;

export interface Directory {
  mtimeSeconds: number | undefined;
  listingBytes: number;
}

/** An extent is a part of a file that holds data. Between extents lie holes. */
export interface Extent {
  readonly offset: number;
  readonly sizeBytes: number;
}

export function fileDiskBytes(sizeBytes: number): number {
  return Math.ceil(sizeBytes / DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES;
}

export function extentsDiskBytes(extents: readonly Extent[]): number {
  return extents.reduce((sum, { offset, sizeBytes }) => {
    return sizeBytes === 0 ? sum : sum + fileDiskBytes((offset % DISK_BLOCK_BYTES) + sizeBytes);
  }, 0);
}

export function symlinkDiskBytes(targetBytes: number): number {
  return targetBytes < INLINE_TARGET_BYTES ? 0 : DISK_BLOCK_BYTES;
}

function listingDiskBytes(listingBytes: number): number {
  return listingBytes < DISK_BLOCK_BYTES
    ? DISK_BLOCK_BYTES
    : fileDiskBytes(listingBytes * LISTING_SLACK) + DISK_BLOCK_BYTES;
}

export class TreeLayout {
  /** The keys are paths, and a parent comes before its children. */
  readonly directories = new Map<string, Directory>([[ROOT, { mtimeSeconds: undefined, listingBytes: 0 }]]);
  /** This only grows, since a member that is replaced stays counted. */
  diskBytes = DISK_BLOCK_BYTES;
  #entryCount = 0;
  #nameBytes = 0;

  /** Returns the directories that this adds, parents first. */
  addDirectory(path: string, mtimeSeconds?: number): string[] {
    const known = this.directories.get(path);
    if (known !== undefined) {
      known.mtimeSeconds = mtimeSeconds ?? known.mtimeSeconds;
      return [];
    }
    const added = this.addEntry(path, DISK_BLOCK_BYTES);
    this.directories.set(path, { mtimeSeconds, listingBytes: 0 });
    added.push(path);
    return added;
  }

  /** Counts a file or link. Returns the directories that this adds, parents first. */
  addEntry(path: string, diskBytes: number): string[] {
    if (path === ROOT) throw badArchive('a member that is no directory has no name');
    checkEntryCount(++this.#entryCount);
    this.#nameBytes += path.length;
    if (this.#nameBytes > MAX_TOTAL_NAME_BYTES) {
      throw badArchive(`its names come to more than the limit of ${MAX_TOTAL_NAME_BYTES} bytes`);
    }
    const parentPath = directoryOf(path);
    const added = this.addDirectory(parentPath);
    const parent = this.directories.get(parentPath) as Directory;
    const listedBefore = listingDiskBytes(parent.listingBytes);
    parent.listingBytes += LISTING_RECORD_BYTES + path.length - parentPath.length;
    this.diskBytes += diskBytes + listingDiskBytes(parent.listingBytes) - listedBefore;
    return added;
  }
}
