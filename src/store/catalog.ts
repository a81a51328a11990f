/**
 * Which entries exist. Each change here is one synchronous step over the journal, the indexes, the quota and the
 * directory tree, so no request ever sees half of one.
 */
import { EventEmitter } from 'node:events';
import { existsSync, readdirSync, renameSync } from 'node:fs';
import { lstat, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { Content } from '../content/manifest.ts';
import { type Entry, entrySchema, totalDiskBytes } from './entry.ts';
import { Journal } from './journal.ts';
import { AREAS, type Layout } from './layout.ts';
import type { Quota } from './quota.ts';
import { diskBytesOf } from './staging.ts';

/** Thousands of URIs can share one content, such as the empty file's. The latest are remembered. */
const MAX_ALIASES = 256;

/** Deletes a read-only tree, following no link. */
export type RemoveTree = (path: string) => Promise<void>;

export class Catalog extends EventEmitter<{
  keyAdded: [key: string, content: Content];
  keyRemoved: [key: string, damaged?: boolean];
}> {
  private readonly journal: Journal<Entry>;
  private readonly cidsByKey = new Map<string, string>();
  private readonly unrecordedUses = new Set<Entry>();
  /** Entries whose files were damaged. Tasks may still have links to their names, and be running in their trees. */
  private readonly remains = new Map<string, Entry>();
  private readonly retiredTrees = new Set<{ cid: string; path: string; diskBytes: number }>();
  private readonly deletions = new Set<Promise<void>>();

  constructor(
    private readonly layout: Layout,
    private readonly quota: Quota,
    private readonly removeTree: RemoveTree,
    private readonly log: Logger,
  ) {
    super();
    this.journal = new Journal(layout.journal('entries'), entrySchema);
  }

  get entries(): ReadonlyMap<string, Entry> {
    return this.journal.all;
  }

  /** Makes the journal and the disk agree, whichever step the last agent died at. */
  async recover(scratchToKeep: ReadonlySet<string>): Promise<void> {
    const files = new Set(readdirSync(this.layout.area('files')));
    for (const { cid } of [...this.entries.values()]) if (!files.has(cid)) this.journal.delete(cid);
    for (const area of AREAS) {
      for (const cid of readdirSync(this.layout.area(area))) {
        const entry = this.entries.get(cid);
        if (!entry || (area === 'trees' && !entry.tree)) renameSync(this.layout.path(area, cid), this.layout.scratch());
      }
    }
    const scratch = this.layout.area('scratch');
    const rubbish = readdirSync(scratch).map((name) => join(scratch, name));
    for (const path of rubbish) if (!scratchToKeep.has(path)) await this.remove(path);
    for (const entry of this.entries.values()) {
      this.quota.charge(totalDiskBytes(entry));
      this.index(entry, entry.keys);
    }
  }

  /** A CID is its own key. */
  byKey(key: string): Entry | undefined {
    return this.entries.get(this.cidsByKey.get(key) ?? key);
  }

  /** The caller has put the file in place, and has charged its room. Returns the names of a damaged forerunner. */
  add(entry: Entry): readonly string[] {
    const remains = this.remains.get(entry.cid);
    entry.tree = remains?.tree;
    this.journal.set(entry.cid, entry);
    this.remains.delete(entry.cid);
    this.emit('keyAdded', entry.cid, contentOf(entry));
    return remains?.names ?? [];
  }

  /** An entry keeps its identity, so whoever holds one sees the change. */
  update(entry: Entry, changes: Partial<Entry>): void {
    if (this.entries.get(entry.cid) !== entry) return;
    this.journal.update(entry.cid, changes);
  }

  /** Costs no write until `recordUses`. */
  touch(entry: Entry): void {
    entry.usedAtMs = performance.timeOrigin + performance.now();
    this.unrecordedUses.add(entry);
  }

  addKey(entry: Entry, key: string): void {
    if (this.byKey(key) === entry) return;
    const keys = [...entry.keys, key];
    for (const old of keys.splice(0, keys.length - MAX_ALIASES)) this.unindex(entry, old);
    this.update(entry, { keys });
    this.index(entry, [key]);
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
    for (const other of this.entries.values()) {
      // That tree has a hard link to the damaged file.
      if (other.tree?.needs.includes(entry.cid)) this.update(other, { tree: { ...other.tree, fingerprint: '' } });
    }
  }

  clearRemains(inUse: () => ReadonlySet<string>): void {
    for (const [cid, entry] of this.remains) {
      if (inUse().has(cid)) continue;
      this.remains.delete(cid);
      this.discardTree(entry);
    }
    for (const retired of this.retiredTrees) {
      if (!inUse().has(retired.cid) && this.retiredTrees.delete(retired))
        this.discard([retired.path], retired.diskBytes);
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

  /** Moves the paths aside now, and deletes them in the background. */
  discard(paths: readonly string[], chargedBytes: number): void {
    const removals = paths.filter(existsSync).map(async (path) => {
      const aside = this.layout.scratch();
      renameSync(path, aside);
      await this.remove(aside);
    });
    const deletion = this.quota
      .giveBack(chargedBytes, Promise.all(removals))
      .catch((error) => this.log.error({ err: error }, 'cannot delete from the cache'))
      .finally(() => this.deletions.delete(deletion));
    this.deletions.add(deletion);
  }

  async deletionsEnded(): Promise<void> {
    await Promise.all(this.deletions);
  }

  recordUses(): void {
    for (const entry of this.unrecordedUses) this.update(entry, {});
    this.unrecordedUses.clear();
  }

  close(): void {
    this.journal.close();
  }

  private dropFile(entry: Entry): boolean {
    const { cid, keys, sizeBytes } = entry;
    if (this.entries.get(cid) !== entry) return false;
    this.journal.delete(cid);
    for (const key of keys) this.unindex(entry, key);
    this.emit('keyRemoved', cid);
    this.discard([this.layout.path('files', cid), this.layout.path('manifests', cid)], diskBytesOf(sizeBytes));
    return true;
  }

  private discardTree({ cid, tree }: Pick<Entry, 'cid' | 'tree'>): void {
    if (tree) this.discard([this.layout.path('trees', cid)], tree.diskBytes);
  }

  /** A tree needs a thread of its own, which a file and its names are not worth. */
  private async remove(path: string): Promise<void> {
    const isDirectory = (await lstat(path)).isDirectory();
    const isFlat = !isDirectory || (await readdir(path, { withFileTypes: true })).every((child) => child.isFile());
    await (isFlat ? rm(path, { recursive: true }) : this.removeTree(path));
  }

  private index(entry: Entry, keys: readonly string[]): void {
    for (const key of keys) this.cidsByKey.set(key, entry.cid);
  }

  private unindex(entry: Entry, key: string): void {
    if (this.cidsByKey.get(key) !== entry.cid) return;
    this.cidsByKey.delete(key);
    this.emit('keyRemoved', key);
  }
}

export function contentOf({ cid, sizeBytes }: Entry): Content {
  return { cid, sizeBytes };
}
