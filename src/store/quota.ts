/** The ledger of disk space. Room is claimed before it is written to, and comes back only once a deletion has ended. */
import { DcacheError } from '../api/errors.ts';
import { Condition, unlessAborted } from '../async/waiting.ts';
import { formatSize } from '../config/units.ts';

/** Something that keeps room from being freed. */
export interface Holder {
  readonly who: string;
  readonly bytes: number;
  /** What would free the room, as a clause of advice. */
  readonly remedy: string;
  /** Thousands of leases or locks may hold the same entries, so only the largest of each kind are named. */
  readonly kind?: 'lease' | 'lock';
}

const MAX_NAMED_OF_A_KIND = 3;
export const FETCH_LESS = 'fetch less at one time';

/** What the ledger needs from the store when it is full. */
export interface Reclaimer {
  /** Evicts `wantedBytes` if it can tell what should go without a `refresh`, which looks at every lease. */
  evictLongUnused(wantedBytes: number): boolean;
  /** Finds out which leases have ended. */
  refresh(): Promise<void>;
  /** Starts deleting unused entries until `wantedBytes` are on their way back, unless even `leastBytes` are not there. */
  evict(wantedBytes: number, leastBytes: number): boolean;
  /** Evicts promised copies that other nodes keep, if that can make up `wantedBytes`. Resolves with whether any went. */
  evictLocked(wantedBytes: number): Promise<boolean>;
  diskFreeBytes(): number;
  /** What is in use, and how much of the quota that is. */
  holders(): Holder[];
}

/** The room of something that is being written. */
export interface Reservation {
  /** Aborts, with NO_ROOM, if an older claim needs the room. The owner must then clean up and release. */
  readonly revoked: AbortSignal;
  /** `besideBytes` are those of entries that must stay in the cache with it, as an archive must with its tree. */
  growTo(totalBytes: number, besideBytes?: number): Promise<void>;
  /** Whether growing would evict nothing. */
  hasRoomFor(totalBytes: number): boolean;
  /** Leaves this much charged, by default all, for the caller to give back. Returns the amount. */
  keep(bytes?: number): number;
  release(): void;
  /** A yielding claim, such as a replica's, counts as younger than all others. */
  setYielding(yields: boolean): void;
}

interface Account {
  readonly label: string;
  readonly revocation: AbortController;
  bytes: number;
  yields: boolean;
}

export class Quota {
  usedBytes = 0;
  /** Oldest first. */
  private readonly accounts = new Set<Account>();
  private deletingBytes = 0;
  private readonly changed = new Condition();

  constructor(
    readonly limitBytes: number,
    private readonly reclaimer: Reclaimer,
  ) {}

  /** `label` says what the room is for, in the error if there is none. `chargedBytes` of it are counted already. */
  reserve(label: string, chargedBytes = 0): Reservation {
    const account = { label, revocation: new AbortController(), bytes: chargedBytes, yields: false };
    this.accounts.add(account);
    return {
      revoked: account.revocation.signal,
      growTo: (totalBytes, besideBytes = 0) => this.grow(account, totalBytes, besideBytes),
      hasRoomFor: (totalBytes) => totalBytes - account.bytes <= this.freeBytes() + this.returningBytes(),
      keep: (bytes = account.bytes) => {
        account.bytes -= bytes;
        return bytes;
      },
      setYielding: (yields) => {
        account.yields = yields;
      },
      release: () => {
        if (this.accounts.delete(account)) this.charge(-account.bytes);
      },
    };
  }

  charge(bytes: number): void {
    this.usedBytes += bytes;
    this.changed.notify();
  }

  /** Room whose deletion fails stays charged. */
  async giveBack(bytes: number, deletion: Promise<unknown>): Promise<void> {
    this.deletingBytes += bytes;
    try {
      await deletion;
      this.usedBytes -= bytes;
    } finally {
      this.deletingBytes -= bytes;
      this.changed.notify();
    }
  }

  /** The room that no entry takes: what is free, what is being deleted, and what files that are arriving have claimed. */
  unstoredBytes(): number {
    return this.freeBytes() + this.deletingBytes + sum([...this.accounts]);
  }

  /** The error for something that needs `totalBytes` in all, of which it has claimed `ownBytes`. */
  noRoom(label: string, totalBytes: number, ownBytes = 0): DcacheError {
    const need = `${label} needs at least ${formatSize(totalBytes)}`;
    const quota = formatSize(this.limitBytes);
    if (totalBytes > this.limitBytes) {
      return new DcacheError('NO_ROOM', `${need}, but the whole quota is ${quota}. Raise the agent's --quota.`);
    }
    const freeBytes = this.freeBytes();
    const roomBytes = Math.max(0, freeBytes) + this.usedBytes;
    if (totalBytes > roomBytes) {
      const problem = `${need}, but the cache's disk has room for only ${formatSize(roomBytes)}`;
      return new DcacheError('NO_ROOM', `${problem}. Free some of the disk, or move --cache-dir.`);
    }
    const arrivingBytes = sum([...this.accounts]) - ownBytes;
    const arriving = { who: 'files that are still arriving', bytes: arrivingBytes, remedy: FETCH_LESS };
    const holders: Holder[] = [...this.reclaimer.holders(), arriving].filter(({ bytes }) => bytes > 0);
    const counts = { lease: 0, lock: 0 };
    const largest = holders
      .sort((a, b) => b.bytes - a.bytes)
      .filter(({ kind }) => !kind || ++counts[kind] <= MAX_NAMED_OF_A_KIND);
    const names = largest.map(({ who, bytes }) => `${who} (${formatSize(bytes)})`);
    const held = `held by ${names.join(', ') || 'nothing'}${holders.length > largest.length ? ' and others' : ''}`;
    const [problem, remedy] =
      freeBytes < this.limitBytes - this.usedBytes
        ? [
            `the cache's disk has only ${formatSize(Math.max(0, freeBytes))} free, and the cache is ${held}`,
            'free some of the disk',
          ]
        : [`the ${quota} quota is ${held}`, "raise the agent's --quota"];
    const advice = [...new Set(largest.map((holder) => holder.remedy)), remedy].join(', or ');
    return new DcacheError('NO_ROOM', `${need}, but ${problem}. ${advice.replace(/./, (c) => c.toUpperCase())}.`);
  }

  private async grow(account: Account, totalBytes: number, besideBytes: number): Promise<void> {
    const { signal } = account.revocation;
    const excessBytes = () => totalBytes - account.bytes - this.freeBytes();
    const shortfallBytes = () => excessBytes() - this.returningBytes();
    const noRoom = () => this.noRoom(account.label, totalBytes + besideBytes, account.bytes);
    while (totalBytes > account.bytes && excessBytes() > 0) {
      if (totalBytes + besideBytes > this.limitBytes) throw noRoom();
      if (shortfallBytes() > 0 && !this.reclaimer.evictLongUnused(shortfallBytes())) await this.reclaimer.refresh();
      signal.throwIfAborted();
      if (shortfallBytes() > 0 && !(await this.makeRoom(account, shortfallBytes))) throw noRoom();
      // Only deletions are waited for. Waiting for another request could be waiting for ever.
      await this.changed.until(() => excessBytes() <= 0 || shortfallBytes() > 0, signal);
    }
    signal.throwIfAborted();
    if (totalBytes <= account.bytes || !this.accounts.has(account)) return;
    const growthBytes = totalBytes - account.bytes;
    account.bytes = totalBytes;
    this.charge(growthBytes);
  }

  /**
   * Room is taken from unused entries, from replicas that are arriving, from promised copies, and from younger requests,
   * in that order. A replica takes only from the first two. Resolves with false if all of that would not help.
   */
  private async makeRoom(account: Account, shortfallBytes: () => number): Promise<boolean> {
    const replicas = this.youngerThan(account).filter(({ yields }) => yields);
    if (this.evictAndRevoke(replicas, shortfallBytes)) return true;
    if (account.yields) return false;
    const evicting = this.reclaimer.evictLocked(shortfallBytes() - sum(replicas));
    if ((await unlessAborted(evicting, account.revocation.signal)) || shortfallBytes() <= 0) return true;
    return this.evictAndRevoke(this.youngerThan(account), shortfallBytes);
  }

  /** Those with room to give, youngest first. */
  private youngerThan(account: Account): Account[] {
    const accounts = [...this.accounts].sort((a, b) => Number(a.yields) - Number(b.yields));
    const younger = accounts.slice(accounts.indexOf(account) + 1);
    return younger.filter((other) => !isRevoked(other) && other.bytes > 0).reverse();
  }

  /** Evicts, and if that is not enough fails these claims in turn. Does neither, and says so, if it would not help. */
  private evictAndRevoke(accounts: readonly Account[], shortfallBytes: () => number): boolean {
    if (!this.reclaimer.evict(shortfallBytes(), shortfallBytes() - sum(accounts))) return false;
    for (const victim of accounts) {
      if (shortfallBytes() > 0) victim.revocation.abort(this.noRoom(victim.label, victim.bytes, victim.bytes));
    }
    return true;
  }

  /** A disk that is smaller than the quota makes a smaller quota. */
  private freeBytes(): number {
    return Math.min(this.limitBytes - this.usedBytes, this.reclaimer.diskFreeBytes());
  }

  private returningBytes(): number {
    return this.deletingBytes + sum([...this.accounts].filter(isRevoked));
  }
}

function isRevoked(account: Account): boolean {
  return account.revocation.signal.aborted;
}

function sum(accounts: readonly Account[]): number {
  return accounts.reduce((total, { bytes }) => total + bytes, 0);
}
