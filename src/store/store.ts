/** A node's cache: opens it, keeps it within its quota, and looks after it in the background. */
import { existsSync, statfsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { BlockPool } from '../content/block.ts';
import { Alarm, systemClock } from '../model/clock.ts';
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { type Audience, admit } from './audience.ts';
import { tryLock } from './cache-lock.ts';
import { Catalog, timeOfUseMs } from './catalog.ts';
import { type Entry, totalDiskBytes } from './entry.ts';
import { chooseVictims, type Usage, withNeeds } from './eviction.ts';
import { Files } from './files.ts';
import { Layout } from './layout.ts';
import { holderOf, Leases } from './leases.ts';
import { Leftovers } from './leftovers.ts';
import { Pins } from './pins.ts';
import { Quota, type Reclaimer } from './quota.ts';
import { Staging } from './staging.ts';
import { type RemoveTree, Trash } from './trash.ts';

/** How often files are synced and leases looked at. A waiting task never pays for either. */
const UPKEEP_MS = 30_000;
/** Left for the journals, without which not even a hit can be leased. */
const DISK_RESERVE_BYTES = 256 * 1024;
/** A lease survives a killed agent at once, and a power cut after this long. */
const LEASE_SYNC_MS = 1000;
/** A task whose agent restarted asks again within seconds, and a requeued job within minutes. */
const KEEP_LEFTOVERS_MS = 10 * 60_000;

export interface StoreOptions {
  cacheDir: string;
  quotaBytes: number;
  /** Unset for a private cache. */
  audience?: Audience;
  pool: BlockPool;
  removeTree: RemoveTree;
  log: Logger;
}

export class Store implements Reclaimer, Usage {
  readonly pins = new Pins();
  readonly quota: Quota;
  readonly trash: Trash;
  readonly catalog: Catalog;
  readonly files: Files;
  readonly leases: Leases;
  readonly leftovers: Leftovers;
  evictionCount = 0;
  private readonly openedAtMs = performance.now();
  private refreshedAtMs = 0;
  private isStopping = false;
  private readonly leaseSync = new Alarm(systemClock);
  private readonly closing = new AbortController();

  private constructor(
    readonly layout: Layout,
    private readonly unlock: () => void,
    private readonly options: StoreOptions,
  ) {
    this.quota = new Quota(options.quotaBytes, this);
    this.trash = new Trash(layout, this.quota, options.removeTree, options.log);
    this.catalog = new Catalog(layout, this.quota, this.trash);
    this.files = new Files(layout, this.catalog, this.trash, options.pool, options.log);
    this.leftovers = new Leftovers(this.trash, this.quota, options.pool);
    this.leases = new Leases(layout.journal('leases'), () =>
      this.leaseSync.ensure(LEASE_SYNC_MS, () => this.leases.sync().catch(this.logFailedChore)),
    );
  }

  static async open(options: StoreOptions): Promise<Store> {
    try {
      const layout = await Layout.prepare(options.cacheDir);
      const unlock = await tryLock(layout.lock);
      if (!unlock) {
        throw new DcacheError(
          'CACHE_TAKEN',
          `another agent is using the cache ${options.cacheDir}; give each its own --cache-dir`,
        );
      }
      await admit(layout, options.audience);
      const store = new Store(layout, unlock, options);
      await store.catalog.recover(store.leftovers.recover(layout));
      if (store.excessBytes > 0) await store.shrinkToQuota();
      void store.keepUpUntilClosed();
      return store;
    } catch (error) {
      const failure = classify(error, `cannot use ${options.cacheDir} as the cache`);
      throw hasCode(failure, 'BUG', 'CACHE_TAKEN')
        ? failure
        : new DcacheError('CONFIG', failure.message, { cause: error });
    }
  }

  /** Somebody has deleted the cache from under this agent, lock and all. */
  get isGone(): boolean {
    return !existsSync(this.layout.lock);
  }

  /** A place for a new file. `label` names it in errors. With a key, it resumes a verified leftover, and may become one. */
  stage(name: string, label: string, expectedBytes = 0, key?: string): Staging {
    const resumed = key === undefined ? undefined : this.leftovers.take(key);
    return new Staging({
      directory: key === undefined ? this.layout.scratch() : `${this.layout.scratch()}_${key}`,
      name,
      expectedBytes,
      claim: this.quota.claim(label, resumed?.chargedBytes),
      resumed,
      isWorthKeeping: () => this.isStopping,
    });
  }

  /** From now on, what transfers have received stays on disk when they fail, for the next run to resume. */
  keepPartialFiles(): void {
    this.isStopping = true;
  }

  /** Whether the entry may not be evicted, as of the last `refresh`. */
  isInUse(cid: string): boolean {
    const isHeld = (cid: string) => this.pins.pinned.has(cid) || this.leases.leased.has(cid);
    return isHeld(cid) || this.dependentsOf(cid).some((dependent) => isHeld(dependent.cid));
  }

  dependentsOf(cid: string): Entry[] {
    return this.catalog.dependentsOf(cid);
  }

  /** An entry counts as used for as long as it is seen to be leased, so the one released longest ago goes first. */
  async refresh(): Promise<void> {
    await this.leases.sweep();
    this.refreshedAtMs = timeOfUseMs();
    for (const entry of this.entriesOf(this.leases.leased.cids())) this.catalog.touch(entry);
    this.catalog.clearRemains((cid) => this.isInUse(cid));
  }

  /** Whatever a new `refresh` would find released was in use at the last one, and so would go after these. */
  evictLongUnused(wantedBytes: number): boolean {
    return this.evict(wantedBytes, wantedBytes, this.refreshedAtMs);
  }

  evict(wantedBytes: number, leastBytes: number, usedBeforeMs = Infinity): boolean {
    const { catalog, leftovers } = this;
    const oldest = catalog.leastRecentlyUsedFirst();
    const { victims, freedBytes } = chooseVictims(oldest, this, wantedBytes - leftovers.bytes, usedBeforeMs);
    if (leftovers.bytes + freedBytes < leastBytes) return false;
    leftovers.discardAll();
    for (const victim of victims) catalog.drop(victim);
    this.evictionCount += victims.size;
    return true;
  }

  async isLeased(cid: string): Promise<boolean> {
    await this.leases.sweep();
    return this.leases.leased.has(cid);
  }

  /** Drops an entry that turned out to be of no use, unless somebody else has a use for it. */
  disown(entry: Entry): void {
    this.pins.whenFree(entry.cid, () => {
      if (!entry.tree && !this.isInUse(entry.cid)) this.catalog.drop(entry);
    });
  }

  diskFreeBytes(): number {
    const { bavail, bsize, blocks } = statfsSync(this.layout.cacheDir);
    // Some file systems have no size at all.
    return blocks > 0 ? bavail * bsize - DISK_RESERVE_BYTES : Infinity;
  }

  holders(): { who: string; bytes: number }[] {
    const cidsByHolder = new Map<string, string[]>();
    for (const lease of this.leases.all()) {
      const cids = cidsByHolder.get(holderOf(lease)) ?? [];
      for (const cid of lease.cids) cids.push(cid);
      cidsByHolder.set(holderOf(lease), cids);
    }
    const onlyPinned = [...this.pins.pinned.cids()].filter((cid) => !this.leases.leased.has(cid));
    cidsByHolder.set('fetches in progress, this one included', onlyPinned);
    return [...cidsByHolder].map(([who, cids]) => ({ who, bytes: bytesOf(this.entriesOf(cids)) }));
  }

  async close(): Promise<void> {
    this.closing.abort();
    await this.trash.emptied();
    try {
      await this.catalog.recordUses();
    } finally {
      this.catalog.close();
      this.leases.close();
      this.leaseSync.clear();
      this.unlock();
    }
  }

  private get excessBytes(): number {
    return this.quota.usedBytes - this.quota.limitBytes;
  }

  /** The quota may have been lowered since the last run. */
  private async shrinkToQuota(): Promise<void> {
    await this.refresh();
    this.evict(this.excessBytes, 0);
    await this.trash.emptied();
  }

  private entriesOf(cids: Iterable<string>): Entry[] {
    return [...withNeeds(cids, this.catalog.entries)].flatMap((cid) => this.catalog.entries.get(cid) ?? []);
  }

  private readonly logFailedChore = (err: unknown) => this.options.log.error({ err }, 'cannot look after the cache');

  private async keepUpUntilClosed(): Promise<void> {
    while (await sleep(UPKEEP_MS, true, { signal: this.closing.signal, ref: false }).catch(() => false)) {
      await this.keepUp().catch(this.logFailedChore);
    }
  }

  private async keepUp(): Promise<void> {
    if (performance.now() - this.openedAtMs > KEEP_LEFTOVERS_MS) this.leftovers.discardAll();
    await (this.excessBytes > 0 ? this.shrinkToQuota() : this.refresh());
    await this.catalog.recordUses();
    await this.files.syncAll(this.closing.signal);
  }
}

function bytesOf(entries: readonly Entry[]): number {
  return entries.reduce((total, entry) => total + totalDiskBytes(entry), 0);
}
