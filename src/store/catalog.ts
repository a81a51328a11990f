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

/** Thousands of URIs can share one content, such as the empty file's. The latest are remembered. */
const MAX_ALIASES = 256;

/** Deletes a read-only tree, following no link. */
export type RemoveTree = (path: string) => Promise<void>;

export class Catalog extends EventEmitter<{ keyAdded: [key: string, content: Content]; keyRemoved: [key: string] }> {
  private readonly journal: Journal<Entry>;
  private readonly cidsByKey = new Map<string, string>();
  private readonly unrecordedUses = new Set<Entry>();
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
  async recover(): Promise<void> {
    const files = new Set(readdirSync(this.layout.area('files')));
    for (const { cid } of [...this.entries.values()]) if (!files.has(cid)) this.journal.delete(cid);
    for (const area of AREAS) {
      for (const cid of readdirSync(this.layout.area(area))) {
        const entry = this.entries.get(cid);
        if (!entry || (area === 'trees' && !entry.tree)) renameSync(this.layout.path(area, cid), this.layout.scratch());
      }
    }
    const scratch = this.layout.area('scratch');
    for (const name of readdirSync(scratch)) await this.remove(join(scratch, name));
    for (const entry of this.entries.values()) {
      this.quota.charge(totalDiskBytes(entry));
      this.index(entry, entry.keys);
    }
  }

  /** A CID is its own key. */
  byKey(key: string): Entry | undefined {
    return this.entries.get(this.cidsByKey.get(key) ?? key);
  }

  /** The caller has put the file in place, and has charged its room. */
  add(entry: Entry): void {
    this.journal.set(entry.cid, entry);
    this.emit('keyAdded', entry.cid, contentOf(entry));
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
    if (this.entries.get(entry.cid) !== entry) return;
    this.journal.delete(entry.cid);
    for (const key of entry.keys) this.unindex(entry, key);
    this.emit('keyRemoved', entry.cid);
    this.discard(
      AREAS.map((area) => this.layout.path(area, entry.cid)),
      totalDiskBytes(entry),
    );
  }

  dropTree(entry: Entry): void {
    const { tree } = entry;
    if (!tree) return;
    this.update(entry, { tree: undefined });
    this.discard([this.layout.path('trees', entry.cid)], tree.diskBytes);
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
