/** The coordinating side of an agent: decides which keys are its own, and hands their messages to their topics. */
import type { Environment, View } from '../cluster/view.ts';
import type { Peer } from '../net/address.ts';
import type { CoordinatorMessage, MessageOf } from '../net/messages.ts';
import { isCidKey } from './keys.ts';
import { Succession } from './succession.ts';
import { Topic } from './topic.ts';

/** After a coordinator's death, its readers and holders get this long to report before a new reader is named. */
const COLLECT_REPORTS_MS = 1500;
/** A CID has no origin to fall back on, so its holders get time to announce it before it is called missing. */
const COLLECT_HOLDERS_MS = 1500;

export class Coordinator {
  private readonly topics = new Map<string, Topic>();
  private readonly succession: Succession;

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {
    this.succession = new Succession(env, view);
  }

  receive(from: Peer, message: CoordinatorMessage | MessageOf<'whoCoordinates' | 'coordinatedBy'>): void {
    switch (message.type) {
      case 'join':
        this.join(from, message);
        break;
      case 'have':
        for (const { key, content } of message.copies) (this.topics.get(key) ?? this.open(key)).have(from, content);
        break;
      case 'leave':
        for (const key of message.keys) this.topics.get(key)?.leave(from.id);
        break;
      case 'ahead':
        this.topics.get(message.key)?.ahead(from);
        break;
      case 'lost':
        this.lost(from, message);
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

  memberDied(member: Peer): void {
    for (const topic of this.topics.values()) topic.leave(member.id);
    this.succession.lostTouch(member);
  }

  linkBroke(peer: Peer): void {
    for (const topic of this.topics.values()) topic.remind(peer.id);
    this.succession.lostTouch(peer);
  }

  stop(): void {
    for (const topic of this.topics.values()) topic.stop();
    this.succession.stop();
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

  private lost(child: Peer, { key, parent }: MessageOf<'lost'>): void {
    const topic = this.topics.get(key);
    if (topic?.includes(child.id)) topic.lost(child, parent);
    else this.env.send(child, { type: 'dropped', key });
  }

  private open(key: string): Topic {
    const topic: Topic = new Topic(key, this.env, () => this.close(key, topic));
    this.topics.set(key, topic);
    return topic;
  }

  private close(key: string, topic: Topic): void {
    if (this.topics.get(key) === topic) this.topics.delete(key);
  }

  /** Lets a new topic name a reader only once nobody else can have the file or be reading it. */
  private inherit(key: string, topic: Topic): void {
    const { clock } = this.env;
    const holdersByMs = clock.nowMs() + (isCidKey(key) ? COLLECT_HOLDERS_MS : 0);
    this.succession.ask(key, (coordinator) => {
      if (topic.isSettled) return;
      const reportsByMs = (this.view.inheritedAtMs(key) ?? -Infinity) + COLLECT_REPORTS_MS;
      const waitMs = Math.max(holdersByMs, reportsByMs) - clock.nowMs();
      if (coordinator) {
        this.close(key, topic);
        topic.redirect(coordinator);
      } else if (waitMs > 0) clock.after(waitMs, () => topic.settle());
      else topic.settle();
    });
  }

  private whoCoordinates(asker: Peer, key: string): void {
    const answer = (elder: Peer | undefined) => {
      const peer = elder ?? (this.topics.has(key) ? this.env.self : undefined);
      this.env.send(asker, { type: 'coordinatedBy', key, peer });
    };
    if (this.topics.get(key)?.isSettled) answer(this.env.self);
    else this.succession.ask(key, answer);
  }
}
