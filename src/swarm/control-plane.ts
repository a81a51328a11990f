/** All of one agent's decisions, wired together. It is given messages, time and randomness, and does no I/O. */
import { Membership } from '../cluster/membership.ts';
import type { Environment } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import type { ErrorCode } from '../model/errors.ts';
import type { Peer } from '../net/address.ts';
import type { Errand, Message, ParticipantMessage } from '../net/messages.ts';
import { Announcer } from './announcer.ts';
import { Census } from './census.ts';
import { Coordinator } from './coordinator.ts';
import { type ErrandDone, Errands } from './errands.ts';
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
}

export class ControlPlane {
  readonly membership: Membership;
  readonly announcer: Announcer;
  readonly rounds: Rounds;
  readonly errands: Errands;
  readonly replicator: Replicator;
  private readonly census: Census;
  private readonly coordinator: Coordinator;
  private readonly participants = new Map<string, Participant>();
  /** What must wait until this agent knows the cluster. Undefined once it does. */
  private held: (() => void)[] | undefined = [];
  private hasLeft = false;

  constructor(
    private readonly env: Environment,
    private readonly node: LocalNode,
  ) {
    const view = new Membership(env, {
      arrived: () => this.memberArrived(),
      died: (member) => this.memberDied(member),
      revived: () => this.revived(),
    });
    this.membership = view;
    this.announcer = new Announcer(env, view);
    this.rounds = new Rounds(env, view);
    this.errands = new Errands(env, (errand, done) => node.runErrand(errand, done));
    this.census = new Census(env, view);
    const holdings = { contentOf: (key: string) => this.announcer.contentOf(key), keysOf: node.keysOf };
    this.replicator = new Replicator(env, view, this.census, this.errands, holdings, node.replicas);
    this.coordinator = new Coordinator({ env, view, replicator: this.replicator, replicas: node.replicas });
  }

  get hasJoined(): boolean {
    return this.held === undefined;
  }

  markJoined(): void {
    const held = this.held ?? [];
    this.held = undefined;
    this.membership.markJoined();
    this.announcer.announce();
    for (const action of held) action();
  }

  whenJoined(action: () => void): void {
    if (this.held) this.held.push(action);
    else action();
  }

  /** Puts a worker under the orders of the key's coordinator, until `finish` or `giveUp`. */
  participate(key: string, worker: Worker): Participant {
    const participant = new Participant(key, worker, this.env, this.membership);
    this.participants.set(key, participant);
    this.whenJoined(() => {
      if (this.participants.get(key) === participant) participant.join();
    });
    return participant;
  }

  /** A replica never asks for more replicas, or full caches would pass files round for ever. */
  finish(participant: Participant, content: Content, isReplica: boolean): void {
    const { key, coordinator } = participant;
    this.participants.delete(key);
    participant.end();
    this.announcer.addNow({ key, content, recount: isReplica ? undefined : 'fetch' }, coordinator);
  }

  /** `readFailure` is set if this node was the reader. */
  giveUp(participant: Participant, readFailure?: ErrorCode): void {
    const { key } = participant;
    this.participants.delete(key);
    participant.end(readFailure ? { type: 'readFailed', key, code: readFailure } : { type: 'leave', keys: [key] });
  }

  /** Calls back once every key of this node's is on another node too, or cannot be. */
  handOn(done: () => void): void {
    const hasCompany = this.hasJoined && this.membership.members().length > 1;
    this.replicator.handOn(hasCompany && this.node.replicas > 1 ? this.announcer.keys() : [], done);
  }

  receive(from: Peer, message: Message): void {
    // It would otherwise deny the news of its own departure.
    if (this.hasLeft) return;
    this.membership.heardFrom(from);
    switch (message.type) {
      case 'members':
      case 'news':
      case 'heartbeat':
        this.membership.receive(from, message);
        break;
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
        break; // These decide nothing, and the network answers them.
      default:
        this.whenJoined(() => this.coordinator.receive(from, message));
    }
  }

  linkBroke(peer: Peer): void {
    if (this.hasLeft) return;
    this.membership.linkBroke(peer);
    this.coordinator.linkBroke(peer);
    this.announcer.retell(peer);
    this.census.lostTouch(peer);
    this.errands.repeat(peer);
    if (this.hasJoined) for (const participant of this.participants.values()) participant.linkBroke(peer);
  }

  unreachable(peer: Peer): void {
    // Another agent may have named a peer that this one has already buried, or has never heard of.
    if (!this.hasLeft && !this.membership.accuse(peer)) this.memberDied(peer);
  }

  leave(): void {
    this.hasLeft = true;
    this.membership.leave();
    this.announcer.stop();
    this.coordinator.stop();
  }

  private obey(from: Peer, order: ParticipantMessage): void {
    if (order.type === 'dropped') this.announcer.dropped(order.key);
    this.participants.get(order.key)?.receive(from, order);
  }

  private answerCheck(coordinator: Peer, key: string): void {
    const isHere = this.participants.has(key) || this.announcer.contentOf(key) !== undefined;
    this.env.send(coordinator, isHere ? { type: 'here', key } : { type: 'leave', keys: [key] });
  }

  private memberArrived(): void {
    this.announcer.membersChanged();
    this.coordinator.memberArrived();
  }

  private memberDied(member: Peer): void {
    // If it lives, the broken link makes it tell again what is about to be forgotten.
    this.env.disconnect(member);
    this.coordinator.memberDied(member);
    this.announcer.memberDied(member);
    this.census.lostTouch(member);
    this.errands.memberDied(member);
    if (this.hasJoined) for (const participant of this.participants.values()) participant.memberDied(member);
  }

  /** Coordinators forget a node that they believe dead, so one that was wrongly buried reports again. */
  private revived(): void {
    this.coordinator.revived();
    this.announcer.retell();
    this.errands.repeat();
    if (this.hasJoined) for (const participant of this.participants.values()) participant.join(participant.coordinator);
  }
}
