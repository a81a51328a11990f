/** Reserves room for unpacked trees, publishes them by a rename, and names them. */
import { chmodSync, mkdirSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { DcacheError, hasCode } from '../../api/errors.ts';
import type { DiskStore } from '../disk-store.ts';
import type { Reservation } from '../space/quota.ts';
import type { Entry, Tree } from './entry.ts';
import { ReplacedTrees } from './replaced-trees.ts';

/** The size of the directory that holds a tree under its names. */
export const WRAPPER_BYTES = 4096;

export interface TreeSpec {
  readonly format: Tree['format'];
  /** What the tree's path must end in. */
  readonly name: string;
  /** Names the tree in errors. */
  readonly label: string;
  /** A pack's large files, which are hard-linked into the tree. The caller has them pinned. */
  readonly parts: readonly Entry[];
}

/** Writes a tree into an empty directory, and resolves with the entry that it belongs to. */
type Fill = (
  treeDir: string,
  reservation: Reservation,
) => Promise<{ entry: Entry; tree: Omit<Tree, 'names' | 'needs'> }>;

export class StoredTrees {
  readonly replaced: ReplacedTrees;
  /** When a request was last given each tree. */
  private readonly givenAtMs = new WeakMap<Tree, number>();

  constructor(private readonly store: DiskStore) {
    this.replaced = new ReplacedTrees(store);
  }

  /** The path of the entry's tree under the given name, which is added if it is new. */
  pathOf(entry: Entry, { name, label }: TreeSpec): Promise<string> {
    return this.store.disk.withRoom(label, () => this.addName(entry, name));
  }

  /** A damaged tree that no task is using makes room for its replacement. */
  async dropUnlessLeased(entry: Entry): Promise<void> {
    if (!entry.tree) return;
    await this.store.refresh();
    if (!this.store.leases.leased.has(entry.cid)) this.store.catalog.dropTree(entry);
  }

  /** Has `fill` write a tree in the scratch area, and publishes it. If the disk fills, this evicts and starts again. */
  async create(spec: TreeSpec, fill: Fill): Promise<Tree> {
    const { disk } = this.store;
    const tree = await disk.withRoom(`${spec.label}, unpacked,`, () => this.tryToCreate(spec, fill));
    await disk.keepInodesFree();
    return tree;
  }

  private async tryToCreate({ format, name, label, parts }: TreeSpec, fill: Fill): Promise<Tree> {
    const { layout, quota, files, catalog } = this.store;
    const needs = [...new Set(parts.map(({ cid }) => cid))];
    const endRelinking = files.beginRelinking(needs);
    const reservation = quota.reserve(format === 'pack' ? label : `${label}, with its unpacked tree,`);
    const wrapper = layout.scratch();
    try {
      await reservation.growTo(WRAPPER_BYTES);
      const treeDir = join(wrapper, name);
      mkdirSync(treeDir, { recursive: true });
      const { entry, tree: filled } = await fill(treeDir, reservation);
      chmodSync(treeDir, 0o555);
      const tree: Tree = { ...filled, diskBytes: WRAPPER_BYTES + filled.diskBytes, names: [name], needs };
      this.publish(entry, wrapper, tree);
      reservation.keep(tree.diskBytes);
      return tree;
    } catch (error) {
      catalog.discardTreeAt(wrapper, reservation.keep(), needs);
      throw error;
    } finally {
      reservation.release();
      endRelinking();
    }
  }

  private addName(entry: Entry, name: string): string {
    const { tree } = entry;
    if (!tree) throw dropped(entry);
    this.givenAtMs.set(tree, performance.now());
    const path = this.store.layout.path('trees', entry.cid, name);
    if (this.store.catalog.hasName(tree.names, name)) return path;
    try {
      symlinkSync(tree.names[0], path);
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) throw error; // An agent died between the link and the record.
    }
    this.store.catalog.addName(entry, tree.names, name);
    return path;
  }

  private publish(entry: Entry, wrapper: string, tree: Tree): void {
    const { layout, catalog } = this.store;
    if (!catalog.has(entry)) throw dropped(entry);
    if (entry.tree) {
      // A tree that replaces a damaged one takes over its names, so that the links to it work again.
      for (const name of entry.tree.names) if (name !== tree.names[0]) symlinkSync(tree.names[0], join(wrapper, name));
      tree.names = [tree.names[0], ...entry.tree.names.filter((name) => name !== tree.names[0])];
      this.replaced.add(entry.cid, entry.tree, this.givenAtMs.get(entry.tree));
      catalog.amend(entry, { tree: undefined });
    }
    const path = layout.path('trees', entry.cid);
    renameSync(wrapper, path);
    try {
      catalog.update(entry, { tree });
    } catch (error) {
      renameSync(path, wrapper);
      throw error;
    }
  }
}

/** The code CHANGED makes the fetch start again. */
function dropped({ cid }: Entry): DcacheError {
  return new DcacheError('CHANGED', `the cached copy of ${cid} was damaged while it was being unpacked`);
}
