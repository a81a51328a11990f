/** Whose each key is now, and whose it was before this agent came. A suspect has no keys, so that nobody waits for it. */
import type { Peer } from './address.ts';
import type { Roster } from './membership/member-list.ts';
import type { Platform } from './platform.ts';
import { first, rank, rankingFor, type Seat, seatOf } from './rendezvous.ts';

/** By then, whoever still has one of this agent's keys in hand has heard of the agent, and has told it so. */
const NEWCOMER_MS = 30_000;

export class Rankings {
  private readonly self: Seat;
  /** The ids of the members that were there before this agent. */
  private readonly elders = new Set<string>();
  private newSinceMs = -Infinity;
  private revivedAtMs = -Infinity;

  constructor(
    protected readonly platform: Platform,
    protected readonly roster: Roster,
  ) {
    this.self = seatOf(platform.self);
  }

  protected addElders(members: readonly Peer[]): void {
    if (!this.isRecent(this.newSinceMs)) this.elders.clear();
    for (const { id } of members) this.elders.add(id);
    if (members.length > 0) this.newSinceMs = this.platform.clock.nowMs();
  }

  protected markRevived(): void {
    this.revivedAtMs = this.platform.clock.nowMs();
  }

  coordinatorOf(key: string): Peer {
    return first(key, this.roster.responsive()) ?? this.platform.self;
  }

  holdersFor(key: string): Peer[] {
    const ranked = rank(key, this.roster.living.values());
    const isSuspect = ({ id }: Peer) => Number(!this.roster.isResponsive(id));
    return this.roster.hasSuspects ? ranked.sort((a, b) => isSuspect(a) - isSuspect(b)) : ranked;
  }

  standInFor(key: string): Peer | undefined {
    return this.isRecent(this.revivedAtMs) ? first(key, this.roster.responsive(), this.self) : undefined;
  }

  predecessorFor(key: string): Peer | undefined {
    if (!this.isRecent(this.newSinceMs)) return undefined;
    const elders = [...this.elders].flatMap((id) => this.roster.living.get(id) ?? []);
    return first(
      key,
      elders.filter(({ peer }) => !peer.isSuspect),
      this.self,
    );
  }

  inheritedAtMs(key: string): number {
    const score = rankingFor(key);
    // A newcomer's key may have been with any of its elders.
    const floor = this.isRecent(this.newSinceMs) ? -1 : score(this.self);
    const last = this.roster.recentDeaths.findLast(({ seat }) => score(seat) > floor);
    return Math.max(last?.diedAtMs ?? -Infinity, this.revivedAtMs);
  }

  private isRecent(atMs: number): boolean {
    return this.platform.clock.nowMs() - atMs < NEWCOMER_MS;
  }
}
