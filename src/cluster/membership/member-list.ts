/** One agent's list of members, alive, suspect and dead, and the rule by which gossip changes it. */
import { boundedMap } from '../../async/bounded-map.ts';
import type { Address } from '../address.ts';
import type { Member } from '../message-fields.ts';
import { type HashedPeer, hashPeer, mix } from '../rendezvous.ts';

/** No coordinator waits this long for reports after a death. */
const RECENT_MS = 10_000;
/** A list of this many members still fits in one message. */
export const MAX_MEMBERS = 20_000;

/** Members by id. It is an interface so that 10,000 simulated agents can share most of one map. */
export interface MemberMap {
  readonly size: number;
  get(id: string): HashedPeer<Member> | undefined;
  set(id: string, hashed: HashedPeer<Member>): void;
  delete(id: string): void;
  values(): Iterable<HashedPeer<Member>>;
}

export class MemberList {
  /** The members that have lately become suspect or dead, oldest first. */
  readonly recentFailures: { hashed: HashedPeer; atMs: number }[] = [];
  /** Tombstones stay for as long as there is room, since a node that wakes after days must still hear that it was marked dead. */
  private readonly tombstones = boundedMap<string, Member>(MAX_MEMBERS);
  private readonly suspectIds = new Set<string>();
  private sum = 0;

  constructor(readonly living: MemberMap = new Map()) {
    for (const hashed of living.values()) this.toggle(hashed);
  }

  /** Two lists have the same digest if they have the same living members, and the same suspects among them. */
  get digest(): number {
    return this.sum >>> 0;
  }

  get hasSuspects(): boolean {
    return this.suspectIds.size > 0;
  }

  responsive(): Iterable<HashedPeer<Member>> {
    return this.hasSuspects ? [...this.living.values()].filter(({ peer }) => !peer.isSuspect) : this.living.values();
  }

  isResponsive(id: string): boolean {
    return this.isLiving(id) && !this.suspectIds.has(id);
  }

  /** The record that says that the member is suspect or dead, which the member can refute. */
  failureRecordOf(id: string): Member | undefined {
    return this.suspectIds.has(id) ? this.living.get(id)?.peer : this.tombstoneOf(id);
  }

  members(): Member[] {
    return Array.from(this.living.values(), ({ peer }) => peer);
  }

  /** A restarted agent has a new id at its old address. */
  hasMemberAt({ host, port }: Address): boolean {
    return this.members().some((member) => member.host === host && member.port === port);
  }

  isLiving(id: string): boolean {
    return this.living.get(id) !== undefined;
  }

  tombstoneOf(id: string): Member | undefined {
    return this.tombstones.get(id);
  }

  /** Whether the list has a later record of that member. */
  supersedes(record: Member): boolean {
    const known = this.living.get(record.id)?.peer ?? this.tombstoneOf(record.id);
    return known !== undefined && order(known) > order(record);
  }

  /** Keeps the record if it is the latest. A higher incarnation wins, and within one, dead beats suspect and suspect alive. */
  merge(record: Member, nowMs: number): boolean {
    const living = this.living.get(record.id);
    const known = living?.peer ?? this.tombstones.get(record.id);
    if (known && order(record) <= order(known)) return false;
    if (!living && record.alive && this.living.size >= MAX_MEMBERS) return false;
    if (living) this.toggle(living);
    this.living.delete(record.id);
    this.tombstones.delete(record.id);
    this.suspectIds.delete(record.id);
    const hashed = hashPeer(record);
    if (record.alive) {
      this.living.set(record.id, hashed);
      this.toggle(hashed);
      if (record.isSuspect) this.suspectIds.add(record.id);
    } else this.tombstones.set(record.id, record);
    // A suspect's keys have already passed on by the time that it dies.
    if (!this.isResponsive(record.id) && !living?.peer.isSuspect) this.noteFailure(hashed, nowMs);
    return true;
  }

  private noteFailure(hashed: HashedPeer, nowMs: number): void {
    this.recentFailures.push({ hashed, atMs: nowMs });
    while (nowMs - (this.recentFailures[0]?.atMs ?? nowMs) > RECENT_MS) this.recentFailures.shift();
  }

  private toggle({ low, peer }: HashedPeer<Member>): void {
    this.sum ^= mix(low + order(peer));
  }
}

function order({ incarnation, alive, isSuspect }: Member): number {
  return 3 * incarnation + (!alive ? 2 : isSuspect ? 1 : 0);
}
