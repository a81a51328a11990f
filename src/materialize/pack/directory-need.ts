/** Works out from a directory's listing what it will take in the cache, before any of it is fetched. */

import type { Content } from '../../content/manifest.ts';
import { WRAPPER_BYTES } from '../../store/entries/stored-trees.ts';
import type { DirectoryNeed } from '../../store/store.ts';
import { listingsOf, type PackEntry, packHead, readMembers, type StoredEntry } from './pack.ts';
import { treeBytesOf } from './pack-tree.ts';

/** The large files have no CIDs yet, but every CID has this length. */
const ANY_CID = 'b'.repeat(59);

/** Takes a directory as its origin lists it. `largeKeys` maps each large file's path to its key. */
export function needOfListing(
  packKey: string,
  listing: readonly PackEntry[],
  largeKeys: ReadonlyMap<string, string>,
): DirectoryNeed {
  const parts: { key: string; sizeBytes: number }[] = [];
  let smallBytes = 0;
  const entries = listing.map((entry): PackEntry => {
    if (entry.type !== 'file') return entry;
    const key = largeKeys.get(entry.path);
    if (key === undefined) smallBytes += entry.sizeBytes;
    else parts.push({ key, sizeBytes: entry.sizeBytes });
    return key === undefined ? entry : { ...entry, type: 'stored', cid: ANY_CID };
  });
  const pack = { key: packKey, sizeBytes: packHead(entries).length + smallBytes };
  return { pack, parts, treeBytes: WRAPPER_BYTES + treeBytesOf(...listingsOf(entries)) };
}

/** Takes a directory whose pack is open as `fd`, and whose large files are `stored`. */
export async function needOfPack(pack: Content, fd: number, stored: readonly StoredEntry[]): Promise<DirectoryNeed> {
  return {
    pack: { key: pack.cid, sizeBytes: pack.sizeBytes },
    parts: stored.map(({ cid, sizeBytes }) => ({ key: cid, sizeBytes })),
    treeBytes: WRAPPER_BYTES + treeBytesOf(stored, await readMembers(fd)),
  };
}
