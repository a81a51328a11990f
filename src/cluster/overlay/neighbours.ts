/**
 * The few members that this agent keeps links to. Members sit on a circle, by the hash of their ids. Each pairs with the
 * next one, and with one in each band of distance beyond that, so about log N links bring any member within log N hops.
 */
import type { Peer } from '../address.ts';
import type { MemberList } from '../membership/member-list.ts';
import { type HashedPeer, hashPeer, mix } from '../rendezvous.ts';

/** Each band reaches this many doublings as far as the one before. More would save links, and cost hops. */
const DOUBLINGS_PER_BAND = 2;
const HALF_CIRCLE = 2 ** 31;

export class Neighbours {
  private readonly byId = new Map<string, HashedPeer>();
  /** For each member that this agent cannot reach, this names another member that can. */
  readonly detours = new Map<string, Peer>();
  private readonly self: HashedPeer;
  private successor: HashedPeer | undefined;
  private turn = 0;

  constructor(
    self: Peer,
    private readonly memberList: MemberList,
  ) {
    this.self = hashPeer(self);
  }

  has(id: string): boolean {
    return this.byId.has(id);
  }

  all(): Peer[] {
    return Array.from(this.byId.values(), ({ peer }) => peer);
  }

  add({ id }: Peer): void {
    const hashed = this.memberList.living.get(id);
    if (hashed) this.byId.set(id, hashed);
  }

  /** Returns whether it was a neighbour. */
  remove({ id }: Peer): boolean {
    if (this.successor?.peer.id === id) this.successor = undefined;
    return this.byId.delete(id);
  }

  /** The members that should be neighbours and are not. A neighbour stays one for life, so growth moves no link. */
  missing(): Peer[] {
    const byBand: HashedPeer[] = [];
    let successor: HashedPeer | undefined;
    for (const hashed of this.memberList.responsive()) {
      const ahead = this.ahead(hashed);
      if (ahead === 0 || (this.detours.size > 0 && this.detours.has(hashed.peer.id))) continue;
      if (!successor || ahead < this.ahead(successor)) successor = hashed;
      if (ahead >= HALF_CIRCLE) continue;
      // Each agent ranks a band's members differently, so that no member is everyone's choice.
      const chosen = byBand[bandOf(ahead)];
      if (!chosen || mix(hashed.low ^ this.self.low) < mix(chosen.low ^ this.self.low)) byBand[bandOf(ahead)] = hashed;
    }
    this.successor = successor;
    if (!successor) return [];
    for (const hashed of [successor, ...this.byId.values()]) delete byBand[bandOf(this.ahead(hashed))];
    return [successor, ...byBand.flat()].map(({ peer }) => peer).filter(({ id }) => !this.has(id));
  }

  /** The successor gets every heartbeat, so that every member is watched. The other neighbours get one in turn. */
  toWatch(): Peer[] {
    const others = this.all().filter(({ id }) => id !== this.successor?.peer.id);
    return [this.successor?.peer, others[this.turn++ % others.length]].filter((peer) => peer !== undefined);
  }

  /** The next hop to a member, if any neighbour is nearer to it than this agent is. So an envelope never goes in circles. */
  relayTo(peer: Peer, usable: (id: string) => boolean): Peer | undefined {
    const target = this.memberList.living.get(peer.id) ?? hashPeer(peer);
    let best = this.self;
    for (const [id, hashed] of this.byId) {
      if (distance(hashed, target) < distance(best, target) && usable(id)) best = hashed;
    }
    return best === this.self ? undefined : best.peer;
  }

  /** The members nearest to that one on the circle, other than suspects and this agent. */
  nearestTo(peer: Peer, count: number): Peer[] {
    const target = hashPeer(peer);
    const nearest: HashedPeer[] = [];
    for (const hashed of this.memberList.responsive()) {
      const last = nearest[count - 1];
      if (last && distance(hashed, target) >= distance(last, target)) continue;
      if (hashed.peer.id === peer.id || hashed.peer.id === this.self.peer.id) continue;
      nearest.push(hashed);
      nearest.sort((a, b) => distance(a, target) - distance(b, target)).splice(count);
    }
    return nearest.map(({ peer }) => peer);
  }

  private ahead({ high }: HashedPeer): number {
    return (high - this.self.high) >>> 0;
  }
}

function bandOf(ahead: number): number {
  return Math.floor((Math.clz32(ahead) - 1) / DOUBLINGS_PER_BAND);
}

function distance(a: HashedPeer, b: HashedPeer): number {
  return Math.abs((a.high - b.high) | 0);
}
