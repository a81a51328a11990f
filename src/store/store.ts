/**
 * A node's cache, as the rest of the program sees it. The quota, eviction, deletion and syncing happen behind this
 * interface. `disk-store.ts` implements it.
 */
import type { Listing, PurgeReply } from '../api/socket-api.ts';
import type { CacheLayout } from './cache-layout.ts';
import type { Staging } from './downloads/staging.ts';
import type { Catalog } from './entries/catalog.ts';
import type { Entry } from './entries/entry.ts';
import type { StoredFiles } from './entries/stored-files.ts';
import type { StoredTrees } from './entries/stored-trees.ts';
import type { Undeleted } from './io/erase.ts';
import type { Leases } from './retention/leases.ts';
import type { Locks } from './retention/locks.ts';
import type { PinSet } from './retention/pins.ts';

type Lookups = 'entries' | 'has' | 'byKey' | 'currentCid' | 'knows' | 'dependentsOf' | 'on';

export interface Store {
  readonly layout: CacheLayout;
  /** Callers may look entries up and give them keys and URIs. Only the store adds and drops them. */
  readonly catalog: Pick<Catalog, Lookups | 'addKey' | 'removeKey' | 'addUri'>;
  readonly files: Omit<StoredFiles, 'beginRelinking'>;
  readonly trees: Omit<StoredTrees, 'replaced'>;
  readonly leases: Leases;
  readonly locks: Locks;
  /** Set if there is a cluster. Resolves with whether another node has taken over this node's promises on the file. */
  giveUpPromises: ((cid: string) => Promise<boolean>) | undefined;
  /** Whether somebody has deleted the cache, with its lock, while this agent ran. */
  readonly isGone: boolean;
  /** Counts the entries that were dropped to make room. */
  readonly evictedCount: number;
  /** While this is set, what a failed transfer has received stays on disk, for the next run to resume. */
  keepsPartialFiles: boolean;

  /** Opens an empty set of pins, which keep their entries from eviction until the set is released. */
  pin(owner?: 'task' | 'peer'): PinSet;
  /** Hashes the partial file that an earlier run left under the key, if there is one, so that `stage` resumes it. */
  verifyPartial(key: string): Promise<void> | undefined;
  /** Makes a place for a new file, which `label` names in errors. A file with a key can be resumed. */
  stage(name: string, label: string, expectedBytes?: number, key?: string): Staging;
  /** Throws NO_ROOM, having evicted nothing, if a directory cannot fit. Pins those of its files that are cached. */
  requireRoom(label: string, need: DirectoryNeed, pins: PinSet): Promise<void>;
  /** Drops an entry that could not be unpacked, once no request has it pinned, unless it is in use by then. */
  dropIfUnused(entry: Entry): void;
  /** Resolves once the file and its locks would survive a power cut. */
  sync(cid: string): Promise<void>;
  /** Resolves with those of the entries that a pin, a lease or a lock keeps now. */
  inUse(entries: readonly Entry[]): Promise<Entry[]>;
  list(): Promise<Listing>;
  /** Deletes the matching entries that are not in use. With no `matches`, it deletes partial files too. */
  purge(matches?: (entry: Entry) => boolean): Promise<Omit<PurgeReply, 'unmatched'>>;
  totals(): { usedBytes: number; quotaBytes: number; entryCount: number };
  /** Reports the disk's free inodes, and by path whatever the store has failed to delete. */
  health(): { freeInodes: number; undeleted: ReadonlyMap<string, Undeleted> };
  close(): Promise<void>;
}

/** What a directory takes in the cache. Each file has the key under which it would be cached. */
export interface DirectoryNeed {
  readonly pack: { readonly key: string; readonly sizeBytes: number };
  /** The large files. */
  readonly parts: readonly DirectoryNeed['pack'][];
  /** Zero if it is not to be unpacked. */
  readonly treeBytes: number;
}
