/** The coordinating side of an agent: decides which keys are its own, and hands their messages to their topics. */
import type { Environment, View } from '../cluster/view.ts';
import { Alarm } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';
import type { CoordinatorMessage, MessageOf } from '../net/messages.ts';
import { isCidKey } from './keys.ts';
import { Succession } from './succession.ts';
import { Topic, type TopicContext } from './topic.ts';

/** After a coordinator's death, its readers and holders get this long to report before a new reader is named. */
const COLLECT_REPORTS_MS = 1000;
/** A CID has no origin to fall back on, so its holders get time to announce it before it is called missing. */
const COLLECT_HOLDERS_MS = 1500;
/** By then, holders have long told a newcomer of the keys that are now its own. */
const HAND_OVER_MS = 60_000;

export class Coordinator {
  private readonly topics = new Map<string, Topic>();
  private readonly succession: Succession;
  private readonly env: Environment;
  private readonly view: View;
  private readonly handOver: Alarm;
  private lastArrivalMs = -Infinity;

  constructor(private readonly context: TopicContext) {
    this.env = context.env;
    this.view = context.view;
    this.succession = new Succession(this.env, this.view);
    this.handOver = new Alarm(this.env.clock);
  }

  receive(from: Peer, message: CoordinatorMessage | MessageOf<'whoCoordinates' | 'coordinatedBy'>): void {
    switch (message.type) {
      case 'join':
        this.join(from, message);
        break;
      case 'have':
        for (const copy of message.copies) (this.topics.get(copy.key) ?? this.open(copy.key)).have(from, copy);
        break;
      case 'leave':
        for (const key of message.keys) {
          if (message.damaged) this.topics.get(key)?.died(from.id);
          else this.topics.get(key)?.leave(from.id);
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
    this.handOver.set(HAND_OVER_MS, () => {
      for (const [key, topic] of this.topics) {
        if (topic.isIdle && this.view.coordinatorOf(key).id !== this.env.self.id) this.close(key, topic);
      }
    });
  }

  /** While this agent was taken for dead, another may have named a reader for its keys. */
  revived(): void {
    for (const [key, topic] of this.topics) {
      if (topic.hasHolders) continue;
      topic.unsettle();
      this.inherit(key, topic);
    }
  }

  memberDied(member: Peer): void {
    for (const topic of this.topics.values()) topic.died(member.id);
    this.succession.lostTouch(member);
  }

  linkBroke(peer: Peer): void {
    for (const topic of this.topics.values()) topic.remind(peer.id);
    this.succession.lostTouch(peer);
  }

  stop(): void {
    for (const topic of this.topics.values()) topic.stop();
    this.succession.stop();
    this.handOver.clear();
  }

  /** A key stays with the agent that has its topic, even once a newcomer outranks that agent. */
  private join(from: Peer, join: MessageOf<'join'>): void {
    const { key } = join;
    const known = this.topics.get(key);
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

  private open(key: string): Topic {
    const topic: Topic = new Topic(key, this.context, () => this.close(key, topic));
    this.topics.set(key, topic);
    return topic;
  }

  private close(key: string, topic: Topic): void {
    if (this.topics.get(key) === topic) this.topics.delete(key);
    topic.stop();
  }

  /** Lets a new topic name a reader only once nobody else can have the file or be reading it. */
  private inherit(key: string, topic: Topic): void {
    const { clock } = this.env;
    const holdersByMs = clock.nowMs() + (isCidKey(key) ? COLLECT_HOLDERS_MS : 0);
    this.succession.ask(key, 'forItself', (coordinator) => {
      if (topic.hasHolders) return;
      if (coordinator && coordinator.id !== this.env.self.id) {
        topic.redirect(coordinator);
        this.close(key, topic);
      } else this.onceCollected(key, () => topic.settle(), holdersByMs);
    });
  }

  private onceCollected(key: string, action: () => void, notBeforeMs = -Infinity): void {
    const { clock } = this.env;
    const reportsByMs = (this.view.inheritedAtMs(key) ?? -Infinity) + COLLECT_REPORTS_MS;
    const waitMs = Math.max(notBeforeMs, reportsByMs) - clock.nowMs();
    if (waitMs > 0) clock.after(waitMs, action);
    else action();
  }

  private whoHolds(asker: Peer, { key, ticket, limit }: MessageOf<'whoHolds'>): void {
    const others = () => (this.topics.get(key)?.holders() ?? []).filter(({ id }) => id !== asker.id).slice(0, limit);
    const answer = () => this.env.send(asker, { type: 'heldBy', ticket, holders: others() });
    if (others().length === limit) answer();
    // This agent may itself be the newcomer, whom holders have yet to tell.
    else this.onceCollected(key, answer, this.lastArrivalMs + COLLECT_REPORTS_MS);
  }

  private whoCoordinates(asker: Peer, key: string): void {
    const answer = (elder: Peer | undefined) => {
      const peer = elder ?? (this.topics.has(key) ? this.env.self : undefined);
      this.env.send(asker, { type: 'coordinatedBy', key, peer });
    };
    if (this.topics.get(key)?.isSettled) answer(this.env.self);
    else this.succession.ask(key, 'forAnother', answer);
  }
}
