/** The ledger of disk space. Room is claimed before it is written to, and comes back only once a deletion has ended. */
import { DcacheError } from '../model/errors.ts';
import { formatSize } from '../model/units.ts';
import { Condition } from '../model/waiting.ts';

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
  holders(): { who: string; bytes: number }[];
}

/** The room of something that is being written. */
export interface Claim {
  /** Aborts, with NO_ROOM, if an older claim needs the room. The owner must then clean up and release. */
  readonly revoked: AbortSignal;
  growTo(totalBytes: number): Promise<void>;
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
      growTo: (totalBytes) => this.grow(account, totalBytes),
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

  private async grow(account: Account, totalBytes: number): Promise<void> {
    const { signal } = account.revocation;
    const excessBytes = () => totalBytes - account.bytes - this.freeBytes();
    const shortfallBytes = () => excessBytes() - this.returningBytes();
    while (totalBytes > account.bytes && excessBytes() > 0) {
      if (totalBytes > this.limitBytes) throw this.noRoom(account, totalBytes);
      if (shortfallBytes() > 0 && !this.reclaimer.evictLongUnused(shortfallBytes())) await this.reclaimer.refresh();
      signal.throwIfAborted();
      if (shortfallBytes() > 0) this.makeRoom(account, totalBytes, shortfallBytes);
      // Only deletions are waited for. Waiting for another request could be waiting for ever.
      await this.changed.until(() => excessBytes() <= 0 || shortfallBytes() > 0, signal);
    }
    signal.throwIfAborted();
    if (totalBytes <= account.bytes || !this.accounts.has(account)) return;
    const growthBytes = totalBytes - account.bytes;
    account.bytes = totalBytes;
    this.charge(growthBytes);
  }

  /** Evicts, and if that is not enough fails the youngest requests. Does neither if it would not help. */
  private makeRoom(account: Account, totalBytes: number, shortfallBytes: () => number): void {
    const accounts = [...this.accounts].sort((a, b) => Number(a.yields) - Number(b.yields));
    const younger = accounts
      .slice(accounts.indexOf(account) + 1)
      .filter((other) => !isRevoked(other) && other.bytes > 0);
    if (!this.reclaimer.evict(shortfallBytes(), shortfallBytes() - sum(younger)))
      throw this.noRoom(account, totalBytes);
    for (const victim of younger.reverse()) {
      if (shortfallBytes() > 0) victim.revocation.abort(this.noRoom(victim, victim.bytes));
    }
  }

  /** A disk that is smaller than the quota makes a smaller quota. */
  private freeBytes(): number {
    return Math.min(this.limitBytes - this.usedBytes, this.reclaimer.diskFreeBytes());
  }

  private returningBytes(): number {
    return this.deletingBytes + sum([...this.accounts].filter(isRevoked));
  }

  private noRoom(account: Account, totalBytes: number): DcacheError {
    const need = `${account.label} needs at least ${formatSize(totalBytes)}`;
    const quota = formatSize(this.limitBytes);
    if (totalBytes > this.limitBytes) {
      return new DcacheError('NO_ROOM', `${need}, but the whole quota is ${quota}. Raise the agent's --quota.`);
    }
    const arriving = { who: 'files that are still arriving', bytes: sum([...this.accounts]) - account.bytes };
    const holders = [...this.reclaimer.holders(), arriving].filter(({ bytes }) => bytes > 0);
    const largest = holders.sort((a, b) => b.bytes - a.bytes).slice(0, 3);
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
    const advice = `Remove finished tasks' directories and release their leases (see "dcache-p2p ls"), or ${remedy}.`;
    return new DcacheError('NO_ROOM', `${need}, but ${problem}. ${advice}`);
  }
}

function isRevoked(account: Account): boolean {
  return account.revocation.signal.aborted;
}

function sum(accounts: readonly Account[]): number {
  return accounts.reduce((total, { bytes }) => total + bytes, 0);
}
