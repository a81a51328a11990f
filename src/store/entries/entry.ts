/** What the store records of each complete file, and how much of the quota that takes. */
import * as v from 'valibot';
import { blockCount, DIGEST_BYTES } from '../../content/block.ts';

const DISK_BLOCK_BYTES = 4096;
const names = v.tupleWithRest([v.string()], v.string());

const treeSchema = v.object({
  format: v.picklist(['archive', 'pack']),
  diskBytes: v.number(),
  /** The first is the tree itself, and the others are symlinks to it. */
  names,
  fingerprint: v.string(),
  entryCount: v.number(),
  /** Entries whose files are hard-linked into the tree. */
  needs: v.array(v.string()),
  /** A tree is never synced, so it is trusted only until the machine restarts. */
  bootId: v.string(),
});

export const entrySchema = v.object({
  cid: v.string(),
  sizeBytes: v.number(),
  /** Set for the sizes at which the first release made up random CIDs. */
  cidIsTrue: v.optional(v.boolean()),
  /** The random CIDs that it had. Each is a key too, and a symlink to the true one among the files and the trees. */
  formerCids: v.optional(v.array(v.string())),
  /** Hard links to the one file, since programs look at the name of a link's target. */
  names,
  /** The URIs are stored without their secrets. */
  uris: v.array(v.string()),
  /** The keys under which peers may ask for it. */
  keys: v.array(v.string()),
  /** The file's inode, size and times when its bytes were last known to be right. */
  stamp: v.string(),
  /** Set until the file has been synced: a power cut may lose its bytes and leave the stamp as it was. */
  unsyncedBootId: v.optional(v.string()),
  usedAtMs: v.number(),
  sha256: v.optional(v.string()),
  tree: v.optional(treeSchema),
});

export type Entry = v.InferOutput<typeof entrySchema>;
export type Tree = v.InferOutput<typeof treeSchema>;

export function totalDiskBytes(entry: Entry): number {
  return diskBytesOf(entry.sizeBytes) + (entry.tree?.diskBytes ?? 0);
}

/** What a file costs: its blocks on disk, its directory, and its manifest. */
export function diskBytesOf(sizeBytes: number): number {
  const roundUp = (bytes: number) => Math.ceil(bytes / DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES;
  const manifestBytes = needsManifest(sizeBytes) ? blockCount(sizeBytes) * DIGEST_BYTES : 0;
  return roundUp(sizeBytes) + DISK_BLOCK_BYTES + roundUp(manifestBytes);
}

/** The CID of a single block is its own manifest. */
export function needsManifest(sizeBytes: number): boolean {
  return blockCount(sizeBytes) > 1;
}
