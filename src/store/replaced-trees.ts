/** Trees that were altered, and have made way for new ones. Each stays in the scratch area until its own tasks have ended. */
import { existsSync, readdirSync, readlinkSync, renameSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as v from 'valibot';
import { bootId } from '../os/process-id.ts';
import type { CacheLayout } from './cache-layout.ts';
import type { Catalog } from './catalog.ts';
import type { Tree } from './entry.ts';
import { Journal } from './journal.ts';
import type { Leases } from './leases.ts';
import type { PinSet, Pins } from './pins.ts';

const recordSchema = v.object({
  cid: v.string(),
  diskBytes: v.number(),
  needs: v.array(v.string()),
  /** The leases of the tasks that were given this tree. */
  leaseIds: v.array(v.string()),
  bootId: v.string(),
});

export type ReplacedTree = v.InferOutput<typeof recordSchema>;

export class ReplacedTrees {
  /** By a tree's name in the scratch area. Most caches never need it, and one on a full disk could not make it. */
  private journal: Journal<ReplacedTree> | undefined;
  /** The requests that were given each tree. */
  private readonly holds = new WeakMap<ReplacedTree, PinSet[]>();

  constructor(
    private readonly layout: CacheLayout,
    private readonly catalog: Catalog,
    private readonly leases: Leases,
    private readonly pins: Pins,
  ) {
    if (existsSync(layout.journal('replaced'))) this.openJournal();
    leases.on('taskEnded', (id) => this.forgetLease(id));
  }

  all(): ReplacedTree[] {
    return [...this.records.values()];
  }

  /** Forgets the trees that no task can be working in, and returns the paths that must stay. */
  recover(): string[] {
    for (const [name, tree] of this.records) {
      if (tree.bootId !== bootId() || !existsSync(this.pathOf(name))) this.journal?.delete(name);
      else tree.leaseIds = tree.leaseIds.filter((id) => this.leases.get(id));
    }
    return [...this.records.keys()].map((name) => this.pathOf(name));
  }

  /** Moves the CID's tree aside. It was last given to a request at `givenAtMs`, so later ones cannot be using it. */
  add(cid: string, { diskBytes, needs }: Tree, givenAtMs = -Infinity): void {
    const earlier = this.all().filter((other) => other.cid === cid);
    const haveTrees = new Set(earlier.flatMap((other) => [...other.leaseIds, ...(this.holds.get(other) ?? [])]));
    const leaseIds = this.leases.idsHolding(cid).filter((id) => !haveTrees.has(id));
    const [name, tree] = [basename(this.layout.scratch()), { cid, diskBytes, needs, leaseIds, bootId: bootId() }];
    const journal = this.openJournal();
    journal.set(name, tree);
    try {
      const path = this.layout.path('trees', cid);
      if (existsSync(path)) renameSync(path, this.pathOf(name));
    } catch (error) {
      journal.delete(name);
      throw error;
    }
    const holds = this.pins.holdsOf(cid, givenAtMs).filter((pins) => !haveTrees.has(pins));
    this.holds.set(tree, holds);
  }

  /** Starts deleting the trees whose tasks had ended at the last sweep of the leases. */
  discardUnused(): void {
    const unheld = [...this.records].filter(
      ([, tree]) => tree.leaseIds.length === 0 && !this.holds.get(tree)?.some(({ isActive }) => isActive),
    );
    // An older task's link led to each later tree in turn, so it may have entered one that it was not given.
    const entered = unheld.length > 0 ? workingDirectories() : [];
    for (const [name, { diskBytes, needs }] of unheld) {
      if (entered.some((directory) => directory.includes(name))) continue;
      this.journal?.delete(name);
      this.catalog.discardTreeAt(this.pathOf(name), diskBytes, needs);
    }
  }

  close(): void {
    this.journal?.close();
  }

  private get records(): ReadonlyMap<string, ReplacedTree> {
    return this.journal?.all ?? new Map();
  }

  private forgetLease(id: string): void {
    for (const [name, { leaseIds }] of this.journal?.all ?? []) {
      if (leaseIds.includes(id)) this.journal?.amend(name, { leaseIds: leaseIds.filter((other) => other !== id) });
    }
  }

  private openJournal(): Journal<ReplacedTree> {
    this.journal ??= new Journal(this.layout.journal('replaced'), recordSchema);
    return this.journal;
  }

  private pathOf(name: string): string {
    return join(this.layout.area('scratch'), name);
  }
}

/** Of the processes that the agent may look at. */
function workingDirectories(): string[] {
  return readdirSync('/proc').flatMap((name) => {
    try {
      return /^\d+$/.test(name) ? [readlinkSync(`/proc/${name}/cwd`)] : [];
    } catch {
      return [];
    }
  });
}
