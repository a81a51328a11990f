/**
 * Keeps the member list current. Neighbours gossip changes and watch each other's heartbeats, and they exchange whole
 * lists only if their digests differ. So an agent's links and idle traffic hardly grow with the cluster.
 */

import { Alarm, afterRunning, Timers } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { LinkMessage, LinkMessageOf, MembershipMessage } from '../link-messages.ts';
import type { Member } from '../message-fields.ts';
import type { LinkTable } from '../overlay/link-table.ts';
import type { Neighbours } from '../overlay/neighbours.ts';
import type { Platform, Send } from '../platform.ts';
import type { MemberList } from './member-list.ts';

/** Gossip waits this long, so that changes which arrive together leave in one message. */
const GOSSIP_DELAY_MS = 20;
/** Arrivals come in floods, and nobody waits for them, so they are passed on only this often. */
const ARRIVALS_EVERY_MS = 250;
/** While a cluster boots, the best neighbours change all the time, and pairing with each would link all to all. */
const REPAIR_DELAY_MS = 1000;
/** In a cluster this small, pairing at once costs little, and the dials are over before the first job begins. */
const FEW_MEMBERS = { count: 10, repairDelayMs: 30 };
/** Lists that still differ after this long without a change will not come to agree by themselves. */
const STEADY_MS = 3000;
/** The agent whose probe a dead member missed retries it after each of these pauses. That heals a partition with no seed. */
const DEAD_RETRY_PAUSES_MS = [5000, 15_000, 45_000, 135_000, 300_000];
/** If this agent alone cannot reach a member, it sends to that member through another one for this long. */
const DETOUR_MS = 5 * 60_000;
/** A suspect has this long to refute. Nobody waits for it, so the time can be long. It follows a silence of 3 s or more. */
const REFUTE_MS = 4000;
/** Gossip takes more hops in a large cluster, and its links are busier. */
const REFUTE_MS_PER_MEMBER = 0.4;

export interface MemberEvents {
  /** The member is new, or is neither suspect nor dead any more. */
  arrived(member: Peer): void;
  /** The member has lost its keys, and its messages are dropped until it refutes. Messages to it are kept. */
  suspected(member: Peer): void;
  /** Messages to and from the member may have been lost. If it turns out to be alive, it arrives again. */
  died(member: Peer): void;
  /** This agent was suspect or marked dead, and has refuted it. */
  refuted(): void;
}

interface MembershipEvents extends MemberEvents {
  /** These members may have been at work without knowing of this agent. */
  foundEarlierMembers(members: readonly Member[]): void;
}

export class Membership {
  hasJoined = false;
  private own: Member;
  /** The gossip to pass on, by the member's id. It is not sent back to its source. */
  private readonly unsent = new Map<string, { member: Member; sourceId?: string }>();
  private readonly urgentGossip: Alarm;
  private readonly routineGossip: Alarm;
  private readonly repairing: Alarm;
  /** The ids of the suspects that this agent's own probes have missed. */
  private readonly missed = new Set<string>();
  private readonly suspicions = new Timers();
  private readonly deadRetries = new Timers();
  private readonly detourEnds = new Timers();
  private changedAtMs = -Infinity;
  private flushedAtMs = -Infinity;

  constructor(
    private readonly platform: Platform,
    private readonly memberList: MemberList,
    private readonly links: LinkTable,
    private readonly neighbours: Neighbours,
    private readonly send: Send<MembershipMessage>,
    private readonly events: MembershipEvents,
  ) {
    this.urgentGossip = new Alarm(platform.clock);
    this.routineGossip = new Alarm(platform.clock);
    this.repairing = new Alarm(platform.clock);
    this.own = { ...platform.self, incarnation: 0, alive: true };
    memberList.merge(this.own, 0);
  }

  /** An agent may learn its own address late. */
  get self(): Member {
    return Object.assign(this.own, { host: this.platform.self.host });
  }

  greet(seed: Peer): void {
    this.sendList(seed, 'greet');
  }

  markJoined(): void {
    this.hasJoined = true;
    this.findNeighbours();
  }

  suspect({ id }: Peer): boolean {
    const failure = this.memberList.failureRecordOf(id);
    // Whoever led this agent to such a member has missed the gossip.
    if (failure) this.gossip(asSuspect(failure));
    const member = this.memberList.living.get(id)?.peer;
    if (failure || !member || id === this.own.id) return false;
    this.platform.warn(member, 'does not answer, and is suspect');
    this.learn(asSuspect(member));
    this.missed.add(id);
    return true;
  }

  /** The member's process is known to have ended, so all are told that it is dead. */
  markDead({ id }: Peer): void {
    const member = this.memberList.living.get(id)?.peer;
    if (!member) return;
    this.platform.warn(member, 'refuses connections, and is marked dead');
    this.learn({ ...member, alive: false });
    this.retryDead(member, 0);
  }

  /** The member is well, and only the route between it and this agent is bad. */
  detour(member: Peer, via: Peer): void {
    this.platform.warn(member, 'answers other members and not this one, which will write to it through them');
    this.detourEnds.set(
      member.id,
      this.platform.clock.after(DETOUR_MS, () => this.endDetour(member.id)),
    );
    this.neighbours.detours.set(member.id, via);
    if (this.neighbours.remove(member)) this.findNeighbours();
  }

  receive(from: Peer, message: Exclude<LinkMessage, { type: 'ack' }>): void {
    const hadFailed = this.memberList.failureRecordOf(from.id) !== undefined;
    switch (message.type) {
      case 'envelope':
        if (message.to.id === this.own.id || message.from.id === from.id) this.learn(message.from);
        break;
      case 'heartbeat':
        if (message.digest !== undefined && this.isSteady) this.compare(from, message.digest);
        break;
      case 'pair':
        this.learn(message.member, from);
        this.neighbours.add(from);
        this.compare(from, message.digest);
        break;
      case 'gossip':
        this.receiveGossip(from, message.members);
        break;
      case 'members':
        this.mergeList(from, message);
        break;
      case 'tombstones':
        for (const member of message.members) {
          if (member.id === this.own.id) this.receiveGossip(from, [member]);
          else if (this.memberList.isLiving(member.id)) this.send(member, { type: 'gossip', members: [member] });
        }
        break;
    }
    // A member that is suspect or marked dead, and is heard from, gets the chance to refute that.
    const failure = hadFailed && this.memberList.failureRecordOf(from.id);
    if (failure) this.links.send(from, { type: 'gossip', members: [failure] });
  }

  receiveGossip(from: Peer, records: readonly Member[]): void {
    for (const record of records) this.learn(record, from);
    // After a partition, the sender is no neighbour, and would never hear the refutation.
    if (records.some((record) => record.id === this.own.id && !isHealthy(record)))
      this.send(from, { type: 'gossip', members: [this.self] });
  }

  learn(record: Member, source?: Peer): void {
    if (record.id !== this.own.id) {
      if (this.apply(record)) this.gossip(record, source);
    } else if (!isHealthy(record) && record.incarnation >= this.own.incarnation) this.refute(record);
  }

  /** Gossip may have been lost with the link. Pairing again makes up for it, or finds the neighbour dead at once. */
  linkBroke(peer: Peer): void {
    if (this.neighbours.has(peer.id)) this.pair(peer);
  }

  beat(): void {
    const digest = this.isSteady ? this.memberList.digest : undefined;
    for (const peer of this.neighbours.toWatch()) this.links.send(peer, { type: 'heartbeat', digest });
  }

  leave(): void {
    this.gossip({ ...this.self, alive: false });
    this.flushGossip();
    this.repairing.clear();
    for (const timers of [this.suspicions, this.deadRetries, this.detourEnds]) timers.clearAll();
  }

  private get isSteady(): boolean {
    return this.platform.clock.nowMs() - this.changedAtMs > STEADY_MS;
  }

  private compare(peer: Peer, digest: number): void {
    if (digest !== this.memberList.digest) this.sendList(peer, 'sync');
  }

  private mergeList(from: Peer, { intent, hasJoined, members }: LinkMessageOf<'members'>): void {
    if (intent === 'welcome' || (intent === 'greet' && hasJoined)) {
      this.events.foundEarlierMembers(
        this.hasJoined ? members.filter(({ id }) => !this.memberList.isLiving(id)) : members,
      );
    }
    for (const record of members) this.learn(record, from);
    // After a partition, each side has marked the other dead. Each member that hears this of itself refutes it.
    const tombstones = members.flatMap(({ id }) => this.memberList.tombstoneOf(id) ?? []);
    if (tombstones.length > 0) this.links.send(from, { type: 'tombstones', members: tombstones });
    if (intent === 'greet' || intent === 'sync') this.sendList(from, intent === 'greet' ? 'welcome' : 'syncReply');
  }

  private refute(failure: Member): void {
    this.own = { ...this.self, incarnation: failure.incarnation + 1 };
    this.memberList.merge(this.own, 0);
    this.gossip(this.own);
    // A neighbour that believed the failure has stopped gossiping to this agent.
    for (const peer of this.neighbours.all()) this.pair(peer);
    this.events.refuted();
  }

  /** Returns whether the record changed the list. */
  private apply(record: Member): boolean {
    const before = this.memberList.living.get(record.id)?.peer;
    if (!this.memberList.merge(record, this.platform.clock.nowMs())) return false;
    this.changedAtMs = this.platform.clock.nowMs();
    this.suspicions.clear(record.id);
    this.missed.delete(record.id);
    if (isHealthy(record)) {
      if (!before || before.isSuspect) this.admit(record);
      return true;
    }
    for (const [id, via] of this.neighbours.detours) if (id === record.id || via.id === record.id) this.endDetour(id);
    if (record.alive) {
      const timeoutMs = REFUTE_MS + REFUTE_MS_PER_MEMBER * this.memberList.living.size;
      const expire = () => this.expire(record);
      this.suspicions.set(record.id, afterRunning(this.platform.clock, timeoutMs, expire));
      if (before && !before.isSuspect) this.events.suspected(record);
    } else if (before) {
      if (this.neighbours.remove(record)) this.repairing.set(0, () => this.findNeighbours());
      this.events.died(record);
    }
    return true;
  }

  private admit(member: Member): void {
    // An agent with no neighbour would have nobody to gossip to.
    if (this.neighbours.all().length === 0) this.findNeighbours();
    const isFew = this.memberList.living.size <= FEW_MEMBERS.count;
    this.repairing.ensure(isFew ? FEW_MEMBERS.repairDelayMs : REPAIR_DELAY_MS, () => this.findNeighbours());
    this.events.arrived(member);
  }

  /** This death is not gossiped, since an agent that is cut off sees no refutation. The others have their own deadlines. */
  private expire(suspect: Member): void {
    this.platform.warn(suspect, 'has stayed silent, and is marked dead');
    if (this.missed.has(suspect.id)) this.retryDead(suspect, 0);
    this.apply({ ...suspect, alive: false });
  }

  private endDetour(id: string): void {
    this.detourEnds.clear(id);
    this.neighbours.detours.delete(id);
    this.repairing.ensure(0, () => this.findNeighbours());
  }

  private retryDead(member: Peer, attempt: number): void {
    this.deadRetries.clear(member.id);
    const pauseMs = DEAD_RETRY_PAUSES_MS[attempt];
    if (pauseMs === undefined) return;
    const retry = () => {
      const isReplaced = this.memberList.hasMemberAt(member);
      if (!isReplaced) this.greet(member);
      this.retryDead(member, isReplaced ? Infinity : attempt + 1);
    };
    this.deadRetries.set(member.id, this.platform.clock.after(pauseMs, retry));
  }

  private gossip(member: Member, source?: Peer): void {
    this.unsent.set(member.id, { member, sourceId: source?.id });
    const flush = () => this.flushGossip();
    const dueInMs = this.flushedAtMs + ARRIVALS_EVERY_MS - this.platform.clock.nowMs();
    if (isHealthy(member) && member.incarnation === 0)
      this.routineGossip.ensure(Math.max(GOSSIP_DELAY_MS, dueInMs), flush);
    else this.urgentGossip.ensure(GOSSIP_DELAY_MS, flush);
  }

  private flushGossip(): void {
    const unsent = [...this.unsent.values()];
    this.unsent.clear();
    this.urgentGossip.clear();
    this.routineGossip.clear();
    this.flushedAtMs = this.platform.clock.nowMs();
    for (const peer of this.neighbours.all()) {
      const members = unsent.filter(({ sourceId }) => sourceId !== peer.id).map(({ member }) => member);
      if (members.length > 0) this.links.send(peer, { type: 'gossip', members });
    }
  }

  private sendList(to: Peer, intent: LinkMessageOf<'members'>['intent']): void {
    const members = [this.self, ...this.memberList.members().filter(({ id }) => id !== this.own.id)];
    this.links.send(to, { type: 'members', intent, hasJoined: this.hasJoined, members });
  }

  private pair(peer: Peer): void {
    this.neighbours.add(peer);
    this.links.send(peer, { type: 'pair', member: this.self, digest: this.memberList.digest });
  }

  private findNeighbours(): void {
    if (this.hasJoined) for (const peer of this.neighbours.missing()) this.pair(peer);
  }
}

function isHealthy({ alive, isSuspect }: Member): boolean {
  return alive && !isSuspect;
}

/** Others are told only that a failed member is suspect, so that one agent's timeout never marks it dead everywhere. */
export function asSuspect(member: Member): Member {
  return { ...member, alive: true, isSuspect: true };
}
