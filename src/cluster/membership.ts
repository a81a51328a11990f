/**
 * Who is in the cluster. Each agent pairs with a few neighbours; neighbours swap whole lists once, then pass on news and
 * watch each other's heartbeats. So connections and idle traffic do not grow with the cluster.
 */
import { Alarm, type Cancel, every } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';
import type { Member, MembershipMessage } from '../net/messages.ts';
import { Ring } from './ring.ts';
import { Roster } from './roster.ts';
import { type Environment, pick, type View } from './view.ts';

/** Chosen at random, which keeps paths short. Each agent also pairs with its successor, so that all are watched. */
const MIN_NEIGHBOURS = 2;
const HEARTBEAT_MS = 2000;
/** Counting beats instead of time keeps an agent that was itself paused from accusing its neighbours. */
const MAX_MISSED_BEATS = 3;
/** News that arrives together leaves together. */
const NEWS_DELAY_MS = 20;
/** An accuser calls on the dead after each of these pauses, and then never again. That heals a partition with no seed. */
const CALL_AGAIN_MS = [5000, 15_000, 45_000, 135_000, 300_000];

export interface MembershipEvents {
  arrived(member: Peer): void;
  died(member: Peer): void;
  /** This agent was taken for dead, and has denied it. */
  revived(): void;
}

export class Membership implements View {
  private readonly roster = new Roster();
  private readonly ring = new Ring();
  private readonly neighbours = new Map<string, { peer: Peer; missedBeats: number }>();
  /** The members that were there before this agent. Undefined until it has joined. */
  private elders: Set<string> | undefined;
  private readonly news = new Map<string, Member>();
  private readonly newsAlarm: Alarm;
  private readonly stopBeating: Cancel;
  /** By the id of the accused. */
  private readonly calls = new Map<string, Cancel>();
  private incarnation = 0;
  private revivedAtMs: number | undefined;
  private changedSinceBeat = false;

  constructor(
    private readonly env: Environment,
    private readonly events: MembershipEvents,
  ) {
    this.newsAlarm = new Alarm(env.clock);
    this.stopBeating = every(env.clock, HEARTBEAT_MS, () => this.beat());
    this.recordSelf();
  }

  members(): Peer[] {
    return [...this.roster.living.values()];
  }

  isMember(id: string): boolean {
    return this.roster.living.has(id);
  }

  /** Swaps member lists with a seed. */
  greet(seed: Peer): void {
    this.sendList(seed, 'greet');
  }

  /** Marks the moment from which this agent may coordinate. */
  markJoined(): void {
    this.elders = new Set(this.roster.living.keys());
    this.findNeighbours();
  }

  coordinatorOf(key: string): Peer {
    return this.ring.first(key, this.roster.living.values()) ?? this.env.self;
  }

  holdersFor(key: string): Peer[] {
    return this.ring.rank(key, this.roster.living.values());
  }

  standInFor(key: string): Peer | undefined {
    if (this.revivedAtMs === undefined) return undefined;
    return this.ring.first(key, this.roster.living.values(), this.env.self);
  }

  predecessorFor(key: string): Peer | undefined {
    const elders = this.members().filter(({ id }) => this.elders?.has(id));
    return this.ring.first(key, elders, this.env.self);
  }

  inheritedAtMs(key: string): number | undefined {
    const score = this.ring.rankingFor(key);
    const last = [...this.roster.dead.values()].findLast(({ member }) => score(member) > score(this.env.self));
    return last ? Math.max(last.diedAtMs, this.revivedAtMs ?? -Infinity) : this.revivedAtMs;
  }

  accuse(peer: Peer): boolean {
    const member = this.roster.living.get(peer.id);
    const buried = this.roster.dead.get(peer.id)?.member;
    // Whoever led this agent to a dead member has missed the news.
    if (buried) this.tell(buried);
    if (!member || member.id === this.env.self.id) return false;
    this.env.warn(member, 'does not answer, and is taken for dead');
    this.learn({ ...member, alive: false });
    this.callAgain(member, 0);
    return true;
  }

  objectTo(member: Peer, namedBy: Peer): boolean {
    const buried = this.roster.dead.get(member.id)?.member;
    if (buried) this.env.send(namedBy, { type: 'news', members: [buried] });
    return buried !== undefined;
  }

  /** Called for every message of any kind, before it is handled. */
  heardFrom(peer: Peer): void {
    if (!this.roster.get(peer.id)) this.learn({ ...peer, incarnation: 0, alive: true });
    else this.objectTo(peer, peer);
    const neighbour = this.neighbours.get(peer.id);
    if (neighbour) neighbour.missedBeats = 0;
  }

  receive(from: Peer, message: MembershipMessage): void {
    if (message.type === 'heartbeat') {
      // The sender still counts this agent as its neighbour, so this one must beat too.
      if (!this.neighbours.has(from.id) && this.roster.living.has(from.id)) this.pair(from);
      return;
    }
    for (const claim of message.members) this.learn(claim);
    // After a partition, the sender is no neighbour, and would never hear the denial.
    if (message.members.some(({ id, alive }) => id === this.env.self.id && !alive)) {
      this.env.send(from, { type: 'news', members: [this.recordSelf()] });
    }
    if (message.type === 'news') return;
    // After a partition, each side has buried the other. Those who are told of their death deny it.
    for (const member of message.members) this.objectTo(member, member);
    if (message.intent === 'pair' && this.roster.living.has(from.id))
      this.neighbours.set(from.id, { peer: from, missedBeats: 0 });
    if (message.intent !== 'answer') this.sendList(from, 'answer');
  }

  /** News may have been lost with the link. Pairing again makes up for it, or finds the neighbour dead at once. */
  linkBroke(peer: Peer): void {
    if (this.neighbours.has(peer.id)) this.pair(peer);
  }

  leave(): void {
    this.news.set(this.env.self.id, { ...this.env.self, incarnation: this.incarnation, alive: false });
    this.spreadNews();
    this.newsAlarm.clear();
    this.stopBeating();
    for (const cancel of this.calls.values()) cancel();
  }

  private callAgain(member: Peer, attempt: number): void {
    this.calls.get(member.id)?.();
    this.calls.delete(member.id);
    const pauseMs = CALL_AGAIN_MS[attempt];
    if (pauseMs === undefined) return;
    const call = () => {
      const isSucceeded = this.members().some(({ host, port }) => host === member.host && port === member.port);
      if (!isSucceeded) this.greet(member);
      this.callAgain(member, isSucceeded ? Infinity : attempt + 1);
    };
    this.calls.set(member.id, this.env.clock.after(pauseMs, call));
  }

  private learn(claim: Member): void {
    if (claim.id === this.env.self.id) {
      if (claim.alive || claim.incarnation < this.incarnation) return;
      this.incarnation = claim.incarnation + 1;
      this.revivedAtMs = this.env.clock.nowMs();
      this.tell(this.recordSelf());
      // Whoever believed the news has also stopped passing news on to this agent.
      for (const { peer } of this.neighbours.values()) this.pair(peer);
      this.events.revived();
      return;
    }
    const wasAlive = this.roster.living.has(claim.id);
    if (!this.roster.merge(claim, this.env.clock.nowMs())) return;
    this.tell(claim);
    this.changedSinceBeat = true;
    if (claim.alive && !wasAlive) this.events.arrived(claim);
    if (!claim.alive) this.neighbours.delete(claim.id);
    this.findNeighbours();
    if (!claim.alive && wasAlive) this.events.died(claim);
  }

  /** An agent may learn its own address late, so its record is written afresh whenever it is about to be sent. */
  private recordSelf(): Member {
    const record = { ...this.env.self, incarnation: this.incarnation, alive: true };
    this.roster.living.set(record.id, record);
    return record;
  }

  private tell(member: Member): void {
    this.news.set(member.id, member);
    this.newsAlarm.ensure(NEWS_DELAY_MS, () => this.spreadNews());
  }

  private spreadNews(): void {
    const members = [...this.news.values()];
    this.news.clear();
    for (const { peer } of this.neighbours.values()) this.env.send(peer, { type: 'news', members });
  }

  private sendList(to: Peer, intent: 'greet' | 'pair' | 'answer'): void {
    this.recordSelf();
    this.env.send(to, { type: 'members', intent, members: [...this.roster.living.values()] });
  }

  private pair(peer: Peer): void {
    this.neighbours.set(peer.id, { peer, missedBeats: 0 });
    this.sendList(peer, 'pair');
  }

  private findNeighbours(): void {
    while (this.elders && this.neighbours.size < MIN_NEIGHBOURS) {
      const strangers = this.members().filter(({ id }) => id !== this.env.self.id && !this.neighbours.has(id));
      const chosen = pick(strangers, this.env.random);
      if (!chosen) return;
      this.pair(chosen);
    }
  }

  private beat(): void {
    for (const neighbour of [...this.neighbours.values()]) {
      if (++neighbour.missedBeats > MAX_MISSED_BEATS) this.accuse(neighbour.peer);
      else this.env.send(neighbour.peer, { type: 'heartbeat' });
    }
    // While a cluster boots, successors change all the time, and pairing with each would connect everyone to everyone.
    const successor = this.changedSinceBeat ? undefined : this.roster.successorOf(this.env.self);
    if (successor && !this.neighbours.has(successor.id)) this.pair(successor);
    this.changedSinceBeat = false;
    this.roster.forgetOldDeaths(this.env.clock.nowMs());
  }
}
