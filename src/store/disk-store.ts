/** Implements `Store` in a cache directory. Its parts reach each other through it, and ask it what is in use. */

import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { classify, DcacheError, hasCode } from '../api/errors.ts';
import type { BlockPool } from '../content/block.ts';
import { type AccessPolicy, applyAccessPolicy } from './access-policy.ts';
import { CacheLayout } from './cache-layout.ts';
import { isLocked, tryLock } from './cache-lock.ts';
import { PartialDownloads } from './downloads/partial-downloads.ts';
import { Staging } from './downloads/staging.ts';
import { Journal } from './durability/journal.ts';
import { Syncs } from './durability/syncs.ts';
import { Catalog, timeOfUseMs } from './entries/catalog.ts';
import { type Entry, entrySchema } from './entries/entry.ts';
import { RandomCidMigration } from './entries/random-cids.ts';
import { StoredFiles } from './entries/stored-files.ts';
import { StoredTrees } from './entries/stored-trees.ts';
import { listingOf } from './entry-descriptions.ts';
import { Leases } from './retention/leases.ts';
import { type LockRecord, Locks, lockRecordSchema } from './retention/locks.ts';
import { Pins } from './retention/pins.ts';
import { Disk, freeInodesToStart, INODES_TO_START, isDiskFull } from './space/disk.ts';
import { Evictor } from './space/evictor.ts';
import { Quota } from './space/quota.ts';
import { type RemoveTree, Trash } from './space/trash.ts';
import type { Store } from './store.ts';

const UPKEEP_MS = 30_000;
/** A task whose agent restarted asks again within seconds, and a requeued job within minutes. */
const KEEP_PARTIAL_DOWNLOADS_MS = 10 * 60_000;

interface StoreOptions {
  cacheDir: string;
  quotaBytes: number;
  /** Unset for a private cache. */
  accessPolicy?: AccessPolicy;
  pool: BlockPool;
  removeTree: RemoveTree;
  log: Logger;
}

export class DiskStore implements Store {
  readonly pins = new Pins();
  readonly evictor = new Evictor(this);
  readonly disk = new Disk(this);
  readonly trash = new Trash(this);
  readonly syncs = new Syncs(this);
  readonly partialDownloads = new PartialDownloads(this);
  readonly quota: Quota;
  readonly catalog: Catalog;
  readonly files = new StoredFiles(this);
  readonly trees: StoredTrees;
  readonly leases: Leases;
  readonly locks: Locks;
  readonly pin: Store['pin'] = (owner) => this.pins.open(owner);
  readonly verifyPartial: Store['verifyPartial'] = (key) => this.partialDownloads.verify(key);
  readonly stage: Store['stage'] = (...file) => new Staging(this, ...file);
  readonly requireRoom: Store['requireRoom'] = (label, need, pins) => this.evictor.requireRoom(label, need, pins);
  readonly sync: Store['sync'] = (cid) => this.syncs.promisedCopy(cid);
  readonly purge: Store['purge'] = (matches) => this.evictor.purge(matches);
  readonly list: Store['list'] = () => listingOf(this);
  giveUpPromises: Store['giveUpPromises'];
  keepsPartialFiles = false;
  evictedCount = 0;
  refreshedAtMs = 0;
  private readonly journal: Journal<Entry>;
  private readonly lockJournal: Journal<LockRecord>;
  private readonly closing = new AbortController();

  private constructor(
    readonly layout: CacheLayout,
    private readonly unlock: () => void,
    readonly options: StoreOptions,
  ) {
    this.quota = new Quota(options.quotaBytes, this);
    this.journal = new Journal(layout.journal('entries'), entrySchema);
    this.catalog = new Catalog(this, this.journal);
    this.leases = new Leases(this);
    this.lockJournal = new Journal(layout.journal('locks'), lockRecordSchema, { onWrite: this.syncs.recordsSoon });
    this.locks = new Locks(this.lockJournal);
    this.trees = new StoredTrees(this);
  }

  static async open(options: StoreOptions): Promise<DiskStore> {
    try {
      const layout = await CacheLayout.prepare(options.cacheDir);
      const unlock = await DiskStore.lock(layout, options);
      const remedy = 'give each its own --cache-dir';
      if (!unlock)
        throw new DcacheError('CACHE_TAKEN', `another agent is using the cache ${options.cacheDir}; ${remedy}`);
      await applyAccessPolicy(layout, options.accessPolicy);
      const store = new DiskStore(layout, unlock, options);
      await store.recover();
      if (store.quota.excessBytes > 0) await store.shrinkToQuota();
      store.disk.keepSpareFiles();
      void store.runUpkeep();
      return store;
    } catch (error) {
      const failure = classify(error, `cannot use ${options.cacheDir} as the cache`);
      throw hasCode(failure, 'BUG', 'CACHE_TAKEN')
        ? failure
        : new DcacheError('CONFIG', failure.message, { cause: error });
    }
  }

  private static async lock(layout: CacheLayout, options: StoreOptions): Promise<(() => void) | undefined> {
    freeInodesToStart(layout);
    try {
      return await tryLock(layout.lock);
    } catch (error) {
      if (!isDiskFull(error)) throw error;
    }
    if (await isLocked(layout.lock)) return undefined;
    // The lock needs an inode that only an eviction can free. Until then no other agent can take it either.
    const unlocked = new DiskStore(layout, () => {}, options);
    await unlocked.recover().finally(() => unlocked.close());
    return tryLock(layout.lock);
  }

  get isGone(): boolean {
    return !existsSync(this.layout.lock);
  }

  /** Whether a pin or a lease is on the entry, or on a tree that links to it, as of the last `refresh`. */
  isInUse(cid: string): boolean {
    const isUsed = (cid: string) => this.pins.pinned.has(cid) || this.leases.leased.has(cid);
    return isUsed(cid) || this.catalog.dependentsOf(cid).some((dependent) => isUsed(dependent.cid));
  }

  async inUse(entries: readonly Entry[]): Promise<Entry[]> {
    await this.refresh();
    return entries.filter(({ cid }) => this.isInUse(cid) || this.locks.has(cid));
  }

  dropIfUnused(entry: Entry): void {
    this.pins.whenFree(entry.cid, () => {
      if (!entry.tree && !this.isInUse(entry.cid)) this.evictor.drop(entry);
    });
  }

  /** Forgets the leases and locks that have ended. Leased entries count as used now, which puts them last to go. */
  async refresh(): Promise<void> {
    await this.leases.sweep();
    this.locks.sweep();
    this.refreshedAtMs = timeOfUseMs();
    for (const entry of this.catalog.entriesFor(this.leases.leased.cids())) this.catalog.touch(entry);
    await this.pins.waitForPeers();
    this.catalog.clearDamaged((cid) => this.isInUse(cid));
    this.trees.replaced.discardUnused();
    this.trash.forgetDeleted();
  }

  health() {
    this.trash.forgetDeleted();
    return { freeInodes: this.disk.freeInodes(), undeleted: this.trash.undeleted };
  }

  totals() {
    const { usedBytes, limitBytes } = this.quota;
    return { usedBytes, quotaBytes: limitBytes, entryCount: this.catalog.entries.size };
  }

  async close(): Promise<void> {
    this.closing.abort();
    this.syncs.stop();
    this.leases.taskPaths.close();
    await this.trash.emptied();
    try {
      await this.catalog.recordUses();
    } finally {
      for (const part of [this.journal, this.leases, this.lockJournal, this.trees.replaced]) part.close();
      this.unlock();
    }
  }

  private async recover(): Promise<void> {
    await new RandomCidMigration(this, this.journal).run();
    await this.catalog.recover(new Set([...this.partialDownloads.recover(), ...this.trees.replaced.recover()]));
    this.leases.recover();
    await this.disk.keepInodesFree(INODES_TO_START);
  }

  /** Does the periodic work in the background, so that no task waits for it. */
  private async runUpkeep(): Promise<void> {
    const { signal } = this.closing;
    const beganAtMs = performance.now();
    const runOnce = async () => {
      if (performance.now() - beganAtMs > KEEP_PARTIAL_DOWNLOADS_MS) this.partialDownloads.discardAll();
      await (this.quota.excessBytes > 0 ? this.shrinkToQuota() : this.refresh());
      await this.catalog.recordUses();
      await this.syncs.allFiles();
      if (signal.aborted) return;
      this.disk.keepSpareFiles();
      await this.trash.retryOne();
    };
    while (await sleep(UPKEEP_MS, true, { signal, ref: false }).catch(() => false))
      await runOnce().catch(this.logFailure);
  }

  /** The quota may have been lowered since the last run. */
  private async shrinkToQuota(): Promise<void> {
    await this.refresh();
    this.evictor.evict(this.quota.excessBytes, 0);
    await this.trash.emptied();
  }

  readonly logFailure = (err: unknown) => this.options.log.error({ err }, 'cannot look after the cache');
}
