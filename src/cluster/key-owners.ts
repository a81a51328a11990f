/** Says which member owns each key now, and which did before. A suspect owns no keys, so that nobody waits for it. */
import type { Peer } from './address.ts';
import type { MemberList } from './membership/member-list.ts';
import type { Platform } from './platform.ts';
import { type HashedPeer, hashPeer, rank, rankingFor, topRanked } from './rendezvous.ts';

/** Within this time, every member that still coordinates one of a newcomer's keys has heard of it, and has told it so. */
export const NEWCOMER_MS = 30_000;

export class KeyOwners {
  private readonly self: HashedPeer;
  /** The ids of the members that were there before this agent. */
  private readonly earlierMembers = new Set<string>();
  private newSinceMs = -Infinity;
  private refutedAtMs = -Infinity;

  constructor(
    protected readonly platform: Platform,
    protected readonly memberList: MemberList,
  ) {
    this.self = hashPeer(platform.self);
  }

  protected addEarlierMembers(members: readonly Peer[]): void {
    if (!this.isRecent(this.newSinceMs)) this.earlierMembers.clear();
    for (const { id } of members) this.earlierMembers.add(id);
    if (members.length > 0) this.newSinceMs = this.platform.clock.nowMs();
  }

  protected markRefuted(): void {
    this.refutedAtMs = this.platform.clock.nowMs();
  }

  coordinatorOf(key: string): Peer {
    return topRanked(key, this.memberList.responsive()) ?? this.platform.self;
  }

  /** The living members, in the order in which the key ranks them. Suspects come after all others. */
  rankedFor(key: string): Peer[] {
    const ranked = rank(key, this.memberList.living.values());
    const isSuspect = ({ id }: Peer) => Number(!this.memberList.isResponsive(id));
    return this.memberList.hasSuspects ? ranked.sort((a, b) => isSuspect(a) - isSuspect(b)) : ranked;
  }

  /** If this agent was lately suspect or marked dead, the member that would have coordinated the key meanwhile. */
  interimOwnerOf(key: string): Peer | undefined {
    return this.isRecent(this.refutedAtMs) ? topRanked(key, this.memberList.responsive(), this.self) : undefined;
  }

  /** If this agent has lately joined, the member that would have coordinated the key just before. */
  previousOwnerOf(key: string): Peer | undefined {
    if (!this.isRecent(this.newSinceMs)) return undefined;
    const earlier = [...this.earlierMembers].flatMap((id) => this.memberList.living.get(id) ?? []);
    const responsive = earlier.filter(({ peer }) => !peer.isSuspect);
    return topRanked(key, responsive, this.self);
  }

  /** The last time that a member which may have coordinated the key became suspect or dead. That may be this agent. */
  ownerFailedAtMs(key: string): number {
    const score = rankingFor(key);
    // A newcomer's key may have been with any of the earlier members.
    const floor = this.isRecent(this.newSinceMs) ? -1 : score(this.self);
    const last = this.memberList.recentFailures.findLast(({ hashed }) => score(hashed) > floor);
    return Math.max(last?.atMs ?? -Infinity, this.refutedAtMs);
  }

  private isRecent(atMs: number): boolean {
    return this.platform.clock.nowMs() - atMs < NEWCOMER_MS;
  }
}
