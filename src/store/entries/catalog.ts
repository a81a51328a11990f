/**
 * Which entries exist. Each change here is one synchronous step over the journal, the indexes, the quota and the
 * directory tree, so no request ever sees half of one.
 */
import { EventEmitter } from 'node:events';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { inSlices } from '../../async/time-slices.ts';
import type { Content } from '../../content/manifest.ts';
import { AREAS } from '../cache-layout.ts';
import type { DiskStore } from '../disk-store.ts';
import type { Journal } from '../durability/journal.ts';
import { diskBytesOf, type Entry, needsManifest, type Tree, totalDiskBytes } from './entry.ts';

/** Thousands of URIs can share one content, such as the empty file's. The latest are remembered. */
const MAX_ALIASES = 256;
/** A record is written whole. Past this many names, keys and URIs, writing it for each new one would take quadratic time. */
const MAX_ALIASES_WRITTEN_AT_ONCE = 32;

export class Catalog extends EventEmitter<{
  keyAdded: [key: string, content: Content];
  keyRemoved: [key: string, damaged?: boolean];
}> {
  private readonly cidsByKey = new Map<string, string>();
  /** Keeps the order of use. It has no limit, so it never drops an entry. */
  private readonly recency = new LRUCache<string, Entry>({
    maxSize: Number.MAX_SAFE_INTEGER,
    sizeCalculation: () => 1,
  });
  /** By a file's CID, the entries whose trees have a hard link to it. */
  private readonly dependents = new Map<string, Set<Entry>>();
  private readonly unrecorded = new Set<Entry>();
  private readonly nameSets = new WeakMap<readonly string[], Set<string>>();
  /** Entries whose files were damaged. Tasks may still have links to their names, and be running in their trees. */
  private readonly damaged = new Map<string, Entry>();

  constructor(
    private readonly store: DiskStore,
    private readonly journal: Journal<Entry>,
  ) {
    super();
  }

  get entries(): ReadonlyMap<string, Entry> {
    return this.journal.all;
  }

  /** Makes the journal and the disk agree, whichever step the last agent died at. */
  async recover(scratchToKeep: ReadonlySet<string>): Promise<void> {
    const { layout, quota, trash } = this.store;
    const scratch = layout.area('scratch');
    const orphans = readdirSync(scratch).map((name) => join(scratch, name));
    const stored = new Set(readdirSync(layout.area('files')));
    for (const cid of this.entries.keys()) if (!stored.has(cid)) this.journal.delete(cid);
    const formerCids = new Set([...this.entries.values()].flatMap((entry) => entry.formerCids ?? []));
    for (const area of AREAS) {
      for (const cid of area === 'files' ? stored : readdirSync(layout.area(area))) {
        const entry = this.entries.get(cid);
        const isRecorded = entry ? area !== 'trees' || entry.tree : area !== 'manifests' && formerCids.has(cid);
        if (!isRecorded) orphans.push(layout.path(area, cid));
      }
    }
    for (const path of orphans) if (!scratchToKeep.has(path)) trash.discard([path], 0);
    for (const entry of [...this.entries.values()].sort((a, b) => a.usedAtMs - b.usedAtMs)) {
      quota.charge(totalDiskBytes(entry));
      for (const key of entry.keys) this.cidsByKey.set(key, entry.cid);
      this.recency.set(entry.cid, entry);
    }
    for (const entry of this.entries.values()) {
      const { tree } = entry;
      if (tree?.needs.some((cid) => formerCids.has(cid)))
        this.amend(entry, { tree: { ...tree, needs: [...new Set(tree.needs.map((cid) => this.currentCid(cid)))] } });
      this.reindexNeeds(entry, undefined, entry.tree);
    }
    await trash.emptied();
  }

  /** False once the entry has been dropped, even if its content has been fetched again. */
  has(entry: Entry): boolean {
    return this.entries.get(entry.cid) === entry;
  }

  /** The entries with these CIDs, and the entries whose files are hard-linked into their trees. */
  entriesFor(cids: Iterable<string>): Entry[] {
    return [...this.withNeeds(cids)].flatMap((cid) => this.entries.get(cid) ?? []);
  }

  withNeeds(cids: Iterable<string>): Set<string> {
    return new Set([...cids].flatMap((cid) => [cid, ...(this.entries.get(cid)?.tree?.needs ?? [])]));
  }

  /** A CID is its own key. */
  byKey(key: string): Entry | undefined {
    return this.entries.get(this.currentCid(key));
  }

  /** The CID itself, unless it is one that an entry had before it was moved to its true one. */
  currentCid(cid: string): string {
    return this.entries.has(cid) ? cid : (this.cidsByKey.get(cid) ?? cid);
  }

  /** Whether the CID has an entry, even a damaged one. */
  knows(cid: string): boolean {
    return this.byKey(cid) !== undefined || this.damaged.has(cid);
  }

  damagedWithTrees(): Entry[] {
    return [...this.damaged.values()].filter(({ tree }) => tree);
  }

  leastRecentlyUsedFirst(): Iterable<Entry> {
    return this.recency.rvalues() as Iterable<Entry>;
  }

  dependentsOf(cid: string): Entry[] {
    return [...(this.dependents.get(cid) ?? [])];
  }

  /** The caller has put the file in place and charged its room. Returns the names of a damaged copy that it replaces. */
  add(entry: Entry): readonly string[] {
    const damaged = this.damaged.get(entry.cid);
    entry.tree = damaged?.tree;
    if (damaged?.formerCids) entry.formerCids = damaged.formerCids;
    this.journal.set(entry.cid, entry);
    this.damaged.delete(entry.cid);
    this.recency.set(entry.cid, entry);
    this.reindexNeeds(entry, undefined, entry.tree);
    this.emit('keyAdded', entry.cid, contentOf(entry));
    for (const cid of entry.formerCids ?? []) this.addKey(entry, cid);
    return damaged?.names ?? [];
  }

  /** Changes the entry in place, or throws if the change cannot be recorded. */
  update(entry: Entry, changes: Partial<Entry>): void {
    if (!this.has(entry)) return;
    const { tree } = entry;
    this.journal.update(entry.cid, changes);
    this.reindexNeeds(entry, tree, entry.tree);
  }

  /** Makes a change whose loss would cost only time. A long record, or a full disk, defers it to `recordUses`. */
  amend(entry: Entry, changes: Partial<Entry>): void {
    if (!this.has(entry)) return;
    const { names, keys, uris, tree } = entry;
    const isLong = names.length + keys.length + uris.length + (tree?.names.length ?? 0) > MAX_ALIASES_WRITTEN_AT_ONCE;
    if (isLong) Object.assign(entry, changes);
    if (isLong || !this.journal.amend(entry.cid, changes)) this.unrecorded.add(entry);
    this.reindexNeeds(entry, tree, entry.tree);
  }

  /** `names` are those of an entry, or of its tree. */
  hasName(names: readonly string[], name: string): boolean {
    return names[0] === name || this.nameSetOf(names).has(name);
  }

  addName(entry: Entry, names: string[], name: string): void {
    if (this.hasName(names, name)) return;
    this.nameSetOf(names).add(name);
    names.push(name);
    this.amend(entry, {});
  }

  /** Marks the entry as just used. Nothing is written until `recordUses`. */
  touch(entry: Entry): void {
    entry.usedAtMs = timeOfUseMs();
    this.recency.get(entry.cid);
    this.unrecorded.add(entry);
  }

  addKey(entry: Entry, key: string): void {
    if (this.byKey(key) === entry) return;
    const keys = [...entry.keys, key];
    const oldest = keys.findIndex((known) => !entry.formerCids?.includes(known));
    if (keys.length - oldest > MAX_ALIASES) for (const old of keys.splice(oldest, 1)) this.unindex(entry, old);
    this.amend(entry, { keys });
    this.cidsByKey.set(key, entry.cid);
    this.emit('keyAdded', key, contentOf(entry));
  }

  removeKey(key: string): void {
    const entry = this.entries.get(this.cidsByKey.get(key) ?? '');
    if (!entry) return;
    this.amend(entry, { keys: entry.keys.filter((known) => known !== key) });
    this.unindex(entry, key);
  }

  addUri(entry: Entry, uri: string): void {
    if (!entry.uris.includes(uri)) this.amend(entry, { uris: [...entry.uris, uri].slice(-MAX_ALIASES) });
  }

  /** The entry is gone at once, and its room comes back when the deletion ends. */
  drop(entry: Entry): void {
    if (this.dropFile(entry)) this.discardRest(entry);
  }

  /** Peers must not count on a copy that is known to be damaged. */
  withdraw(entry: Entry): void {
    if (!this.has(entry)) return;
    for (const key of [entry.cid, ...entry.keys]) this.emit('keyRemoved', key, true);
  }

  /** Drops the file, and keeps the tree until the file is back or `clearDamaged` finds it unused. */
  dropDamaged(entry: Entry): void {
    if (!this.dropFile(entry)) return;
    this.damaged.set(entry.cid, entry);
    for (const other of this.dependentsOf(entry.cid)) {
      if (other.tree) this.update(other, { tree: { ...other.tree, fingerprint: '' } });
    }
  }

  clearDamaged(isInUse: (cid: string) => boolean): void {
    for (const [cid, entry] of this.damaged) {
      if (isInUse(cid)) continue;
      this.damaged.delete(cid);
      this.discardRest(entry);
    }
  }

  dropTree(entry: Entry): void {
    const { cid, tree } = entry;
    if (!tree || !this.has(entry)) return;
    this.amend(entry, { tree: undefined });
    this.discardTreeAt(this.store.layout.path('trees', cid), tree.diskBytes, tree.needs);
  }

  /** Deletes a tree that no entry has, such as one that was not finished. It may have hard links to the files of `needs`. */
  discardTreeAt(path: string, chargedBytes: number, needs: readonly string[]): void {
    const { files, trash, options } = this.store;
    const endRelinking = files.beginRelinking(needs);
    const deletion = trash.discard([path], chargedBytes);
    deletion.then(endRelinking).catch((err) => options.log.error({ err }, 'cannot look at a cached file'));
  }

  recordUses(): Promise<void> {
    return inSlices([...this.unrecorded], (entry) => {
      if (!this.has(entry) || this.journal.amend(entry.cid, {})) this.unrecorded.delete(entry);
    });
  }

  private dropFile(entry: Entry): boolean {
    const { layout, trash } = this.store;
    const { cid, keys, sizeBytes } = entry;
    if (!this.has(entry)) return false;
    this.journal.delete(cid);
    this.recency.delete(cid);
    this.reindexNeeds(entry, entry.tree, undefined);
    for (const key of keys) this.unindex(entry, key);
    this.emit('keyRemoved', cid);
    const [directory, chargedBytes] = [layout.path('files', cid), diskBytesOf(sizeBytes)];
    if (needsManifest(sizeBytes)) trash.discard([directory, layout.path('manifests', cid)], chargedBytes);
    else trash.discardSmall(directory, chargedBytes);
    return true;
  }

  private discardRest({ cid, tree, formerCids = [] }: Entry): void {
    const { layout, trash } = this.store;
    if (tree) this.discardTreeAt(layout.path('trees', cid), tree.diskBytes, tree.needs);
    for (const old of formerCids) trash.discard([layout.path('files', old), layout.path('trees', old)], 0);
  }

  private nameSetOf(names: readonly string[]): Set<string> {
    const set = this.nameSets.get(names) ?? new Set(names);
    this.nameSets.set(names, set);
    return set;
  }

  private reindexNeeds(entry: Entry, before: Tree | undefined, after: Tree | undefined): void {
    if (before === after) return;
    for (const cid of before?.needs ?? []) {
      const others = this.dependents.get(cid);
      if (others?.delete(entry) && others.size === 0) this.dependents.delete(cid);
    }
    for (const cid of after?.needs ?? []) this.dependents.set(cid, (this.dependents.get(cid) ?? new Set()).add(entry));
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
