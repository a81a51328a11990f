/** All of one agent's decisions, wired together. It is given messages, time and randomness, and does no I/O. */
import { Membership } from '../cluster/membership.ts';
import type { Environment } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import type { ErrorCode } from '../model/errors.ts';
import type { Peer } from '../net/address.ts';
import type { Message } from '../net/messages.ts';
import { Announcer } from './announcer.ts';
import { Coordinator } from './coordinator.ts';
import { Errands, type RunErrand } from './errands.ts';
import { Participant, type Worker } from './participant.ts';
import { Rounds } from './rounds.ts';

export class ControlPlane {
  readonly membership: Membership;
  readonly announcer: Announcer;
  readonly rounds: Rounds;
  readonly errands: Errands;
  private readonly coordinator: Coordinator;
  private readonly participants = new Map<string, Participant>();
  /** What must wait until this agent knows the cluster. Undefined once it does. */
  private held: (() => void)[] | undefined = [];

  constructor(
    private readonly env: Environment,
    runErrand: RunErrand,
  ) {
    this.membership = new Membership(env, {
      arrived: () => this.announcer.membersChanged(),
      died: (member) => this.memberDied(member),
      revived: () => this.revived(),
    });
    this.announcer = new Announcer(env, this.membership);
    this.rounds = new Rounds(env, this.membership);
    this.errands = new Errands(env, runErrand);
    this.coordinator = new Coordinator(env, this.membership);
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

  finish(participant: Participant, content: Content): void {
    this.participants.delete(participant.key);
    participant.end();
    this.announcer.add(participant.key, content, participant.coordinator);
  }

  /** `readFailure` is set if this node was the reader. */
  giveUp(participant: Participant, readFailure?: ErrorCode): void {
    const { key } = participant;
    this.participants.delete(key);
    participant.end(readFailure ? { type: 'readFailed', key, code: readFailure } : { type: 'leave', keys: [key] });
  }

  receive(from: Peer, message: Message): void {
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
        if (message.type === 'dropped') this.announcer.dropped(message.key);
        this.participants.get(message.key)?.receive(from, message);
        break;
      case 'nextRound':
      case 'round':
        this.rounds.receive(from, message);
        break;
      case 'errand':
      case 'errandDone':
        this.errands.receive(from, message);
        break;
      default:
        this.whenJoined(() => this.coordinator.receive(from, message));
    }
  }

  linkBroke(peer: Peer): void {
    this.membership.linkBroke(peer);
    this.coordinator.linkBroke(peer);
    this.errands.linkBroke(peer);
    if (this.hasJoined) for (const participant of this.participants.values()) participant.linkBroke(peer);
  }

  unreachable(peer: Peer): void {
    // Another agent may have named a peer that this one has already buried, or has never heard of.
    if (!this.membership.accuse(peer)) this.memberDied(peer);
  }

  leave(): void {
    this.membership.leave();
    this.announcer.stop();
    this.coordinator.stop();
  }

  private memberDied(member: Peer): void {
    this.coordinator.memberDied(member);
    this.announcer.memberDied(member);
    this.errands.memberDied(member);
    if (this.hasJoined) for (const participant of this.participants.values()) participant.memberDied(member);
  }

  /** Coordinators forget a node that they believe dead, so one that was wrongly buried reports again. */
  private revived(): void {
    this.announcer.retellAll();
    if (this.hasJoined) for (const participant of this.participants.values()) participant.join(participant.coordinator);
  }
}
