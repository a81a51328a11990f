/** One agent's list of members, alive, suspect and dead, and the rule by which news changes it. */
import type { Member } from '../messages.ts';
import { mix, type Seat, seatOf } from '../rendezvous.ts';

/** Longer than anyone waits for reports after a death. */
const RECENT_MS = 10_000;
/** As many as fit in one post. */
export const MAX_MEMBERS = 20_000;

/** By id. Whatever is like a Map will do, so that 10,000 simulated agents can share most of one. */
export interface Seats {
  readonly size: number;
  get(id: string): Seat<Member> | undefined;
  set(id: string, seat: Seat<Member>): void;
  delete(id: string): void;
  values(): Iterable<Seat<Member>>;
}

export class Roster {
  /** The members that have left the ring, as suspects or dead. Oldest first. */
  readonly recentDeaths: { seat: Seat; diedAtMs: number }[] = [];
  /** Kept for as long as there is room: a node that wakes after days must still hear that it was buried. */
  private readonly dead = new Map<string, Member>();
  private readonly suspectIds = new Set<string>();
  private sum = 0;

  constructor(readonly living: Seats = new Map()) {
    for (const seat of living.values()) this.toggle(seat);
  }

  /** Equal for two rosters with the same living members, and the same suspects among them. */
  get digest(): number {
    return this.sum >>> 0;
  }

  get hasSuspects(): boolean {
    return this.suspectIds.size > 0;
  }

  /** The living members that are not suspect. */
  responsive(): Iterable<Seat<Member>> {
    return this.hasSuspects ? [...this.living.values()].filter(({ peer }) => !peer.isSuspect) : this.living.values();
  }

  isResponsive(id: string): boolean {
    return this.isLiving(id) && !this.suspectIds.has(id);
  }

  /** What is held against a member that is suspect or dead, which it can refute. */
  chargeAgainst(id: string): Member | undefined {
    return this.suspectIds.has(id) ? this.living.get(id)?.peer : this.buried(id);
  }

  members(): Member[] {
    return Array.from(this.living.values(), ({ peer }) => peer);
  }

  isLiving(id: string): boolean {
    return this.living.get(id) !== undefined;
  }

  buried(id: string): Member | undefined {
    return this.dead.get(id);
  }

  /** Whether the roster has a later word on that member. */
  supersedes(claim: Member): boolean {
    const known = this.living.get(claim.id)?.peer ?? this.buried(claim.id);
    return known !== undefined && order(known) > order(claim);
  }

  /** Records the claim if it is news. Only a member raises its own incarnation, and within one, the worse news wins. */
  merge(claim: Member, nowMs: number): boolean {
    const living = this.living.get(claim.id);
    const known = living?.peer ?? this.dead.get(claim.id);
    if (known && order(claim) <= order(known)) return false;
    if (!living && claim.alive && this.living.size >= MAX_MEMBERS) return false;
    if (living) this.toggle(living);
    this.living.delete(claim.id);
    this.dead.delete(claim.id);
    this.suspectIds.delete(claim.id);
    const seat = seatOf(claim);
    if (claim.alive) {
      this.living.set(claim.id, seat);
      this.toggle(seat);
      if (claim.isSuspect) this.suspectIds.add(claim.id);
    } else this.bury(claim);
    // A suspect's keys have already passed on by the time that it dies.
    if (!this.isResponsive(claim.id) && !living?.peer.isSuspect) this.leaveRing(seat, nowMs);
    return true;
  }

  private bury(member: Member): void {
    this.dead.set(member.id, member);
    if (this.dead.size > MAX_MEMBERS) this.dead.delete(this.dead.keys().next().value as string);
  }

  private leaveRing(seat: Seat, nowMs: number): void {
    this.recentDeaths.push({ seat, diedAtMs: nowMs });
    while (nowMs - (this.recentDeaths[0]?.diedAtMs ?? nowMs) > RECENT_MS) this.recentDeaths.shift();
  }

  private toggle({ low, peer }: Seat<Member>): void {
    this.sum ^= mix(low + order(peer));
  }
}

function order({ incarnation, alive, isSuspect }: Member): number {
  return 3 * incarnation + (!alive ? 2 : isSuspect ? 1 : 0);
}
