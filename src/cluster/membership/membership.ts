/**
 * Who is in the cluster. Neighbours swap whole lists only if theirs differ; otherwise they pass on news and watch each
 * other's heartbeats. So an agent's links and idle traffic hardly grow with the cluster.
 */
import { Alarm, type Cancel } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { Post, PostOf } from '../link-messages.ts';
import type { Member, Send } from '../messages.ts';
import type { LinkTable } from '../overlay/link-table.ts';
import type { Neighbours } from '../overlay/neighbours.ts';
import type { Platform } from '../platform.ts';
import type { Roster } from './member-list.ts';
import { Suspicions } from './suspicions.ts';

/** News that arrives together leaves together. */
const NEWS_DELAY_MS = 20;
/** Arrivals come in floods, and nobody waits for them, so they are passed on only this often. */
const ARRIVALS_EVERY_MS = 250;
/** While a cluster boots, the best neighbours change all the time, and pairing with each would link all to all. */
const REPAIR_DELAY_MS = 1000;
/** Among so few that costs little, and the dials are over before the first job begins. */
const FEW_MEMBERS = { count: 10, repairDelayMs: 30 };
/** Lists that still differ after this long without news will not come to agree by themselves. */
const STEADY_MS = 3000;
/** The agent that first missed a dead member calls on it after each of these pauses, and then never again. That heals a partition with no seed. */
const CALL_AGAIN_MS = [5000, 15_000, 45_000, 135_000, 300_000];
/** How long a member that this agent alone cannot reach is written to through another, and is no neighbour. */
const DETOUR_MS = 5 * 60_000;

export interface MembershipEvents {
  /** It is new, or is neither suspect nor dead any more. */
  arrived(member: Peer): void;
  suspected(member: Peer): void;
  died(member: Peer): void;
  /** This agent was suspect or taken for dead, and has refuted it. */
  revived(): void;
  /** These members may have been at work without knowing of this agent. */
  foundElders(members: readonly Member[]): void;
}

export class Membership {
  hasJoined = false;
  private own: Member;
  /** By the member's id, with the peer that told it. */
  private readonly news = new Map<string, { member: Member; sourceId?: string }>();
  private readonly urgentNews: Alarm;
  private readonly routineNews: Alarm;
  private readonly repairing: Alarm;
  private readonly suspicions: Suspicions;
  /** The ids of the suspects that this agent's own probes have missed. */
  private readonly missed = new Set<string>();
  /** By the id of the dead. */
  private readonly calls = new Map<string, Cancel>();
  /** By the id of the member that each detour leads to. */
  private readonly detourEnds = new Map<string, Cancel>();
  private changedAtMs = -Infinity;
  private spreadAtMs = -Infinity;

  constructor(
    private readonly platform: Platform,
    private readonly roster: Roster,
    private readonly links: LinkTable,
    private readonly neighbours: Neighbours,
    private readonly send: Send,
    private readonly events: MembershipEvents,
  ) {
    this.urgentNews = new Alarm(platform.clock);
    this.routineNews = new Alarm(platform.clock);
    this.repairing = new Alarm(platform.clock);
    this.suspicions = new Suspicions(platform, roster);
    this.own = { ...platform.self, incarnation: 0, alive: true };
    roster.merge(this.own, 0);
  }

  /** An agent may learn its own address late. */
  get self(): Member {
    return Object.assign(this.own, { host: this.platform.self.host });
  }

  /** Swaps member lists with a seed. */
  greet(seed: Peer): void {
    this.postList(seed, 'greet');
  }

  markJoined(): void {
    this.hasJoined = true;
    this.findNeighbours();
  }

  /** Returns whether this is news. */
  suspect({ id }: Peer): boolean {
    const charge = this.roster.chargeAgainst(id);
    // Whoever led this agent to such a member has missed the news.
    if (charge) this.tell(asSuspect(charge));
    const member = this.roster.living.get(id)?.peer;
    if (charge || !member || id === this.own.id) return false;
    this.platform.warn(member, 'does not answer, and is suspect');
    this.learn(asSuspect(member));
    this.missed.add(id);
    return true;
  }

  /** Its process is known to have ended, so all are told that it is dead. */
  gone({ id }: Peer): void {
    const member = this.roster.living.get(id)?.peer;
    if (!member) return;
    this.platform.warn(member, 'refuses connections, and is taken for dead');
    this.learn({ ...member, alive: false });
    this.callAgain(member, 0);
  }

  /** The member is well, and only the route between it and this agent is bad. */
  detour(member: Peer, via: Peer): void {
    this.platform.warn(member, 'answers other members and not this one, which will write to it through them');
    this.detourEnds.get(member.id)?.();
    this.detourEnds.set(
      member.id,
      this.platform.clock.after(DETOUR_MS, () => this.endDetour(member.id)),
    );
    this.neighbours.detours.set(member.id, via);
    if (this.neighbours.remove(member)) this.findNeighbours();
  }

  receive(from: Peer, post: Exclude<Post, { type: 'heard' }>): void {
    const wasCharged = this.roster.chargeAgainst(from.id) !== undefined;
    switch (post.type) {
      case 'letter':
        if (post.to.id === this.own.id || post.from.id === from.id) this.learn(post.from);
        break;
      case 'heartbeat':
        if (post.digest !== undefined && this.isSteady) this.compare(from, post.digest);
        break;
      case 'pair':
        this.learn(post.member, from);
        this.neighbours.add(from);
        this.compare(from, post.digest);
        break;
      case 'news':
        this.hear(from, post.members);
        break;
      case 'members':
        this.mergeList(from, post);
        break;
      case 'doubts':
        for (const member of post.members) {
          if (member.id === this.own.id) this.hear(from, [member]);
          else if (this.roster.isLiving(member.id)) this.send(member, { type: 'news', members: [member] });
        }
        break;
    }
    // A member that is suspect or buried, and is heard from, gets the chance to refute that.
    const charge = wasCharged && this.roster.chargeAgainst(from.id);
    if (charge) this.links.post(from, { type: 'news', members: [charge] });
  }

  hear(from: Peer, claims: readonly Member[]): void {
    for (const claim of claims) this.learn(claim, from);
    // After a partition, the sender is no neighbour, and would never hear the refutation.
    if (claims.some((claim) => claim.id === this.own.id && !isWell(claim)))
      this.send(from, { type: 'news', members: [this.self] });
  }

  learn(claim: Member, source?: Peer): void {
    if (claim.id !== this.own.id) {
      if (this.record(claim)) this.tell(claim, source);
    } else if (!isWell(claim) && claim.incarnation >= this.own.incarnation) this.refute(claim);
  }

  /** News may have been lost with the link. Pairing again makes up for it, or finds the neighbour dead at once. */
  linkBroke(peer: Peer): void {
    if (this.neighbours.has(peer.id)) this.pair(peer);
  }

  beat(): void {
    const digest = this.isSteady ? this.roster.digest : undefined;
    for (const peer of this.neighbours.toWatch()) this.links.post(peer, { type: 'heartbeat', digest });
  }

  leave(): void {
    this.tell({ ...this.self, alive: false });
    this.spreadNews();
    this.repairing.clear();
    this.suspicions.stop();
    for (const cancel of [...this.calls.values(), ...this.detourEnds.values()]) cancel();
  }

  private get isSteady(): boolean {
    return this.platform.clock.nowMs() - this.changedAtMs > STEADY_MS;
  }

  private compare(peer: Peer, digest: number): void {
    if (digest !== this.roster.digest) this.postList(peer, 'swap');
  }

  private mergeList(from: Peer, { intent, hasJoined, members }: PostOf<'members'>): void {
    if (intent === 'welcome' || (intent === 'greet' && hasJoined)) {
      this.events.foundElders(this.hasJoined ? members.filter(({ id }) => !this.roster.isLiving(id)) : members);
    }
    for (const claim of members) this.learn(claim, from);
    // After a partition, each side has buried the other. Those who are told of their death refute it.
    const doubted = members.flatMap(({ id }) => this.roster.buried(id) ?? []);
    if (doubted.length > 0) this.links.post(from, { type: 'doubts', members: doubted });
    if (intent === 'greet' || intent === 'swap') this.postList(from, intent === 'greet' ? 'welcome' : 'answer');
  }

  private refute(charge: Member): void {
    this.own = { ...this.self, incarnation: charge.incarnation + 1 };
    this.roster.merge(this.own, 0);
    this.tell(this.own);
    // Whoever believed the news has also stopped passing news on to this agent.
    for (const peer of this.neighbours.all()) this.pair(peer);
    this.events.revived();
  }

  /** Returns whether the claim is news. */
  private record(claim: Member): boolean {
    const before = this.roster.living.get(claim.id)?.peer;
    if (!this.roster.merge(claim, this.platform.clock.nowMs())) return false;
    this.changedAtMs = this.platform.clock.nowMs();
    this.suspicions.end(claim);
    this.missed.delete(claim.id);
    if (isWell(claim)) {
      if (!before || before.isSuspect) this.welcome(claim);
      return true;
    }
    for (const [id, via] of this.neighbours.detours) if (id === claim.id || via.id === claim.id) this.endDetour(id);
    if (claim.alive) {
      this.suspicions.begin(claim, () => this.expire(claim));
      if (before && !before.isSuspect) this.events.suspected(claim);
    } else if (before) {
      if (this.neighbours.remove(claim)) this.repairing.set(0, () => this.findNeighbours());
      this.events.died(claim);
    }
    return true;
  }

  private welcome(member: Member): void {
    // An agent with no neighbour would keep the news to itself.
    if (this.neighbours.all().length === 0) this.findNeighbours();
    const isFew = this.roster.living.size <= FEW_MEMBERS.count;
    this.repairing.ensure(isFew ? FEW_MEMBERS.repairDelayMs : REPAIR_DELAY_MS, () => this.findNeighbours());
    this.events.arrived(member);
  }

  /** This is not passed on: an agent that is cut off sees no refutation, and the others have their own deadlines. */
  private expire(suspect: Member): void {
    this.platform.warn(suspect, 'has stayed silent, and is taken for dead');
    if (this.missed.has(suspect.id)) this.callAgain(suspect, 0);
    this.record({ ...suspect, alive: false });
  }

  private endDetour(id: string): void {
    this.detourEnds.get(id)?.();
    this.detourEnds.delete(id);
    this.neighbours.detours.delete(id);
    this.repairing.ensure(0, () => this.findNeighbours());
  }

  private callAgain(member: Peer, attempt: number): void {
    this.calls.get(member.id)?.();
    this.calls.delete(member.id);
    const pauseMs = CALL_AGAIN_MS[attempt];
    if (pauseMs === undefined) return;
    const call = () => {
      const isSucceeded = this.roster.members().some(({ host, port }) => host === member.host && port === member.port);
      if (!isSucceeded) this.greet(member);
      this.callAgain(member, isSucceeded ? Infinity : attempt + 1);
    };
    this.calls.set(member.id, this.platform.clock.after(pauseMs, call));
  }

  private tell(member: Member, source?: Peer): void {
    this.news.set(member.id, { member, sourceId: source?.id });
    const spread = () => this.spreadNews();
    const dueInMs = this.spreadAtMs + ARRIVALS_EVERY_MS - this.platform.clock.nowMs();
    if (isWell(member) && member.incarnation === 0) this.routineNews.ensure(Math.max(NEWS_DELAY_MS, dueInMs), spread);
    else this.urgentNews.ensure(NEWS_DELAY_MS, spread);
  }

  private spreadNews(): void {
    const news = [...this.news.values()];
    this.news.clear();
    this.urgentNews.clear();
    this.routineNews.clear();
    this.spreadAtMs = this.platform.clock.nowMs();
    for (const peer of this.neighbours.all()) {
      const members = news.filter(({ sourceId }) => sourceId !== peer.id).map(({ member }) => member);
      if (members.length > 0) this.links.post(peer, { type: 'news', members });
    }
  }

  private postList(to: Peer, intent: PostOf<'members'>['intent']): void {
    const members = [this.self, ...this.roster.members().filter(({ id }) => id !== this.own.id)];
    this.links.post(to, { type: 'members', intent, hasJoined: this.hasJoined, members });
  }

  private pair(peer: Peer): void {
    this.neighbours.add(peer);
    this.links.post(peer, { type: 'pair', member: this.self, digest: this.roster.digest });
  }

  private findNeighbours(): void {
    if (this.hasJoined) for (const peer of this.neighbours.missing()) this.pair(peer);
  }
}

function isWell({ alive, isSuspect }: Member): boolean {
  return alive && !isSuspect;
}

/** What others are told of a member that this agent has given up. They take no death on its word. */
export function asSuspect(member: Member): Member {
  return { ...member, alive: true, isSuspect: true };
}
