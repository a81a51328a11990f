/** Altered trees that new ones have replaced. Each stays in the scratch area until its own tasks have ended. */

import { existsSync, readdirSync, readlinkSync, renameSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as v from 'valibot';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { bootId } from '../../os/process-id.ts';
import type { DiskStore } from '../disk-store.ts';
import { Journal } from '../durability/journal.ts';
import type { PinSet } from '../retention/pins.ts';
import type { Tree } from './entry.ts';

const recordSchema = v.object({
  cid: v.string(),
  diskBytes: v.number(),
  needs: v.array(v.string()),
  /** The leases of the tasks that were given this tree. */
  leaseIds: v.array(v.string()),
  bootId: v.string(),
});

type ReplacedTree = v.InferOutput<typeof recordSchema>;

export class ReplacedTrees {
  /** Keyed by a tree's name in the scratch area. It is made on first use, so that a full disk can do without it. */
  private journal: Journal<ReplacedTree> | undefined;
  /** The requests that were given each tree. */
  private readonly requests = new WeakMap<ReplacedTree, PinSet[]>();

  constructor(private readonly store: DiskStore) {
    if (existsSync(store.layout.journal('replaced'))) this.openJournal();
  }

  all(): ReplacedTree[] {
    return [...this.records.values()];
  }

  /** Forgets the trees that no task can be using, charges the rest to the quota, and returns their paths. */
  recover(): string[] {
    for (const [name, tree] of this.records) {
      if (tree.bootId !== bootId() || !existsSync(this.pathOf(name))) this.journal?.delete(name);
      else tree.leaseIds = tree.leaseIds.filter((id) => this.store.leases.get(id));
    }
    for (const { diskBytes } of this.all()) this.store.quota.charge(diskBytes);
    return [...this.records.keys()].map((name) => this.pathOf(name));
  }

  /** Moves the CID's tree aside. It was last given to a request at `givenAtMs`, so later ones cannot be using it. */
  add(cid: string, { diskBytes, needs }: Tree, givenAtMs = -Infinity): void {
    const earlier = this.all().filter((other) => other.cid === cid);
    const haveTrees = new Set(earlier.flatMap((other) => [...other.leaseIds, ...(this.requests.get(other) ?? [])]));
    const leaseIds = this.store.leases.idsOn(cid).filter((id) => !haveTrees.has(id));
    const [name, tree] = [basename(this.store.layout.scratch()), { cid, diskBytes, needs, leaseIds, bootId: bootId() }];
    const journal = this.openJournal();
    journal.set(name, tree);
    try {
      const path = this.store.layout.path('trees', cid);
      if (existsSync(path)) renameSync(path, this.pathOf(name));
    } catch (error) {
      journal.delete(name);
      throw error;
    }
    const requests = this.store.pins.setsOn(cid, givenAtMs).filter((pins) => !haveTrees.has(pins));
    this.requests.set(tree, requests);
  }

  /** Starts deleting the trees whose tasks had ended at the last sweep of the leases. */
  discardUnused(): void {
    const unused = [...this.records].filter(
      ([, tree]) => tree.leaseIds.length === 0 && !this.requests.get(tree)?.some(({ isActive }) => isActive),
    );
    // An older task's link led to each later tree in turn, so it may have entered one that it was not given.
    const entered = unused.length > 0 ? workingDirectories() : [];
    for (const [name, { diskBytes, needs }] of unused) {
      if (entered.some((directory) => directory.includes(name))) continue;
      this.journal?.delete(name);
      this.store.catalog.discardTreeAt(this.pathOf(name), diskBytes, needs);
    }
  }

  /** The lease has ended, or is a link that a new task has asked for. */
  forgetLease(id: string): void {
    for (const [name, { leaseIds }] of this.journal?.all ?? []) {
      if (leaseIds.includes(id)) this.journal?.amend(name, { leaseIds: leaseIds.filter((other) => other !== id) });
    }
  }

  close(): void {
    this.journal?.close();
  }

  private get records(): ReadonlyMap<string, ReplacedTree> {
    return this.journal?.all ?? new Map();
  }

  private openJournal(): Journal<ReplacedTree> {
    this.journal ??= new Journal(this.store.layout.journal('replaced'), recordSchema);
    return this.journal;
  }

  private pathOf(name: string): string {
    return join(this.store.layout.area('scratch'), name);
  }
}

function workingDirectories(): string[] {
  const pids = readdirSync('/proc').filter(Number);
  return pids.flatMap((pid) => ignoreErrors(() => readlinkSync(`/proc/${pid}/cwd`)) ?? []);
}
