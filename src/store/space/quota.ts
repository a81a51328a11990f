/** Counts disk space. Room is reserved before it is written to, and comes back only once a deletion has ended. */
import type { DcacheError } from '../../api/errors.ts';
import { Condition, unlessAborted } from '../../async/waiting.ts';
import type { DiskStore } from '../disk-store.ts';
import { noRoomError, sumOf } from './no-room.ts';

/** The room of something that is being written. */
export class Reservation {
  readonly revocation = new AbortController();
  /** Aborts, with NO_ROOM, if an older reservation needs the room. The owner must then clean up and release. */
  readonly revoked = this.revocation.signal;
  /** A reservation that yields, such as a replica's, counts as younger than all others. */
  yields = false;

  constructor(
    private readonly quota: Quota,
    readonly label: string,
    public bytes: number,
  ) {}

  /** `besideBytes` are those of entries that must stay in the cache with it, as an archive must with its tree. */
  growTo(totalBytes: number, besideBytes = 0): Promise<void> {
    return this.quota.grow(this, totalBytes, besideBytes);
  }

  /** Whether growing would evict nothing. */
  hasRoomFor(totalBytes: number): boolean {
    return this.quota.shortfallBytes(this, totalBytes) <= 0;
  }

  /** Leaves this much charged, by default all, for the caller to give back. Returns the amount. */
  keep(bytes = this.bytes): number {
    this.bytes -= bytes;
    return bytes;
  }

  setYielding(yields: boolean): void {
    this.yields = yields;
  }

  release(): void {
    if (this.quota.reservations.delete(this)) this.quota.charge(-this.bytes);
  }
}

export class Quota {
  usedBytes = 0;
  /** Oldest first. */
  readonly reservations = new Set<Reservation>();
  private deletingBytes = 0;
  private readonly changed = new Condition();

  constructor(
    readonly limitBytes: number,
    private readonly store: DiskStore,
  ) {}

  get excessBytes(): number {
    return this.usedBytes - this.limitBytes;
  }

  /** `label` says what the room is for, in the error if there is none. `chargedBytes` of it are counted already. */
  reserve(label: string, chargedBytes = 0): Reservation {
    const reservation = new Reservation(this, label, chargedBytes);
    this.reservations.add(reservation);
    return reservation;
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

  /** The room that no entry takes: what is free, being deleted, or reserved for files that are arriving. */
  unstoredBytes(): number {
    return this.freeBytes() + this.deletingBytes + sum(this.reservations);
  }

  /** The error for something that needs `totalBytes` in all, of which it has reserved `ownBytes`. */
  noRoom(label: string, totalBytes: number, ownBytes = 0): DcacheError {
    return noRoomError(this.store, label, totalBytes, sum(this.reservations) - ownBytes);
  }

  /** A disk with less room than the quota acts as a smaller quota. */
  freeBytes(): number {
    return Math.min(this.limitBytes - this.usedBytes, this.store.disk.freeBytes());
  }

  /** How much must be evicted for the reservation to grow to `totalBytes`. */
  shortfallBytes(reservation: Reservation, totalBytes: number): number {
    const returningBytes = this.deletingBytes + sum([...this.reservations].filter(({ revoked }) => revoked.aborted));
    return totalBytes - reservation.bytes - this.freeBytes() - returningBytes;
  }

  async grow(reservation: Reservation, totalBytes: number, besideBytes: number): Promise<void> {
    const { store } = this;
    const { revoked, label } = reservation;
    const fits = () => totalBytes - reservation.bytes <= this.freeBytes();
    const shortfallBytes = () => this.shortfallBytes(reservation, totalBytes);
    const noRoom = () => this.noRoom(label, totalBytes + besideBytes, reservation.bytes);
    while (totalBytes > reservation.bytes && !fits()) {
      if (totalBytes + besideBytes > this.limitBytes) throw noRoom();
      // A refresh looks at every lease. What it would find released was in use at the last one, so older entries go first.
      if (shortfallBytes() > 0 && !store.evictor.evict(shortfallBytes(), shortfallBytes(), store.refreshedAtMs))
        await store.refresh();
      revoked.throwIfAborted();
      if (shortfallBytes() > 0 && !(await this.makeRoom(reservation, shortfallBytes))) throw noRoom();
      // This waits only for deletions, since waiting for another request could take for ever.
      await this.changed.until(() => fits() || shortfallBytes() > 0, revoked);
    }
    revoked.throwIfAborted();
    if (totalBytes <= reservation.bytes || !this.reservations.has(reservation)) return;
    const growthBytes = totalBytes - reservation.bytes;
    reservation.bytes = totalBytes;
    this.charge(growthBytes);
  }

  /**
   * Room is taken from unused entries, from replicas that are arriving, from promised copies, and from younger requests,
   * in that order. A replica takes only from the first two. Resolves with false if all of that would not help.
   */
  private async makeRoom(reservation: Reservation, shortfallBytes: () => number): Promise<boolean> {
    const replicas = this.youngerThan(reservation).filter(({ yields }) => yields);
    if (this.evictAndRevoke(replicas, shortfallBytes)) return true;
    if (reservation.yields) return false;
    const evicting = this.store.evictor.evictLocked(shortfallBytes() - sum(replicas));
    if ((await unlessAborted(evicting, reservation.revoked)) || shortfallBytes() <= 0) return true;
    return this.evictAndRevoke(this.youngerThan(reservation), shortfallBytes);
  }

  private youngerThan(reservation: Reservation): Reservation[] {
    const byAge = [...this.reservations].sort((a, b) => Number(a.yields) - Number(b.yields));
    const younger = byAge.slice(byAge.indexOf(reservation) + 1);
    return younger.filter(({ revoked, bytes }) => !revoked.aborted && bytes > 0).reverse();
  }

  /** Evicts, and then revokes as many of `others` as it must. If that cannot be enough, it only returns false. */
  private evictAndRevoke(others: readonly Reservation[], shortfallBytes: () => number): boolean {
    if (!this.store.evictor.evict(shortfallBytes(), shortfallBytes() - sum(others))) return false;
    for (const { revocation, label, bytes } of others)
      if (shortfallBytes() > 0) revocation.abort(this.noRoom(label, bytes, bytes));
    return true;
  }
}

function sum(reservations: Iterable<Reservation>): number {
  return sumOf([...reservations], ({ bytes }) => bytes);
}
