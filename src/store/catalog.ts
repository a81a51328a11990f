/**
 * Which entries exist. Each change here is one synchronous step over the journal, the indexes, the quota and the
 * directory tree, so no request ever sees half of one.
 */
import { EventEmitter } from 'node:events';
import { existsSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import type { Content } from '../content/manifest.ts';
import { inSlices } from '../model/in-turns.ts';
import { type Entry, entrySchema, totalDiskBytes } from './entry.ts';
import { Journal } from './journal.ts';
import { AREAS, type Layout } from './layout.ts';
import type { Quota } from './quota.ts';
import { diskBytesOf, needsManifest } from './staging.ts';
import type { Trash } from './trash.ts';

/** Thousands of URIs can share one content, such as the empty file's. The latest are remembered. */
const MAX_ALIASES = 256;

export class Catalog extends EventEmitter<{
  keyAdded: [key: string, content: Content];
  keyRemoved: [key: string, damaged?: boolean];
}> {
  private readonly journal: Journal<Entry>;
  private readonly cidsByKey = new Map<string, string>();
  /** Only for its order. It drops nothing by itself. */
  private readonly recency = new LRUCache<string, Entry>({
    maxSize: Number.MAX_SAFE_INTEGER,
    sizeCalculation: () => 1,
  });
  /** By a file's CID, the entries whose trees have a hard link to it. */
  private readonly dependents = new Map<string, Set<Entry>>();
  private readonly unrecordedUses = new Set<Entry>();
  /** Entries whose files were damaged. Tasks may still have links to their names, and be running in their trees. */
  private readonly remains = new Map<string, Entry>();
  private readonly retiredTrees = new Set<{ cid: string; path: string; diskBytes: number }>();

  constructor(
    private readonly layout: Layout,
    private readonly quota: Quota,
    private readonly trash: Trash,
  ) {
    super();
    this.journal = new Journal(layout.journal('entries'), entrySchema);
  }

  get entries(): ReadonlyMap<string, Entry> {
    return this.journal.all;
  }

  /** Makes the journal and the disk agree, whichever step the last agent died at. */
  async recover(scratchToKeep: ReadonlySet<string>): Promise<void> {
    for (const area of AREAS) {
      const present = new Set(readdirSync(this.layout.area(area)));
      if (area === 'files') for (const cid of this.entries.keys()) if (!present.has(cid)) this.journal.delete(cid);
      for (const cid of present) {
        const entry = this.entries.get(cid);
        if (!entry || (area === 'trees' && !entry.tree)) renameSync(this.layout.path(area, cid), this.layout.scratch());
      }
    }
    const scratch = this.layout.area('scratch');
    const rubbish = readdirSync(scratch).map((name) => join(scratch, name));
    for (const path of rubbish) if (!scratchToKeep.has(path)) await this.trash.remove(path);
    for (const entry of [...this.entries.values()].sort((a, b) => a.usedAtMs - b.usedAtMs)) {
      this.quota.charge(totalDiskBytes(entry));
      for (const key of entry.keys) this.cidsByKey.set(key, entry.cid);
      this.recency.set(entry.cid, entry);
      this.indexNeeds(entry);
    }
  }

  /** A CID is its own key. */
  byKey(key: string): Entry | undefined {
    return this.entries.get(this.cidsByKey.get(key) ?? key);
  }

  /** Whether there is an entry, or what a damaged one has left. */
  knows(cid: string): boolean {
    return this.entries.has(cid) || this.remains.has(cid);
  }

  leastRecentlyUsedFirst(): Iterable<Entry> {
    return this.recency.rvalues() as Iterable<Entry>;
  }

  dependentsOf(cid: string): Entry[] {
    return [...(this.dependents.get(cid) ?? [])];
  }

  /** The caller has put the file in place, and has charged its room. Returns the names of a damaged forerunner. */
  add(entry: Entry): readonly string[] {
    const remains = this.remains.get(entry.cid);
    entry.tree = remains?.tree;
    this.journal.set(entry.cid, entry);
    this.remains.delete(entry.cid);
    this.recency.set(entry.cid, entry);
    this.indexNeeds(entry);
    this.emit('keyAdded', entry.cid, contentOf(entry));
    return remains?.names ?? [];
  }

  /** An entry keeps its identity, so whoever holds one sees the change. */
  update(entry: Entry, changes: Partial<Entry>): void {
    if (this.entries.get(entry.cid) !== entry) return;
    const { tree } = entry;
    this.journal.update(entry.cid, changes);
    if (entry.tree === tree) return;
    this.unindexNeeds(entry, tree);
    this.indexNeeds(entry);
  }

  /** Costs no write until `recordUses`. */
  touch(entry: Entry): void {
    entry.usedAtMs = timeOfUseMs();
    this.recency.get(entry.cid);
    this.unrecordedUses.add(entry);
  }

  addKey(entry: Entry, key: string): void {
    if (this.byKey(key) === entry) return;
    const keys = [...entry.keys, key];
    for (const old of keys.splice(0, keys.length - MAX_ALIASES)) this.unindex(entry, old);
    this.update(entry, { keys });
    this.cidsByKey.set(key, entry.cid);
    this.emit('keyAdded', key, contentOf(entry));
  }

  addUri(entry: Entry, uri: string): void {
    if (!entry.uris.includes(uri)) this.update(entry, { uris: [...entry.uris, uri].slice(-MAX_ALIASES) });
  }

  /** Takes the entry out of sight at once. Its room comes back when the deletion ends. */
  drop(entry: Entry): void {
    if (this.dropFile(entry)) this.discardTree(entry);
  }

  /** Peers must not count on a copy that is known to be damaged. */
  withdraw(entry: Entry): void {
    if (this.entries.get(entry.cid) !== entry) return;
    for (const key of [entry.cid, ...entry.keys]) this.emit('keyRemoved', key, true);
  }

  /** Leaves its tree standing until the file is back, or `clearRemains` finds it unused. */
  dropDamaged(entry: Entry): void {
    if (!this.dropFile(entry)) return;
    this.remains.set(entry.cid, entry);
    for (const other of this.dependentsOf(entry.cid)) {
      if (other.tree) this.update(other, { tree: { ...other.tree, fingerprint: '' } });
    }
  }

  clearRemains(isInUse: (cid: string) => boolean): void {
    for (const [cid, entry] of this.remains) {
      if (isInUse(cid)) continue;
      this.remains.delete(cid);
      this.discardTree(entry);
    }
    for (const retired of this.retiredTrees) {
      if (!isInUse(retired.cid) && this.retiredTrees.delete(retired)) this.discard([retired.path], retired.diskBytes);
    }
  }

  dropTree(entry: Entry): void {
    const { cid, tree } = entry;
    if (!tree || this.entries.get(cid) !== entry) return;
    this.update(entry, { tree: undefined });
    this.discardTree({ cid, tree });
  }

  /** Makes way for a new tree. A task may be working inside the old one, so that stays until `clearRemains`. */
  retireTree(entry: Entry): void {
    const { cid, tree } = entry;
    if (!tree) return;
    this.update(entry, { tree: undefined });
    const path = this.layout.scratch();
    if (existsSync(this.layout.path('trees', cid))) renameSync(this.layout.path('trees', cid), path);
    this.retiredTrees.add({ cid, path, diskBytes: tree.diskBytes });
  }

  /** For what has no record, such as a tree that was not finished. */
  discard(paths: readonly string[], chargedBytes: number): void {
    this.trash.discard(paths, chargedBytes);
  }

  recordUses(): Promise<void> {
    return inSlices([...this.unrecordedUses], (entry) => {
      this.update(entry, {});
      this.unrecordedUses.delete(entry);
    });
  }

  close(): void {
    this.journal.close();
  }

  private dropFile(entry: Entry): boolean {
    const { cid, keys, sizeBytes } = entry;
    if (this.entries.get(cid) !== entry) return false;
    this.journal.delete(cid);
    this.recency.delete(cid);
    this.unindexNeeds(entry, entry.tree);
    for (const key of keys) this.unindex(entry, key);
    this.emit('keyRemoved', cid);
    const [directory, chargedBytes] = [this.layout.path('files', cid), diskBytesOf(sizeBytes)];
    if (needsManifest(sizeBytes)) this.discard([directory, this.layout.path('manifests', cid)], chargedBytes);
    else this.trash.discardSmall(directory, chargedBytes);
    return true;
  }

  private discardTree({ cid, tree }: Pick<Entry, 'cid' | 'tree'>): void {
    if (tree) this.discard([this.layout.path('trees', cid)], tree.diskBytes);
  }

  private indexNeeds(entry: Entry): void {
    for (const cid of entry.tree?.needs ?? [])
      this.dependents.set(cid, (this.dependents.get(cid) ?? new Set()).add(entry));
  }

  private unindexNeeds(entry: Entry, tree: Entry['tree']): void {
    for (const cid of tree?.needs ?? []) {
      const others = this.dependents.get(cid);
      if (others?.delete(entry) && others.size === 0) this.dependents.delete(cid);
    }
  }

  private unindex(entry: Entry, key: string): void {
    if (this.cidsByKey.get(key) !== entry.cid) return;
    this.cidsByKey.delete(key);
    this.emit('keyRemoved', key);
  }
}

/** Never runs backwards while the agent runs, and is fine enough to put any two uses in order. */
export function timeOfUseMs(): number {
  return performance.timeOrigin + performance.now();
}

export function contentOf({ cid, sizeBytes }: Entry): Content {
  return { cid, sizeBytes };
}
