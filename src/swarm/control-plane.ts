/** All of one agent's decisions, wired together. It is given posts, time and randomness, and does no I/O. */
import { Mesh, type MeshEvents } from '../cluster/mesh.ts';
import type { Platform } from '../cluster/platform.ts';
import { Roster } from '../cluster/roster.ts';
import type { Environment } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import type { ErrorCode } from '../model/errors.ts';
import type { Address, Peer } from '../net/address.ts';
import type { Errand } from '../net/member-requests.ts';
import type { ParticipantMessage } from '../net/messages.ts';
import { Announcer } from './announcer.ts';
import { Census } from './census.ts';
import { Coordinator } from './coordinator.ts';
import { type ErrandDone, Errands } from './errands.ts';
import { Inquiries, type Report } from './inquiries.ts';
import { isOneTimeKey } from './keys.ts';
import { Participant, type Worker } from './participant.ts';
import { Replicator } from './replicator.ts';
import { Rounds } from './rounds.ts';

/** What the decisions need of the node that they run on. */
export interface LocalNode {
  /** How many copies each file should have. */
  readonly replicas: number;
  runErrand(errand: Errand, done: ErrandDone): void;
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
  private readonly env: Environment;
  private readonly census: Census;
  private readonly coordinator: Coordinator;
  private readonly participants = new Map<string, Participant>();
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
    this.errands = new Errands(env, node.runErrand);
    this.inquiries = new Inquiries(env, node.report);
    this.census = new Census(env, view);
    const holdings = { contentOf: (key: string) => this.announcer.contentOf(key), keysOf: node.keysOf };
    this.replicator = new Replicator(env, view, this.census, this.errands, holdings, node.replicas);
    this.coordinator = new Coordinator({ env, view, replicator: this.replicator, replicas: node.replicas });
  }

  get hasJoined(): boolean {
    return this.held === undefined;
  }

  /** `acquaintances` are greeted if the seeds lead to no working cluster. */
  join(seeds: readonly Address[], acquaintances: readonly Address[] = []): void {
    this.mesh.join(seeds, acquaintances, () => {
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
   * nobody can ask for again.
   */
  finish(participant: Participant, content: Content, isReplica: boolean): void {
    const { key, coordinator } = participant;
    this.participants.delete(key);
    participant.end();
    this.announcer.addNow({ key, content, recount: isReplica || isOneTimeKey(key) ? undefined : 'fetch' }, coordinator);
  }

  /** `readFailure` is set if this node was the reader. */
  giveUp(participant: Participant, readFailure?: ErrorCode): void {
    const { key } = participant;
    this.participants.delete(key);
    participant.end(readFailure ? { type: 'readFailed', key, code: readFailure } : { type: 'leave', keys: [key] });
  }

  /** Calls back once every key of this node's is on another node too, or cannot be. */
  handOn(done: () => void): void {
    const hasCompany = this.hasJoined && this.mesh.memberCount > 1;
    this.replicator.handOn(hasCompany && this.node.replicas > 1 ? this.announcer.keys() : [], done);
  }

  leave(): void {
    this.mesh.leave();
    this.announcer.stop();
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
        this.replicator.later(message.key);
        break;
      case 'heldBy':
        this.census.receive(message);
        break;
      case 'nextRound':
      case 'round':
        this.rounds.receive(from, message);
        break;
      case 'errand':
      case 'errandDone':
        this.errands.receive(from, message);
        break;
      case 'inquiry':
      case 'report':
        this.inquiries.receive(from, message);
        break;
      default:
        this.whenJoined(() => this.coordinator.receive(from, message));
    }
  }

  private obey(from: Peer, order: ParticipantMessage): void {
    if (order.type === 'dropped') this.announcer.dropped(order.key);
    this.participants.get(order.key)?.receive(from, order);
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
  }

  private memberDied(member: Peer): void {
    this.routeRound(member);
    this.errands.memberDied(member);
    this.inquiries.memberDied(member);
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
    this.errands.repeat();
    if (this.hasJoined) for (const participant of this.participants.values()) participant.join(participant.coordinator);
  }
}
