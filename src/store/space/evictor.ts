/** Makes room in the cache by dropping the entries that were used longest ago. */

import { inSlices } from '../../async/time-slices.ts';
import type { DiskStore } from '../disk-store.ts';
import { diskBytesOf, type Entry, totalDiskBytes } from '../entries/entry.ts';
import { describeEntries } from '../entry-descriptions.ts';
import type { PinSet } from '../retention/pins.ts';
import type { DirectoryNeed } from '../store.ts';

/** Each handoff of a locked copy takes a round trip to another node. */
const CONCURRENT_HANDOFFS = 16;

export class Evictor {
  constructor(private readonly store: DiskStore) {}

  /** Starts deleting `wantedBytes`. If it cannot free even `leastBytes`, it deletes nothing and returns false. */
  evict(wantedBytes: number, leastBytes: number, usedBeforeMs = Infinity): boolean {
    const partialBytes = this.store.partialDownloads.bytes;
    const { victims, freed } = this.choose(wantedBytes - partialBytes, { usedBeforeMs });
    if (partialBytes + freed < leastBytes) return false;
    this.evictAll([...victims]);
    return true;
  }

  /** Evicts locked copies that other nodes will keep, if that can free `wantedBytes`. Resolves with whether any went. */
  async evictLocked(wantedBytes: number): Promise<boolean> {
    const { store } = this;
    const { giveUpPromises } = store;
    const missingBytes = (ignoresLocks: boolean) =>
      wantedBytes - store.partialDownloads.bytes - this.choose(wantedBytes, { ignoresLocks }).freed;
    if (!giveUpPromises || missingBytes(true) > 0) return false;
    const neededBytes = missingBytes(false);
    const queue = [...store.catalog.leastRecentlyUsedFirst()].filter(({ cid }) => store.locks.has(cid)).values();
    // Handoffs that are under way count as successes, so that no more copies are given up than are needed.
    let expectedBytes = 0;
    const handOffWhileNeeded = async () => {
      while (expectedBytes < neededBytes) {
        const entry = queue.next().value;
        if (!entry) return;
        if (store.isInUse(entry.cid)) continue;
        expectedBytes += diskBytesOf(entry.sizeBytes);
        const victims = (await giveUpPromises(entry.cid)) ? this.victimsFor(entry) : [];
        if (victims.length === 0) expectedBytes -= diskBytesOf(entry.sizeBytes);
        this.evictAll(victims);
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_HANDOFFS }, handOffWhileNeeded));
    return expectedBytes > 0;
  }

  /** Frees what the quota does not count, such as inodes. Resolves, after the deletions, with whether there were any. */
  async evictOldest(count: number): Promise<boolean> {
    const oldest = (usedBeforeMs: number) => this.choose(count, { usedBeforeMs, weight: 1 }).victims;
    if (oldest(this.store.refreshedAtMs).size < count) await this.store.refresh();
    const victims = [...oldest(Infinity)];
    this.evictAll(victims);
    await this.store.trash.emptied();
    return victims.length > 0;
  }

  async purge(matches?: (entry: Entry) => boolean) {
    const { catalog, partialDownloads, trash } = this.store;
    await this.store.refresh();
    const [matching, purged]: [Entry[], Entry[]] = [[], []];
    let freedBytes = 0;
    await inSlices([...catalog.entries.values()], (entry) => {
      if ((matches && !matches(entry)) || !catalog.has(entry)) return;
      matching.push(entry);
      for (const victim of this.victimsFor(entry)) {
        freedBytes += this.evictableBytes(victim);
        this.drop(victim);
        if (!catalog.has(victim)) purged.push(victim);
      }
    });
    const kept = matching.filter((entry) => catalog.has(entry));
    const reply = { purged: describeEntries(purged, this.store), kept: describeEntries(kept, this.store), freedBytes };
    if (!matches) partialDownloads.discardAll();
    await trash.emptied();
    return reply;
  }

  /** A directory's files reserve room one by one, and would find that it cannot fit only after evicting all they could. */
  async requireRoom(label: string, { pack, parts, treeBytes }: DirectoryNeed, pins: PinSet): Promise<void> {
    const { catalog, quota, leases, partialDownloads, giveUpPromises } = this.store;
    for (let isFresh = false; ; isFresh = true) {
      const sizes = new Map([pack, ...parts].map(({ key, sizeBytes }) => [catalog.currentCid(key), sizeBytes]));
      // A new version of a directory may have the bytes of one that is in use, and would then share its files.
      const leasedSizes = new Set(catalog.entriesFor(isFresh ? leases.leased.cids() : []).map((e) => e.sizeBytes));
      let [totalBytes, missingBytes] = [treeBytes, catalog.byKey(pack.key)?.tree ? 0 : treeBytes];
      for (const [cid, sizeBytes] of sizes) {
        totalBytes += diskBytesOf(sizeBytes);
        // A file that is cached is pinned, so that the rest do not evict it.
        if (catalog.entries.has(cid)) pins.add(cid);
        else if (!leasedSizes.has(sizeBytes)) missingBytes += diskBytesOf(sizeBytes);
      }
      if (missingBytes === 0 && !isFresh) return;
      if (totalBytes > quota.limitBytes) throw quota.noRoom(label, totalBytes);
      // Another request may be fetching the same files, so what is arriving counts as room.
      const shortBytes = missingBytes - quota.unstoredBytes() - partialDownloads.bytes;
      if (this.choose(shortBytes, { ignoresLocks: giveUpPromises !== undefined }).freed >= shortBytes) return;
      if (isFresh) throw quota.noRoom(label, totalBytes);
      await this.store.refresh();
    }
  }

  /** Picks the oldest unused entries until they add up to `wanted`. Each counts as its bytes, or as a given `weight`. */
  private choose(wanted: number, { usedBeforeMs = Infinity, ignoresLocks = false, weight = 0 }) {
    const victims = new Set<Entry>();
    let freed = 0;
    for (const entry of this.store.catalog.leastRecentlyUsedFirst()) {
      if (freed >= wanted || entry.usedAtMs >= usedBeforeMs) break;
      for (const victim of this.victimsFor(entry, ignoresLocks)) {
        if (!victims.has(victim)) freed += weight || this.evictableBytes(victim, ignoresLocks);
        victims.add(victim);
      }
    }
    return { victims, freed };
  }

  /** Deleting a file frees nothing while a tree has a hard link to it, so such trees' entries go with it. */
  private victimsFor(entry: Entry, ignoresLocks = false): Entry[] {
    const { store } = this;
    if (store.isInUse(entry.cid) || this.evictableBytes(entry, ignoresLocks) === 0) return [];
    return [...store.catalog.dependentsOf(entry.cid).filter(({ cid }) => !store.isInUse(cid)), entry];
  }

  /** A lock keeps the file but not its tree, which can be unpacked again. */
  private evictableBytes(entry: Entry, ignoresLocks = false): number {
    return !ignoresLocks && this.store.locks.has(entry.cid) ? (entry.tree?.diskBytes ?? 0) : totalDiskBytes(entry);
  }

  private evictAll(victims: readonly Entry[]): void {
    this.store.partialDownloads.discardAll();
    for (const victim of victims) this.drop(victim);
    this.store.evictedCount += victims.length;
  }

  drop(entry: Entry): void {
    if (this.store.locks.has(entry.cid)) this.store.catalog.dropTree(entry);
    else this.store.catalog.drop(entry);
  }
}
