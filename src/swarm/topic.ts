/** All that a coordinator knows of one key: who has it, who wants it, and what each has been told to do. */
import type { Environment } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import { Alarm } from '../model/clock.ts';
import type { ErrorCode } from '../model/errors.ts';
import type { Peer } from '../net/address.ts';
import type { MessageOf, ParticipantMessage } from '../net/messages.ts';
import { isCidKey } from './keys.ts';
import { type Placement, Plan, waveLeadBlocks } from './plan.ts';

/** A failure may be the reader's own (its credentials, disk or route), so this many get a try. */
const MAX_READERS = 3;

type Join = MessageOf<'join'>;

export class Topic {
  private readonly plan = new Plan();
  private readonly peers = new Map<string, Peer>();
  /** Joins that have no place in the plan yet. */
  private readonly joins = new Map<string, Join>();
  /** The last order that each waiting node was sent. */
  private readonly orders = new Map<string, string>();
  private readonly alarm: Alarm;
  private content: Content | undefined;
  private failedReaders = 0;
  /** Until it is known that no other node has the file or is reading it, joins are held. */
  private settled = false;

  constructor(
    private readonly key: string,
    private readonly env: Environment,
    private readonly onEmpty: () => void,
  ) {
    this.alarm = new Alarm(env.clock);
  }

  get isSettled(): boolean {
    return this.settled;
  }

  includes(nodeId: string): boolean {
    return this.peers.has(nodeId);
  }

  settle(): void {
    this.settled = true;
    this.changed();
  }

  /** Sends everyone to the agent that was coordinating the key before this one joined. */
  redirect(to: Peer): void {
    this.dismissAll({ type: 'moved', key: this.key, to });
  }

  join(node: Peer, join: Join): void {
    this.peers.set(node.id, node);
    this.orders.delete(node.id);
    if (!this.plan.isWaiting(node.id)) this.joins.set(node.id, join);
    if (join.reading) this.settled = true;
    if (!this.settled) this.env.send(node, { type: 'wait', key: this.key });
    this.changed();
  }

  have(node: Peer, content: Content): void {
    if (this.plan.holders.size === 0) this.content = content;
    // An origin that changed a file and not its version has given two contents for one key. The first stands.
    if (content.cid !== this.content?.cid) {
      this.leave(node.id);
      return;
    }
    this.peers.set(node.id, node);
    this.joins.delete(node.id);
    this.orders.delete(node.id);
    this.plan.finish(node.id);
    this.settle();
  }

  ahead(node: Peer): void {
    this.plan.closeWaveOf(node.id);
  }

  /** A child gets nothing from its parent. It is answered even if its order stands, so that it subscribes again. */
  lost(child: Peer, parentId: string): void {
    const parent = this.peers.get(parentId);
    if (parent && this.plan.placements().get(child.id)?.parents?.includes(parentId)) {
      this.leave(parentId);
      this.env.send(parent, { type: 'dropped', key: this.key });
    }
    this.remind(child.id);
  }

  readFailed(reader: Peer, code: ErrorCode): void {
    const wasReader = this.plan.isWaiting(reader.id) && !this.plan.placements().get(reader.id)?.parents;
    this.leave(reader.id);
    if (!wasReader) return;
    if (code === 'CHANGED' || ++this.failedReaders >= MAX_READERS)
      this.dismissAll({ type: 'abort', key: this.key, code });
  }

  leave(nodeId: string): void {
    if (!this.peers.delete(nodeId)) return;
    this.joins.delete(nodeId);
    this.orders.delete(nodeId);
    this.plan.remove(nodeId);
    this.changed();
  }

  /** Sends a node its order again. */
  remind(nodeId: string): void {
    if (this.orders.delete(nodeId)) this.changed();
  }

  stop(): void {
    this.alarm.clear();
  }

  /** Changes that arrive together give one new plan. */
  private changed(): void {
    this.alarm.ensure(0, () => {
      if (this.settled) this.replan();
      if (this.peers.size === 0) this.onEmpty();
    });
  }

  private replan(): void {
    this.placeJoins();
    if (this.plan.holders.size === 0) this.content = undefined;
    if (this.plan.isIdle) this.failedReaders = 0;
    if (!this.content && isCidKey(this.key)) {
      this.dismissAll({ type: 'abort', key: this.key, code: 'NOT_FOUND' });
      return;
    }
    for (const [node, placement] of this.plan.placements()) {
      const summary = `${placement.parents} ${placement.leadsWave}`;
      if (this.orders.get(node) === summary) continue;
      this.orders.set(node, summary);
      this.env.send(this.peer(node), this.orderFor(placement));
    }
  }

  /** Nodes that come from a dead coordinator are part of the way through. The furthest go first, in waves by lead. */
  private placeJoins(): void {
    const joins = [...this.joins].sort(([, a], [, b]) => Number(b.reading) - Number(a.reading) || b.blocks - a.blocks);
    this.joins.clear();
    while (joins[0]) {
      const [head, { blocks, sizeBytes }] = joins[0];
      const behind = joins.findIndex(([, join]) => blocks - join.blocks > waveLeadBlocks(sizeBytes));
      const wave = joins.splice(0, behind < 0 ? joins.length : behind).map(([node]) => node);
      this.plan.add(wave, this.env.random);
      if (behind >= 0) this.plan.closeWaveOf(head);
    }
  }

  private orderFor({ parents, leadsWave }: Placement): ParticipantMessage {
    const { key, content } = this;
    if (!parents) return { type: 'read', key };
    return { type: 'follow', key, parents: [this.peer(parents[0]), this.peer(parents[1])], leadsWave, content };
  }

  private dismissAll(message: ParticipantMessage): void {
    for (const [id, peer] of this.peers) {
      if (this.plan.holders.has(id) && !this.joins.has(id)) continue;
      this.leave(id);
      this.env.send(peer, message);
    }
  }

  private peer(id: string): Peer {
    return this.peers.get(id) as Peer;
  }
}
