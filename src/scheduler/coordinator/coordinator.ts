/** The coordinating side of an agent: decides which keys are its own, and hands their messages to their topics. */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { CoordinatorMessage, Copy, MessageOf, SuccessionMessage } from '../../cluster/messages.ts';
import type { Environment, View } from '../../cluster/view.ts';
import { isCidKey } from '../keys.ts';
import { Succession } from './handoff.ts';
import { type KeyRecord, Topic, type TopicContext } from './key-state.ts';

/** After a coordinator's death, its readers and holders get this long to report before a new reader is named. */
const COLLECT_REPORTS_MS = 1000;
/** A CID has no origin to fall back on, so its holders get time to announce it before it is called missing. */
const COLLECT_HOLDERS_MS = 1500;
/** By then, holders have long told a newcomer of the keys that are now its own. */
const HAND_OVER_MS = 60_000;
/** For news of a death to reach every member. */
const NEWS_MS = 200;
/** Well within the time for which an heir collects reports. */
const CLAIM_DELAY_MS = 200;

export class Coordinator {
  /** A key has a topic while something is going on, and a record while it merely has holders. */
  private readonly topics = new Map<string, Topic>();
  private readonly records = new Map<string, KeyRecord>();
  private readonly succession: Succession;
  private readonly env: Environment;
  private readonly view: View;
  private readonly handOver: Alarm;
  private readonly claiming: Alarm;
  private lastArrivalMs = -Infinity;

  constructor(private readonly context: TopicContext) {
    this.env = context.env;
    this.view = context.view;
    this.succession = new Succession(this.env, this.view);
    this.claiming = new Alarm(this.env.clock);
    this.handOver = new Alarm(this.env.clock);
  }

  receive(from: Peer, message: CoordinatorMessage | SuccessionMessage): void {
    switch (message.type) {
      case 'join':
        this.join(from, message);
        break;
      case 'have':
        for (const copy of message.copies) this.have(from, copy);
        break;
      case 'leave':
        for (const key of message.keys) {
          if (message.isLoss) this.known(key)?.died(from.id);
          else this.known(key)?.leave(from.id);
        }
        break;
      case 'ahead':
        this.topics.get(message.key)?.ahead(from);
        break;
      case 'lost':
        this.lost(from, message);
        break;
      case 'here':
        this.topics.get(message.key)?.here(from);
        break;
      case 'pace':
        this.topics.get(message.key)?.paced(from, message);
        break;
      case 'whoHolds':
        this.whoHolds(from, message);
        break;
      case 'readFailed':
        this.topics.get(message.key)?.readFailed(from, message.code);
        break;
      case 'claim':
        this.succession.claimed(from, message.key);
        break;
      case 'whoCoordinates':
        this.whoCoordinates(from, message.key);
        break;
      case 'coordinatedBy':
        this.succession.answered(from, message.key, message.peer);
        break;
    }
  }

  /** Forgets, in a while, the records that have passed to newcomers. */
  memberArrived(): void {
    this.lastArrivalMs = this.env.clock.nowMs();
    for (const topic of this.topics.values()) topic.memberArrived();
    this.claimSoon();
    this.handOver.set(HAND_OVER_MS, () => {
      const hasPassed = (key: string) => this.view.coordinatorOf(key).id !== this.env.self.id;
      for (const key of this.records.keys()) if (hasPassed(key)) this.records.delete(key);
      for (const [key, topic] of this.topics) if (topic.isIdle && hasPassed(key)) this.close(key, topic, undefined);
    });
  }

  /** While this agent was taken for dead, another may have named a reader for its keys. */
  revived(): void {
    this.succession.askAgain();
    for (const [key, topic] of this.topics) {
      topic.callTheRoll();
      if (topic.hasHolders) continue;
      topic.unsettle();
      this.inherit(key, topic);
    }
  }

  memberDied(member: Peer): void {
    for (const [key, { holders }] of this.records) if (holders.some(({ id }) => id === member.id)) this.known(key);
    for (const topic of this.topics.values()) topic.died(member.id);
    this.succession.askAgain(member);
    this.claimSoon();
  }

  stop(): void {
    for (const topic of this.topics.values()) topic.stop();
    this.succession.stop();
    this.handOver.clear();
    this.claiming.clear();
  }

  /** A key stays with the agent that has its topic, even once a newcomer outranks that agent. */
  private join(from: Peer, join: MessageOf<'join'>): void {
    const { key } = join;
    const known = this.known(key);
    const owner = known ? this.env.self : this.view.coordinatorOf(key);
    if (owner.id !== this.env.self.id) {
      this.env.send(from, { type: 'moved', key, to: owner });
      return;
    }
    const topic = known ?? this.open(key);
    if (!known) this.inherit(key, topic);
    topic.join(from, join);
  }

  private lost(child: Peer, lost: MessageOf<'lost'>): void {
    const { key } = lost;
    const topic = this.topics.get(key);
    if (topic?.includes(child.id)) topic.lost(child, lost);
    else this.env.send(child, { type: 'dropped', key });
  }

  /** An agent that starts announces its whole cache, and most of that needs no topic. */
  private have(holder: Peer, copy: Copy): void {
    const { key, content, recount, wantedCopies } = copy;
    const topic = this.known(key) ?? (recount && this.open(key));
    if (topic) topic.have(holder, copy);
    else this.records.set(key, { content, wantedCopies, holders: [holder] });
  }

  /** The key's topic, which is made afresh from its record if need be. */
  private known(key: string): Topic | undefined {
    return this.topics.get(key) ?? (this.records.has(key) ? this.open(key) : undefined);
  }

  private open(key: string): Topic {
    const topic: Topic = new Topic(
      key,
      this.context,
      (record) => this.close(key, topic, record),
      this.records.get(key),
    );
    this.records.delete(key);
    this.topics.set(key, topic);
    return topic;
  }

  private close(key: string, topic: Topic, record: KeyRecord | undefined): void {
    topic.stop();
    if (this.topics.get(key) !== topic) return;
    this.topics.delete(key);
    if (record) this.records.set(key, record);
  }

  /** The ring has changed, and a running transfer's key may now be another's. */
  private claimSoon(): void {
    this.claiming.ensure(CLAIM_DELAY_MS, () => {
      for (const [key, topic] of this.topics) {
        const owner = topic.hasHolders ? this.env.self : this.view.coordinatorOf(key);
        if (owner.id !== this.env.self.id) this.env.send(owner, { type: 'claim', key });
      }
    });
  }

  /** Lets a new topic name a reader only once nobody else can have the file or be reading it. */
  private inherit(key: string, topic: Topic): void {
    const { clock } = this.env;
    const holdersByMs = clock.nowMs() + (isCidKey(key) ? COLLECT_HOLDERS_MS : 0);
    this.succession.ask(key, 'forItself', (coordinator) => {
      if (topic.hasHolders || this.topics.get(key) !== topic) return;
      if (coordinator && coordinator.id !== this.env.self.id) {
        topic.redirect(coordinator);
        this.close(key, topic, undefined);
      } else this.onceCollected(key, () => topic.settle(), holdersByMs);
    });
  }

  private onceCollected(key: string, action: () => void, notBeforeMs = -Infinity): void {
    const { clock } = this.env;
    const reportsByMs = Math.max(this.view.inheritedAtMs(key), this.succession.claimantDiedAtMs) + COLLECT_REPORTS_MS;
    const waitMs = Math.max(notBeforeMs, reportsByMs) - clock.nowMs();
    if (waitMs > 0) clock.after(waitMs, action);
    else action();
  }

  private whoHolds(asker: Peer, { key, ticket, limit }: MessageOf<'whoHolds'>): void {
    const holders = () => this.topics.get(key)?.holders() ?? this.records.get(key)?.holders ?? [];
    const others = () =>
      holders()
        .filter(({ id }) => id !== asker.id)
        .slice(0, limit);
    const answer = () => this.env.send(asker, { type: 'heldBy', ticket, holders: others() });
    if (others().length === limit) answer();
    // This agent may itself be the newcomer, whom holders have yet to tell.
    else this.onceCollected(key, answer, this.lastArrivalMs + COLLECT_REPORTS_MS);
  }

  private whoCoordinates(asker: Peer, key: string): void {
    const answer = (elder: Peer | undefined) => {
      const peer = elder ?? (this.topics.has(key) || this.records.has(key) ? this.env.self : undefined);
      this.env.send(asker, { type: 'coordinatedBy', key, peer });
    };
    if (this.records.has(key) || this.topics.get(key)?.isSettled) answer(this.env.self);
    else
      this.succession.ask(key, 'forAnother', (elder) => {
        // If the elder has just died, the asker must hear of that first, or it would not wait for the elder's nodes.
        const waitMs = elder ? 0 : this.view.inheritedAtMs(key) + NEWS_MS - this.env.clock.nowMs();
        this.env.clock.after(waitMs, () => answer(elder));
      });
  }
}
