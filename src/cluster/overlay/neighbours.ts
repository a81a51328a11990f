/**
 * The few members that this agent keeps links to. Members sit on a circle, by the hash of their ids. Each pairs with the
 * next one, and with one in each band of distance beyond that, so about log N links bring any member within log N hops.
 */
import type { Peer } from '../address.ts';
import type { Roster } from '../membership/member-list.ts';
import { mix, type Seat, seatOf } from '../rendezvous.ts';

/** Each band reaches this many doublings as far as the one before. More would save links, and cost hops. */
const DOUBLINGS_PER_BAND = 2;
const HALF_CIRCLE = 2 ** 31;

export class Neighbours {
  private readonly seats = new Map<string, Seat>();
  /** For each member that this agent has no route to, one that has. */
  readonly detours = new Map<string, Peer>();
  private readonly self: Seat;
  private successor: Seat | undefined;
  private turn = 0;

  constructor(
    self: Peer,
    private readonly roster: Roster,
  ) {
    this.self = seatOf(self);
  }

  has(id: string): boolean {
    return this.seats.has(id);
  }

  all(): Peer[] {
    return Array.from(this.seats.values(), ({ peer }) => peer);
  }

  add({ id }: Peer): void {
    const seat = this.roster.living.get(id);
    if (seat) this.seats.set(id, seat);
  }

  /** Returns whether it was a neighbour. */
  remove({ id }: Peer): boolean {
    if (this.successor?.peer.id === id) this.successor = undefined;
    return this.seats.delete(id);
  }

  /** The members that should be neighbours and are not. A neighbour stays one for life, so growth moves no link. */
  missing(): Peer[] {
    const byBand: Seat[] = [];
    let successor: Seat | undefined;
    for (const seat of this.roster.responsive()) {
      const ahead = this.ahead(seat);
      if (ahead === 0 || (this.detours.size > 0 && this.detours.has(seat.peer.id))) continue;
      if (!successor || ahead < this.ahead(successor)) successor = seat;
      if (ahead >= HALF_CIRCLE) continue;
      // Each agent has a liking of its own, so that no member is everyone's choice.
      const chosen = byBand[bandOf(ahead)];
      if (!chosen || mix(seat.low ^ this.self.low) < mix(chosen.low ^ this.self.low)) byBand[bandOf(ahead)] = seat;
    }
    this.successor = successor;
    if (!successor) return [];
    for (const seat of [successor, ...this.seats.values()]) delete byBand[bandOf(this.ahead(seat))];
    return [successor, ...byBand.flat()].map(({ peer }) => peer).filter(({ id }) => !this.has(id));
  }

  /** Who gets a heartbeat now: the successor, so that every member is watched, and the others in turn. */
  toWatch(): Peer[] {
    const others = this.all().filter(({ id }) => id !== this.successor?.peer.id);
    return [this.successor?.peer, others[this.turn++ % others.length]].filter((peer) => peer !== undefined);
  }

  /** The next hop to a member, if any neighbour is nearer to it than this agent is. So a letter never goes in circles. */
  relayTo(peer: Peer, usable: (id: string) => boolean): Peer | undefined {
    const target = this.roster.living.get(peer.id) ?? seatOf(peer);
    let best = this.self;
    for (const [id, seat] of this.seats) {
      if (distance(seat, target) < distance(best, target) && usable(id)) best = seat;
    }
    return best === this.self ? undefined : best.peer;
  }

  /** The members nearest to that one on the circle, other than suspects and this agent. */
  nearestTo(peer: Peer, count: number): Peer[] {
    const target = seatOf(peer);
    const nearest: Seat[] = [];
    for (const seat of this.roster.responsive()) {
      const last = nearest[count - 1];
      if (last && distance(seat, target) >= distance(last, target)) continue;
      if (seat.peer.id === peer.id || seat.peer.id === this.self.peer.id) continue;
      nearest.push(seat);
      nearest.sort((a, b) => distance(a, target) - distance(b, target)).splice(count);
    }
    return nearest.map(({ peer }) => peer);
  }

  private ahead({ high }: Seat): number {
    return (high - this.self.high) >>> 0;
  }
}

function bandOf(ahead: number): number {
  return Math.floor((Math.clz32(ahead) - 1) / DOUBLINGS_PER_BAND);
}

function distance(a: Seat, b: Seat): number {
  return Math.abs((a.high - b.high) | 0);
}
