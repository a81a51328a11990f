/**
 * Moves the entries that the first release stored under a random CID to their true one. Symlinks keep the old paths
 * working, and the old CID stays a key. The old record goes last, and every step before that can be repeated, so the next
 * start finishes what a crash cuts short.
 */
import { existsSync, linkSync, lstatSync, readFileSync, renameSync, symlinkSync } from 'node:fs';
import { blockCount, DIGEST_BYTES } from '../../content/block.ts';
import { couldHaveRandomCid, Manifest } from '../../content/manifest.ts';
import type { CacheLayout } from '../cache-layout.ts';
import type { DiskStore } from '../disk-store.ts';
import type { Journal } from '../durability/journal.ts';
import { addFileName, stampOf, syncFile } from '../io/file-io.ts';
import { isDiskFull } from '../space/disk.ts';
import { diskBytesOf, type Entry } from './entry.ts';

export function mayHaveRandomCid({ cidIsTrue, sizeBytes }: Entry): boolean {
  return !cidIsTrue && couldHaveRandomCid(sizeBytes);
}

/** Runs before the catalog recovers, which deletes whatever this leaves in the scratch area. */
export class RandomCidMigration {
  private readonly layout: CacheLayout;

  constructor(
    private readonly store: DiskStore,
    private readonly journal: Journal<Entry>,
  ) {
    this.layout = store.layout;
  }

  async run(): Promise<void> {
    for (const old of this.journal.all.values()) {
      const cid = mayHaveRandomCid(old) ? await this.trueCidOf(old) : undefined;
      if (cid === old.cid) this.journal.amend(cid, { cidIsTrue: true });
      else if (cid !== undefined) await this.move(old, cid);
    }
  }

  /** Undefined for a damaged entry, which is dropped when it is next checked. */
  private async trueCidOf({ cid, sizeBytes }: Entry): Promise<string | undefined> {
    const begun = [...this.journal.all.values()].find(({ formerCids }) => formerCids?.includes(cid));
    if (begun) return begun.cid;
    const path = this.layout.path('manifests', cid);
    if (!existsSync(path) || !existsSync(this.layout.path('files', cid))) return undefined;
    const digests = readFileSync(path);
    return digests.length === blockCount(sizeBytes) * DIGEST_BYTES ? new Manifest(digests).cid(sizeBytes) : undefined;
  }

  private async move(old: Entry, cid: string): Promise<void> {
    const { layout, journal, store } = this;
    // Each fetch of the same bytes got a CID of its own, so an earlier one may be there already.
    const other = journal.get(cid);
    const hasOtherFile = other !== undefined && existsSync(layout.path('files', cid));
    const keepsOtherFile =
      hasOtherFile && (!this.isDirectory('files', old.cid) || this.isTrusted(other) || !this.isTrusted(old));
    const keepsOtherTree = other?.tree !== undefined && existsSync(layout.path('trees', cid));
    const entry = merged(cid, old, other, keepsOtherFile, keepsOtherTree);
    const wasUntouched = this.stampOf(keepsOtherFile ? other : old) === entry.stamp;

    // All that needs room on the disk comes before anything moves.
    const symlinks = { files: layout.scratch(), trees: layout.scratch() };
    try {
      for (const path of Object.values(symlinks)) symlinkSync(cid, path);
      if (!keepsOtherFile) this.copyManifest(old.cid, cid);
      if (hasOtherFile && this.isDirectory('files', old.cid)) this.detachTreesFrom(keepsOtherFile ? old : other);
      journal.set(cid, entry);
    } catch (err) {
      if (!isDiskFull(err)) throw err;
      return store.options.log.warn(
        { err, cid: old.cid },
        'the disk is full, so an entry keeps its CID until the next start',
      );
    }
    await syncFile(layout.journal('entries'));

    if (!keepsOtherFile) this.moveDirectory('files', old.cid, cid);
    const file = layout.path('files', cid, entry.names[0]);
    if (existsSync(file)) for (const name of entry.names.slice(1)) addFileName(file, name);
    if (wasUntouched) journal.amend(cid, { stamp: this.stampOf(entry) });
    this.replace(layout.path('files', old.cid), symlinks.files);

    if (old.tree && entry.tree) {
      if (!keepsOtherTree) this.moveDirectory('trees', old.cid, cid);
      for (const name of existsSync(layout.path('trees', cid)) ? entry.tree.names.slice(1) : []) {
        const path = layout.path('trees', cid, name);
        if (!lstatSync(path, { throwIfNoEntry: false })) symlinkSync(entry.tree.names[0], path);
      }
      if (this.isDirectory('trees', old.cid)) store.trees.replaced.add(old.cid, old.tree);
      this.replace(layout.path('trees', old.cid), symlinks.trees);
    }

    for (const area of ['files', 'manifests', 'trees'] as const) await syncFile(layout.area(area));
    journal.delete(old.cid);
    store.options.log.info({ from: old.cid, cid }, 'moved an entry to its true CID');
  }

  private copyManifest(from: string, to: string): void {
    const link = this.layout.scratch();
    if (!existsSync(this.layout.path('manifests', from))) return;
    linkSync(this.layout.path('manifests', from), link);
    renameSync(link, this.layout.path('manifests', to));
  }

  /** A tree with a hard link to the discarded copy is charged for it, until its next use unpacks it again. */
  private detachTreesFrom({ cid, sizeBytes, formerCids = [] }: Entry): void {
    for (const { cid: dependent, tree } of this.journal.all.values()) {
      if (!tree?.needs.some((need) => need === cid || formerCids.includes(need))) continue;
      this.journal.update(dependent, {
        tree: { ...tree, bootId: '', diskBytes: tree.diskBytes + diskBytesOf(sizeBytes) },
      });
    }
  }

  private moveDirectory(area: 'files' | 'trees', from: string, to: string): void {
    if (this.isDirectory(area, from)) this.replace(this.layout.path(area, to), this.layout.path(area, from));
  }

  private replace(path: string, successor: string): void {
    if (lstatSync(path, { throwIfNoEntry: false })) renameSync(path, this.layout.scratch());
    renameSync(successor, path);
  }

  /** False once a symlink has taken its place. */
  private isDirectory(area: 'files' | 'trees', cid: string): boolean {
    return lstatSync(this.layout.path(area, cid), { throwIfNoEntry: false })?.isDirectory() ?? false;
  }

  private isTrusted(entry: Entry): boolean {
    return entry.unsyncedBootId === undefined && this.stampOf(entry) === entry.stamp;
  }

  private stampOf({ cid, names }: Entry): string | undefined {
    return stampOf(this.layout.path('files', cid, names[0]));
  }
}

function merged(
  cid: string,
  old: Entry,
  other: Entry | undefined,
  keepsOtherFile: boolean,
  keepsOtherTree: boolean,
): Entry {
  const [file, lostFile] = other && keepsOtherFile ? [other, old] : [old, other];
  const [tree, lostTree] = keepsOtherTree ? [other?.tree, old.tree] : [old.tree, other?.tree];
  return {
    ...file,
    cid,
    cidIsTrue: true,
    formerCids: union([old.cid], other?.formerCids),
    names: union(file.names, lostFile?.names),
    uris: union(old.uris, other?.uris),
    keys: union([old.cid, ...old.keys], other?.keys),
    usedAtMs: Math.max(old.usedAtMs, other?.usedAtMs ?? 0),
    tree: tree && { ...tree, names: union(tree.names, lostTree?.names) },
  };
}

function union<List extends string[]>(first: List, second: readonly string[] = []): List {
  return [...new Set([...first, ...second])] as List;
}
