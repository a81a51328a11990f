/** A node's cache: opens it, keeps it within its quota, and looks after it in the background. */
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { classify, DcacheError, hasCode } from '../api/errors.ts';
import type { BlockPool } from '../content/block.ts';
import { type AccessPolicy, admit } from './access-policy.ts';
import { CacheLayout } from './cache-layout.ts';
import { isLocked, tryLock } from './cache-lock.ts';
import { Catalog, timeOfUseMs } from './catalog.ts';
import { Disk, freeInodesToStart, INODES_TO_START } from './disk.ts';
import { isDiskFull } from './disk-full.ts';
import { type Entry, entrySchema } from './entry.ts';
import { chooseVictims, type Usage, victimsFor, withNeeds } from './eviction.ts';
import { Files } from './files.ts';
import { holdersOf } from './holders.ts';
import { Journal } from './journal.ts';
import { Leases } from './leases.ts';
import { type LockRecord, Locks, lockRecordSchema } from './locks.ts';
import { PartialDownloads } from './partial-downloads.ts';
import { type PinSet, Pins } from './pins.ts';
import { type Holder, Quota, type Reclaimer } from './quota.ts';
import { RandomCidMigration } from './random-cids.ts';
import { ReplacedTrees } from './replaced-trees.ts';
import { diskBytesOf, Staging } from './staging.ts';
import { Syncs } from './syncs.ts';
import { TaskPaths } from './task-paths.ts';
import { type RemoveTree, Trash } from './trash.ts';

/** How often files are synced and leases looked at. A waiting task never pays for either. */
const UPKEEP_MS = 30_000;
/** A task whose agent restarted asks again within seconds, and a requeued job within minutes. */
const KEEP_LEFTOVERS_MS = 10 * 60_000;
/** Each takes a round trip to another node. */
const CONCURRENT_GIVING_UP = 16;

export interface StoreOptions {
  cacheDir: string;
  quotaBytes: number;
  /** Unset for a private cache. */
  audience?: AccessPolicy;
  pool: BlockPool;
  removeTree: RemoveTree;
  log: Logger;
}

/** What a directory takes in the cache. Each file has the key under which it would be cached. */
export interface DirectoryNeed {
  readonly pack: { readonly key: string; readonly sizeBytes: number };
  /** The large files. */
  readonly parts: readonly DirectoryNeed['pack'][];
  /** Zero if it is not to be unpacked. */
  readonly treeBytes: number;
}

export class Store implements Reclaimer, Usage {
  readonly pins = new Pins();
  readonly taskPaths = new TaskPaths();
  readonly disk: Disk;
  readonly quota: Quota;
  readonly trash: Trash;
  readonly catalog: Catalog;
  readonly files: Files;
  readonly syncs: Syncs;
  readonly leases: Leases;
  readonly locks: Locks;
  readonly partialDownloads: PartialDownloads;
  readonly replacedTrees: ReplacedTrees;
  evictionCount = 0;
  /** Set if there is a cluster. Resolves with whether this node's promises on the file have passed to another. */
  giveUpPromises: ((cid: string) => Promise<boolean>) | undefined;
  private readonly journal: Journal<Entry>;
  private readonly lockJournal: Journal<LockRecord>;
  private readonly openedAtMs = performance.now();
  private refreshedAtMs = 0;
  private isStopping = false;
  private readonly closing = new AbortController();

  private constructor(
    readonly layout: CacheLayout,
    private readonly unlock: () => void,
    private readonly options: StoreOptions,
  ) {
    this.disk = new Disk(layout, (count) => this.evictOldest(count));
    this.quota = new Quota(options.quotaBytes, this);
    this.trash = new Trash(layout, this.quota, options.removeTree, options.log);
    this.journal = new Journal(layout.journal('entries'), entrySchema);
    this.catalog = new Catalog(layout, this.journal, this.quota, this.trash);
    this.files = new Files(layout, this.catalog, this.trash, options.pool, options.log);
    this.syncs = new Syncs(layout, this.catalog, this.files, this.logFailedChore);
    this.partialDownloads = new PartialDownloads(this.trash, this.quota, options.pool);
    this.leases = new Leases(layout.journal('leases'), {
      taskPaths: this.taskPaths,
      currentCid: (cid) => this.catalog.currentCid(cid),
      onWrite: this.syncs.recordsSoon,
    });
    this.lockJournal = new Journal(layout.journal('locks'), lockRecordSchema, { onWrite: this.syncs.recordsSoon });
    this.locks = new Locks(this.lockJournal);
    this.replacedTrees = new ReplacedTrees(layout, this.catalog, this.leases, this.pins);
  }

  static async open(options: StoreOptions): Promise<Store> {
    try {
      const layout = await CacheLayout.prepare(options.cacheDir);
      const unlock = await Store.lock(layout, options);
      if (!unlock) {
        throw new DcacheError(
          'CACHE_TAKEN',
          `another agent is using the cache ${options.cacheDir}; give each its own --cache-dir`,
        );
      }
      await admit(layout, options.audience);
      const store = new Store(layout, unlock, options);
      await store.recover();
      if (store.excessBytes > 0) await store.shrinkToQuota();
      store.disk.keepSpareFiles();
      void store.keepUpUntilClosed();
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
    const unlocked = new Store(layout, () => {}, options);
    await unlocked.recover().finally(() => unlocked.close());
    return tryLock(layout.lock);
  }

  /** Somebody has deleted the cache from under this agent, lock and all. */
  get isGone(): boolean {
    return !existsSync(this.layout.lock);
  }

  /** A place for a new file. `label` names it in errors. With a key, it resumes a verified leftover, and may become one. */
  stage(name: string, label: string, expectedBytes = 0, key?: string): Staging {
    const resumed = key === undefined ? undefined : this.partialDownloads.take(key);
    return new Staging({
      directory: key === undefined ? this.layout.scratch() : `${this.layout.scratch()}_${key}`,
      name,
      label,
      expectedBytes,
      disk: this.disk,
      claim: this.quota.reserve(label, resumed?.chargedBytes),
      resumed,
      isWorthKeeping: () => this.isStopping,
    });
  }

  /**
   * Throws NO_ROOM, having evicted nothing, if a directory cannot fit. Its files claim their room one by one, and would
   * find that out only after evicting all that they could. Pins those that are here, so that the others do not evict them.
   */
  async requireRoom(label: string, { pack, parts, treeBytes }: DirectoryNeed, pins: PinSet): Promise<void> {
    const { catalog, quota } = this;
    for (let isFresh = false; ; isFresh = true) {
      const sizes = new Map([pack, ...parts].map(({ key, sizeBytes }) => [catalog.currentCid(key), sizeBytes]));
      // A new version of a directory may have the bytes of one that is in use, and would then share its files.
      const heldSizes = new Set(this.entriesOf(isFresh ? this.leases.leased.cids() : []).map((e) => e.sizeBytes));
      let [totalBytes, missingBytes] = [treeBytes, catalog.byKey(pack.key)?.tree ? 0 : treeBytes];
      for (const [cid, sizeBytes] of sizes) {
        totalBytes += diskBytesOf(sizeBytes);
        if (catalog.entries.has(cid)) pins.add(cid);
        else if (!heldSizes.has(sizeBytes)) missingBytes += diskBytesOf(sizeBytes);
      }
      if (missingBytes === 0 && !isFresh) return;
      if (totalBytes > quota.limitBytes) throw quota.noRoom(label, totalBytes);
      // Another request may be fetching the same files, so what is arriving counts as room.
      const shortBytes = missingBytes - quota.unstoredBytes() - this.partialDownloads.bytes;
      const usage = this.giveUpPromises ? this.withoutLocks() : this;
      if (chooseVictims(catalog.leastRecentlyUsedFirst(), usage, shortBytes, Infinity).freed >= shortBytes) return;
      if (isFresh) throw quota.noRoom(label, totalBytes);
      await this.refresh();
    }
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

  isLocked(cid: string): boolean {
    return this.locks.has(cid);
  }

  dependentsOf(cid: string): Entry[] {
    return this.catalog.dependentsOf(cid);
  }

  /** An entry counts as used for as long as it is seen to be leased, so the one released longest ago goes first. */
  async refresh(): Promise<void> {
    await this.leases.sweep();
    this.locks.sweep();
    this.refreshedAtMs = timeOfUseMs();
    for (const entry of this.entriesOf(this.leases.leased.cids())) this.catalog.touch(entry);
    await this.pins.outlastPeers();
    this.catalog.clearRemains((cid) => this.isInUse(cid));
    this.replacedTrees.discardUnused();
    this.trash.forgetDeleted();
  }

  /** Whatever a new `refresh` would find released was in use at the last one, and so would go after these. */
  evictLongUnused(wantedBytes: number): boolean {
    return this.evict(wantedBytes, wantedBytes, this.refreshedAtMs);
  }

  evict(wantedBytes: number, leastBytes: number, usedBeforeMs = Infinity): boolean {
    const oldest = this.catalog.leastRecentlyUsedFirst();
    const { victims, freed } = chooseVictims(oldest, this, wantedBytes - this.partialDownloads.bytes, usedBeforeMs);
    if (this.partialDownloads.bytes + freed < leastBytes) return false;
    this.dropWithLeftovers(victims);
    return true;
  }

  async evictLocked(wantedBytes: number): Promise<boolean> {
    const { catalog, giveUpPromises } = this;
    const freedWith = (usage: Usage) =>
      this.partialDownloads.bytes + chooseVictims(catalog.leastRecentlyUsedFirst(), usage, wantedBytes, Infinity).freed;
    if (!giveUpPromises || freedWith(this.withoutLocks()) < wantedBytes) return false;
    const neededBytes = wantedBytes - freedWith(this);
    const candidates = [...catalog.leastRecentlyUsedFirst()].filter(({ cid }) => this.isLocked(cid));
    let [freedBytes, pendingBytes] = [0, 0];
    // A lane takes no further copy while those under way would do, but goes on if its own must stay.
    const queue = candidates.values();
    const takeTurns = async () => {
      while (freedBytes + pendingBytes < neededBytes) {
        const entry = queue.next().value;
        if (!entry) return;
        if (this.isInUse(entry.cid)) continue;
        const bytes = diskBytesOf(entry.sizeBytes);
        pendingBytes += bytes;
        const victims = (await giveUpPromises(entry.cid)) ? victimsFor(entry, this) : [];
        pendingBytes -= bytes;
        if (victims.length > 0) freedBytes += bytes;
        this.dropWithLeftovers(new Set(victims));
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_GIVING_UP }, takeTurns));
    return freedBytes > 0;
  }

  /** Drops all of an unused entry, or only its tree if a lock keeps the file. */
  drop(entry: Entry): void {
    if (this.isLocked(entry.cid)) this.catalog.dropTree(entry);
    else this.catalog.drop(entry);
  }

  async isLeased(cid: string): Promise<boolean> {
    await this.refresh();
    return this.leases.leased.has(cid);
  }

  /** Drops an entry that turned out to be of no use, unless somebody else has a use for it. */
  disown(entry: Entry): void {
    this.pins.whenFree(entry.cid, () => {
      if (!entry.tree && !this.isInUse(entry.cid)) this.drop(entry);
    });
  }

  diskFreeBytes(): number {
    return this.disk.freeBytes();
  }

  holders(): Holder[] {
    return holdersOf(this);
  }

  async close(): Promise<void> {
    this.closing.abort();
    this.syncs.stop();
    this.taskPaths.close();
    await this.trash.emptied();
    try {
      await this.catalog.recordUses();
    } finally {
      this.catalog.close();
      this.leases.close();
      this.lockJournal.close();
      this.replacedTrees.close();
      this.unlock();
    }
  }

  private async recover(): Promise<void> {
    const { layout, replacedTrees } = this;
    await new RandomCidMigration(layout, this.journal, replacedTrees, this.options.log).run();
    const scratchToKeep = new Set([...this.partialDownloads.recover(layout), ...replacedTrees.recover()]);
    for (const { diskBytes } of replacedTrees.all()) this.quota.charge(diskBytes);
    await this.catalog.recover(scratchToKeep);
    this.leases.recover();
    await this.disk.keepInodesFree(INODES_TO_START);
  }

  /** For a disk that lacks something which the quota does not count. Resolves once the entries are deleted. */
  private async evictOldest(count: number): Promise<boolean> {
    const oldest = (usedBeforeMs: number) =>
      chooseVictims(this.catalog.leastRecentlyUsedFirst(), this, count, usedBeforeMs, () => 1).victims;
    if (oldest(this.refreshedAtMs).size < count) await this.refresh();
    const victims = oldest(Infinity);
    this.dropWithLeftovers(victims);
    await this.trash.emptied();
    return victims.size > 0;
  }

  private dropWithLeftovers(victims: ReadonlySet<Entry>): void {
    this.partialDownloads.discardAll();
    for (const victim of victims) this.drop(victim);
    this.evictionCount += victims.size;
  }

  private withoutLocks(): Usage {
    return {
      isInUse: (cid) => this.isInUse(cid),
      isLocked: () => false,
      dependentsOf: (cid) => this.dependentsOf(cid),
    };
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
    if (performance.now() - this.openedAtMs > KEEP_LEFTOVERS_MS) this.partialDownloads.discardAll();
    await (this.excessBytes > 0 ? this.shrinkToQuota() : this.refresh());
    await this.catalog.recordUses();
    await this.syncs.allFiles();
    if (this.closing.signal.aborted) return;
    this.disk.keepSpareFiles();
    await this.trash.retryOne();
  }
}
