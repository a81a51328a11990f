/** All of one agent's decisions, wired together. It is given posts, time and randomness, and does no I/O. */

import type { ErrorCode } from '../api/errors.ts';
import type { Address, Peer } from '../cluster/address.ts';
import { Roster } from '../cluster/membership/member-list.ts';
import { Mesh, type MeshEvents } from '../cluster/mesh.ts';
import type { ParticipantMessage } from '../cluster/messages.ts';
import type { Platform } from '../cluster/platform.ts';
import type { Environment } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import { Rounds } from './coordinator/coalescing-window.ts';
import { Coordinator } from './coordinator/coordinator.ts';
import { cidOfRetentionKey, isCidKey, isReplicated } from './keys.ts';
import { Announcer } from './node/announcer.ts';
import { Absences, RESTART_MS } from './node/departures.ts';
import { Participant, type Worker } from './node/participant.ts';
import { Census } from './replication/holder-lookup.ts';
import { type RetainingNode, Retention } from './replication/promised-copies.ts';
import { Errands } from './replication/replicate-requests.ts';
import { Replicator } from './replication/replicator.ts';
import { Inquiries, type Report } from './status-requests.ts';

const ASK_AGAIN_MS = 500;

/** What the decisions need of the node that they run on. */
export interface LocalNode extends RetainingNode {
  /** How many copies each file should have. */
  readonly replicas: number;
  /** The keys of a stored file, other than its CID. */
  keysOf(cid: string): readonly string[];
  /** A peer was sent a damaged block of this node's copy. */
  recheck(key: string): void;
  /** The key no longer stands for the content that this node has under it. */
  forgetKey(key: string): void;
  /** Says how this node is, and whether it can reach the ports of `toReach`. */
  report(toReach: Peer | undefined, done: (report: Report) => void): void;
}

export class ControlPlane {
  readonly mesh: Mesh;
  readonly announcer: Announcer;
  readonly rounds: Rounds;
  readonly errands: Errands;
  readonly inquiries: Inquiries;
  readonly replicator: Replicator;
  readonly retention: Retention;
  readonly absences: Absences;
  private readonly env: Environment;
  private readonly census: Census;
  private readonly coordinator: Coordinator;
  private readonly participants = new Map<string, Participant>();
  /** When each was first told that nobody has its file. */
  private readonly notFoundAtMs = new WeakMap<Participant, number>();
  /** What must wait until this agent knows the cluster. Undefined once it does. */
  private held: (() => void)[] | undefined = [];

  constructor(
    platform: Platform,
    private readonly node: LocalNode,
    roster = new Roster(),
  ) {
    const view = new Mesh(platform, roster, {
      received: (from, message) => this.receive(from, message),
      arrived: (member) => this.memberArrived(member),
      suspected: (member) => this.routeRound(member),
      died: (member) => this.memberDied(member),
      revived: () => this.revived(),
    });
    const env = { ...platform, send: view.send };
    this.mesh = view;
    this.env = env;
    this.announcer = new Announcer(env, view);
    this.rounds = new Rounds(env, view);
    this.errands = new Errands(env, (from, errand, done) =>
      errand.locks ? this.retention.take(from, errand, errand.locks, done) : node.runErrand(errand, done),
    );
    this.inquiries = new Inquiries(env, node.report);
    this.census = new Census(env, view);
    const holdings = { contentOf: (key: string) => this.announcer.contentOf(key), keysOf: node.keysOf };
    this.replicator = new Replicator(env, view, this.census, this.errands, holdings, node.replicas);
    this.retention = new Retention(env, this.announcer, this.replicator, node);
    this.absences = new Absences(env.clock);
    this.coordinator = new Coordinator({ env, view, replicator: this.replicator, replicas: node.replicas });
  }

  get hasJoined(): boolean {
    return this.held === undefined;
  }

  /** `acquaintances` are greeted if the seeds lead to no working cluster. */
  join(seeds: readonly Address[], acquaintances: readonly Address[] = []): void {
    for (const address of acquaintances) this.absences.left(address);
    for (const cid of this.node.locks.cids()) this.retention.announce(cid);
    this.mesh.join(seeds, acquaintances, () => {
      if (seeds.length > 0) this.absences.joined(this.env.self);
      const held = this.held ?? [];
      this.held = undefined;
      this.announcer.announce();
      for (const action of held) action();
    });
  }

  whenJoined(action: () => void): void {
    if (this.held) this.held.push(action);
    else action();
  }

  joined(): Promise<void> {
    return new Promise((resolve) => this.whenJoined(resolve));
  }

  /** The node's cache has gained a key. */
  keyAdded(key: string, content: Content): void {
    // No peer could check the bytes against a CID that an entry has only had before.
    if (isCidKey(key) && key !== content.cid) return;
    this.announcer.add(key, content);
    if (this.hasJoined && isCidKey(key)) this.retention.announce(key);
  }

  keyRemoved(key: string, isLoss?: boolean): void {
    this.announcer.remove(key, isLoss);
    if (isCidKey(key)) this.retention.announce(key);
  }

  /** Puts a worker under the orders of the key's coordinator, until `finish` or `giveUp`. */
  participate(key: string, worker: Worker): Participant {
    const participant = new Participant(key, worker, this.env, this.mesh, this.participants);
    this.participants.set(key, participant);
    this.whenJoined(() => {
      if (this.participants.get(key) === participant) participant.join();
    });
    return participant;
  }

  /**
   * A replica never asks for more replicas, or full caches would pass files round for ever. Nor does a file that
   * no other node can ask for.
   */
  finish(participant: Participant, content: Content, isReplica: boolean): void {
    const { key, coordinator } = participant;
    this.participants.delete(key);
    participant.end();
    this.announcer.addNow(
      { key, content, recount: isReplica || !isReplicated(key) ? undefined : 'fetch' },
      coordinator,
    );
  }

  /** `readFailure` is set if this node was the reader. */
  giveUp(participant: Participant, readFailure?: ErrorCode): void {
    const { key } = participant;
    this.participants.delete(key);
    participant.end(readFailure ? { type: 'readFailed', key, code: readFailure } : { type: 'leave', keys: [key] });
  }

  /** Calls back once other nodes have made up for this one's promised copies, with how many files are on no other. */
  drain(done: (strandedCount: number) => void): void {
    // Members that go from now on are stopping with this one, and would be waited for in vain.
    const begin = () => this.retention.drain(this.absences.returnedByMs, done);
    if (this.node.locks.cids().length === 0) done(0);
    else this.whenJoined(() => this.env.clock.after(0, begin));
  }

  /** Calls back once every key of this node's is on another node too, or cannot be. */
  handOn(done: () => void): void {
    const hasCompany = this.hasJoined && this.mesh.memberCount > 1;
    this.replicator.handOn(hasCompany && this.node.replicas > 1 ? this.announcer.cids() : [], done);
  }

  leave(): void {
    this.mesh.leave();
    this.announcer.stop();
    this.retention.stop();
    this.coordinator.stop();
  }

  private receive(...[from, message]: Parameters<MeshEvents['received']>): void {
    switch (message.type) {
      case 'wait':
      case 'moved':
      case 'read':
      case 'follow':
      case 'dropped':
      case 'abort':
        this.obey(from, message);
        break;
      case 'check':
        this.answerCheck(from, message.key);
        break;
      case 'recheck':
        this.node.recheck(message.key);
        break;
      case 'stale':
        if (this.announcer.contentOf(message.key)?.cid === message.cid) this.node.forgetKey(message.key);
        break;
      case 'shortfall':
        this.makeUpFor(message.key);
        break;
      case 'heldBy':
        this.census.receive(message);
        break;
      case 'nextRound':
      case 'round':
        this.rounds.receive(from, message);
        break;
      case 'errand':
        if (message.errand.isLeaving) this.absences.left(from);
        this.errands.receive(from, message);
        break;
      case 'errandDone':
        this.errands.requests.receive(from, message);
        break;
      case 'inquiry':
        this.inquiries.receive(from, message);
        break;
      case 'report':
        this.inquiries.requests.receive(from, message);
        break;
      case 'releaseLock':
        this.retention.receiveRelease(from, message);
        break;
      case 'lockReleased':
        this.retention.releases.receive(from, message);
        break;
      default:
        this.whenJoined(() => this.coordinator.receive(from, message));
    }
  }

  private obey(from: Peer, order: ParticipantMessage): void {
    if (order.type === 'dropped') this.announcer.dropped(order.key);
    const participant = this.participants.get(order.key);
    if (!participant) return;
    if (order.type === 'follow') this.notFoundAtMs.delete(participant);
    const isNotFound = order.type === 'abort' && order.code === 'NOT_FOUND' && isCidKey(order.key);
    if (isNotFound && from.id === participant.coordinator.id && this.mayYetBeFound(participant))
      this.askAgainLater(participant);
    else participant.receive(from, order);
  }

  /** A holder may be restarting or paused. Members that go later did not have the file, so the wait is bounded. */
  private mayYetBeFound(participant: Participant): boolean {
    const nowMs = this.env.clock.nowMs();
    const sinceMs = this.notFoundAtMs.get(participant) ?? nowMs;
    this.notFoundAtMs.set(participant, sinceMs);
    return (this.mesh.hasSuspects || !this.absences.isSettled) && nowMs - sinceMs < RESTART_MS;
  }

  private askAgainLater(participant: Participant): void {
    const { key, coordinator } = participant;
    participant.receive(coordinator, { type: 'wait', key });
    this.env.clock.after(ASK_AGAIN_MS, () => this.participants.get(key) === participant && participant.join());
  }

  private makeUpFor(key: string): void {
    const cid = cidOfRetentionKey(key);
    if (cid) this.retention.repair(cid);
    else this.replicator.later(key);
  }

  private answerCheck(coordinator: Peer, key: string): void {
    const content = this.announcer.contentOf(key);
    const isHere = content !== undefined || this.participants.get(key)?.coordinator.id === coordinator.id;
    if (content) this.env.send(coordinator, { type: 'have', copies: [{ key, content }] });
    this.env.send(coordinator, isHere ? { type: 'here', key } : { type: 'leave', keys: [key] });
  }

  private memberArrived(member: Peer): void {
    this.announcer.memberArrived(member);
    this.coordinator.memberArrived();
    this.retention.memberArrived();
    this.absences.arrived(member);
  }

  private memberDied(member: Peer): void {
    // News of a restart may overtake that of the death before it.
    if (!this.mesh.members().some(({ host, port }) => host === member.host && port === member.port))
      this.absences.left(member);
    this.routeRound(member);
    for (const requests of [this.errands.requests, this.inquiries.requests, this.retention.releases])
      requests.memberDied(member);
  }

  /** No transfer and no key waits for a member that is suspect. */
  private routeRound(member: Peer): void {
    this.coordinator.memberDied(member);
    this.announcer.memberDied(member);
    this.census.askAgain(member);
    if (this.hasJoined) for (const participant of this.participants.values()) participant.memberDied(member);
  }

  /** Members forget an agent that they believe dead, so one that was wrongly buried tells them everything again. */
  private revived(): void {
    this.coordinator.revived();
    this.announcer.retell();
    this.census.askAgain();
    this.errands.requests.repeat();
    this.retention.releases.repeat();
    if (this.hasJoined) for (const participant of this.participants.values()) participant.join(participant.coordinator);
  }
}
