/** The ledger of disk space. Room is claimed before it is written to, and comes back only once a deletion has ended. */
import { DcacheError } from '../model/errors.ts';
import { formatSize } from '../model/units.ts';
import { Condition } from '../model/waiting.ts';

/** Something that keeps room from being freed. */
export interface Holder {
  readonly who: string;
  readonly bytes: number;
  /** What would free the room, as a clause of advice. */
  readonly remedy: string;
  /** Thousands of leases may hold the same entries, so only the largest are named. */
  readonly isLease?: boolean;
}

const MAX_LEASES_NAMED = 3;
export const FETCH_LESS = 'fetch less at one time';

/** What the ledger needs from the store when it is full. */
export interface Reclaimer {
  /** Evicts `wantedBytes` if it can tell what should go without a `refresh`, which looks at every lease. */
  evictLongUnused(wantedBytes: number): boolean;
  /** Finds out which leases have ended. */
  refresh(): Promise<void>;
  /** Starts deleting unused entries until `wantedBytes` are on their way back, unless even `leastBytes` are not there. */
  evict(wantedBytes: number, leastBytes: number): boolean;
  diskFreeBytes(): number;
  /** What is in use, and how much of the quota that is. */
  holders(): Holder[];
}

/** The room of something that is being written. */
export interface Claim {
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
  claim(label: string, chargedBytes = 0): Claim {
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
    const arrivingBytes = sum([...this.accounts]) - ownBytes;
    const arriving = { who: 'files that are still arriving', bytes: arrivingBytes, remedy: FETCH_LESS };
    const holders: Holder[] = [...this.reclaimer.holders(), arriving].filter(({ bytes }) => bytes > 0);
    let leaseCount = 0;
    const largest = holders
      .sort((a, b) => b.bytes - a.bytes)
      .filter(({ isLease }) => !isLease || ++leaseCount <= MAX_LEASES_NAMED);
    const names = largest.map(({ who, bytes }) => `${who} (${formatSize(bytes)})`);
    const held = `held by ${names.join(', ') || 'nothing'}${holders.length > largest.length ? ' and others' : ''}`;
    const freeBytes = this.freeBytes();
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
      if (shortfallBytes() > 0 && !this.makeRoom(account, shortfallBytes)) throw noRoom();
      // Only deletions are waited for. Waiting for another request could be waiting for ever.
      await this.changed.until(() => excessBytes() <= 0 || shortfallBytes() > 0, signal);
    }
    signal.throwIfAborted();
    if (totalBytes <= account.bytes || !this.accounts.has(account)) return;
    const growthBytes = totalBytes - account.bytes;
    account.bytes = totalBytes;
    this.charge(growthBytes);
  }

  /** Evicts, and if that is not enough fails the youngest requests. Does neither, and says so, if it would not help. */
  private makeRoom(account: Account, shortfallBytes: () => number): boolean {
    const accounts = [...this.accounts].sort((a, b) => Number(a.yields) - Number(b.yields));
    const younger = accounts
      .slice(accounts.indexOf(account) + 1)
      .filter((other) => !isRevoked(other) && other.bytes > 0);
    if (!this.reclaimer.evict(shortfallBytes(), shortfallBytes() - sum(younger))) return false;
    for (const victim of younger.reverse()) {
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
