/** All that a coordinator knows of one key: who has it, who wants it, and what each has been told to do. */

import type { ErrorCode } from '../../api/errors.ts';
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Copy, MessageOf, ParticipantMessage } from '../../cluster/messages.ts';
import type { Environment, View } from '../../cluster/view.ts';
import type { Content } from '../../content/manifest.ts';
import { isCidKey } from '../keys.ts';
import { reportSpreadMs } from '../node/block-latency.ts';
import type { Replicator } from '../replication/replicator.ts';
import { Complaints } from './failure-reports.ts';
import { chainLength, type Placement, Plan, waveLeadBlocks } from './plan.ts';
import { RECOUNT_DELAY_MS, Recount } from './replica-check.ts';
import { Paces } from './slow-nodes.ts';

/** A failure may be the reader's own (its credentials or route), so this many get a try. */
const MAX_READERS = 3;
/** These say nothing about the origin, so any number of readers may fail with them. */
const LOCAL_FAILURES: readonly ErrorCode[] = ['NO_ROOM', 'DISK', 'NO_AGENT'];
/** Nodes that come from a dead coordinator are placed together. One at a time, they would form a chain. */
const GATHER_MS = 200;
/** Twice the time for which a holder gathers its announcements. */
const LATE_HOLDERS_MS = 1000;
/** Most joins get their order sooner, and need no other answer. */
const REASSURE_MS = 1000;
/** Reports of pace come in bursts. */
const JUDGE_DELAY_MS = 50;
/** Planning goes through all nodes, so a large topic gathers more changes for each plan. */
const GATHER_MS_PER_NODE = 0.005;

export interface TopicContext {
  readonly env: Environment;
  readonly view: View;
  readonly replicator: Replicator;
  readonly replicas: number;
}

/** What is known of a key that nobody is fetching. A coordinator may have very many, so it is small. */
export interface KeyRecord {
  readonly content: Content;
  readonly wantedCopies?: number;
  readonly holders: readonly Peer[];
}

type Join = MessageOf<'join'>;

interface Party {
  readonly peer: Peer;
  /** Its join, until it has a place in the plan. */
  join?: Join;
  /** The last order that it was sent. */
  order?: string;
  relay?: 'running' | 'over';
}

export class Topic {
  private readonly env: Environment;
  private readonly plan = new Plan((node) => this.peer(node).zone);
  private readonly parties = new Map<string, Party>();
  private readonly complaints: Complaints;
  private readonly replanning: Alarm;
  private readonly judging: Alarm;
  private readonly rejudging: Alarm;
  private readonly reassuring: Alarm;
  private readonly recount: Recount;
  private readonly paces = new Paces();
  private content: Content | undefined;
  private wantedCopies: number | undefined;
  private failedReaders = 0;
  /** Until it is known that no other node has the file or is reading it, joins are held. */
  private settled = false;

  constructor(
    private readonly key: string,
    private readonly context: TopicContext,
    /** Nothing is left to do. The topic ends, and this is all that need be kept of it, if anything. */
    private readonly onRest: (record: KeyRecord | undefined) => void,
    record?: KeyRecord,
  ) {
    this.env = context.env;
    this.replanning = new Alarm(this.env.clock);
    this.reassuring = new Alarm(this.env.clock);
    this.judging = new Alarm(this.env.clock);
    this.rejudging = new Alarm(this.env.clock);
    this.recount = new Recount(this.env.clock, {
      wanted: () => this.wantedCopies ?? context.replicas,
      count: () => this.plan.holders.size,
      areFinal: () => this.isIdle,
      counted: (areTooFew) => {
        const [holder] = this.plan.holders;
        if (holder && areTooFew) this.env.send(this.peer(holder), { type: 'shortfall', key });
        this.changed();
      },
    });
    this.complaints = new Complaints(key, this.env, context.view, {
      retry: (child) => this.remind(child),
      cutOff: (child, parent) => this.cutOff(child, parent),
    });
    this.content = record?.content;
    this.wantedCopies = record?.wantedCopies;
    this.settled = record !== undefined;
    for (const peer of record?.holders ?? []) {
      this.parties.set(peer.id, { peer });
      this.plan.finish(peer.id);
    }
  }

  get isSettled(): boolean {
    return this.settled;
  }

  get hasHolders(): boolean {
    return this.plan.holders.size > 0;
  }

  /** Nobody is waiting for the file. */
  get isIdle(): boolean {
    return this.parties.size === this.plan.holders.size;
  }

  includes(nodeId: string): boolean {
    return this.parties.has(nodeId);
  }

  holders(): Peer[] {
    return [...this.plan.holders].map((id) => this.peer(id));
  }

  settle(): void {
    this.settled = true;
    this.changed();
  }

  /** Gives no more orders until `settle`. */
  unsettle(): void {
    this.settled = false;
  }

  /** The waiting nodes may have gone to another coordinator, and have no reason to say so unasked. */
  callTheRoll(): void {
    for (const [id, { peer }] of this.parties)
      if (!this.plan.holders.has(id)) this.env.send(peer, { type: 'check', key: this.key });
  }

  /** Sends everyone to another agent that is coordinating the key. */
  redirect(to: Peer): void {
    this.dismissAll({ type: 'moved', key: this.key, to });
  }

  join(node: Peer, join: Join): void {
    const party = this.parties.get(node.id) ?? { peer: node };
    this.parties.set(node.id, party);
    party.order = undefined;
    if (!this.plan.isWaiting(node.id)) {
      this.plan.remove(node.id);
      party.join = join;
    }
    if (join.reading) this.settled = true;
    if (!this.settled) this.reassuring.ensure(REASSURE_MS, () => this.reassure());
    this.changed(join.blocks > 0 || join.reading ? GATHER_MS : 0);
  }

  /** An origin that changes a file and not its version gives two contents for one key. The first stands until superseded. */
  have(node: Peer, { content, recount, wantedCopies, supersedes }: Copy): void {
    if (supersedes && this.content && content.cid !== this.content.cid)
      for (const holder of this.holders()) this.dismissStale(holder, this.content);
    if (!this.hasHolders) this.content = content;
    if (content.cid !== this.content?.cid) {
      this.dismissStale(node, content);
      return;
    }
    this.wantedCopies = wantedCopies ?? this.wantedCopies;
    this.parties.set(node.id, { peer: node });
    this.plan.finish(node.id);
    this.recount.holderCame();
    if (recount) this.recount.after(recount);
    this.settle();
  }

  ahead(node: Peer): void {
    this.plan.closeWaveOf(node.id);
  }

  /** A child gets nothing from its parent. In the end it gets an order, if only its old one, to subscribe again. */
  lost(child: Peer, { parent: parentId, damaged }: MessageOf<'lost'>): void {
    const parent = this.parties.get(parentId)?.peer;
    this.env.send(child, { type: 'wait', key: this.key });
    if (parent && !damaged) {
      this.complaints.lodge(child.id, parent);
      return;
    }
    if (parent) {
      this.env.send(parent, { type: 'recheck', key: this.key });
      this.distrust(parent);
    }
    this.remind(child.id);
  }

  here(parent: Peer): void {
    this.complaints.answered(parent.id);
  }

  paced(child: Peer, { edges }: MessageOf<'pace'>): void {
    if (!this.parties.has(child.id)) return;
    this.paces.note(child.id, edges);
    this.judging.ensure(JUDGE_DELAY_MS + 10 * this.gatherMs, () => this.judge());
  }

  readFailed(reader: Peer, code: ErrorCode): void {
    const wasReader = this.plan.reader === reader.id;
    this.leave(reader.id);
    if (!wasReader || LOCAL_FAILURES.includes(code)) return;
    // A timeout has cost every waiting task most of a minute, so it is not tried as often.
    this.failedReaders += code === 'TIMEOUT' ? MAX_READERS / 2 : 1;
    if (code === 'CHANGED' || this.failedReaders >= MAX_READERS) {
      this.dismissAll({ type: 'abort', key: this.key, code });
    }
  }

  /** Unlike an eviction, a death is made up for. */
  died(nodeId: string): void {
    if (this.plan.holders.has(nodeId)) this.recount.holderDied();
    this.leave(nodeId);
  }

  memberArrived(): void {
    this.recount.memberArrived();
  }

  leave(nodeId: string): void {
    if (!this.parties.delete(nodeId)) {
      if (this.isIdle) this.changed(); // It may have been made for this alone, and can rest again.
      return;
    }
    if (this.plan.holders.size === 1 && this.plan.holders.has(nodeId)) {
      // Another node may have a copy that it has yet to announce. A CID has no origin, so it can afford to wait longer.
      this.replanning.clear();
      this.changed(isCidKey(this.key) ? LATE_HOLDERS_MS : GATHER_MS);
    }
    this.plan.remove(nodeId);
    this.paces.forget(nodeId);
    for (const child of this.complaints.close(nodeId)) this.remind(child);
    this.changed();
  }

  stop(): void {
    this.replanning.clear();
    this.judging.clear();
    this.rejudging.clear();
    this.reassuring.clear();
    this.recount.stop();
  }

  private get gatherMs(): number {
    return Math.floor(GATHER_MS_PER_NODE * this.parties.size);
  }

  private reassure(): void {
    for (const { peer } of this.settled ? [] : this.parties.values())
      this.env.send(peer, { type: 'wait', key: this.key });
  }

  /** Sends a node its order again. */
  private remind(nodeId: string): void {
    const party = this.parties.get(nodeId);
    if (party?.order === undefined) return;
    party.order = undefined;
    this.changed();
  }

  /** One child's trouble moves that child. A second child's shows that the trouble is the parent's. */
  private cutOff(child: string, parent: string): void {
    if (this.plan.detour(child, parent) > 1) this.distrust(this.peer(parent));
    this.changed();
  }

  private distrust(parent: Peer): void {
    this.env.warn(parent, 'gives its children no sound blocks, and will feed none of them');
    if (this.plan.holders.has(parent.id)) {
      this.died(parent.id);
      this.env.send(parent, { type: 'dropped', key: this.key });
    } else this.plan.demote(parent.id);
    this.changed();
  }

  private judge(): void {
    const spreadMs = reportSpreadMs(this.context.view.memberCount);
    const { slowNodes, againInMs } = this.paces.judge(this.plan, this.env.clock.nowMs(), spreadMs);
    if (againInMs < Infinity) this.rejudging.set(againInMs, () => this.judge());
    for (const slow of slowNodes) {
      this.env.warn(this.peer(slow), 'holds its peers up, and will feed none of them');
      this.plan.demote(slow);
      this.changed();
    }
  }

  /** Changes that arrive together give one new plan. */
  private changed(delayMs = 0): void {
    this.replanning.ensure(Math.max(delayMs, this.gatherMs), () => {
      if (this.settled) this.replan();
      if (this.parties.size === 0) this.onRest(undefined);
      else if (this.content && this.isIdle && !this.recount.isPending) {
        this.onRest({ content: this.content, wantedCopies: this.wantedCopies, holders: this.holders() });
      }
    });
  }

  private replan(): void {
    this.placeJoins();
    if (!this.hasHolders) this.content = undefined;
    if (this.isIdle) this.failedReaders = 0;
    if (!this.content && isCidKey(this.key)) {
      this.dismissAll({ type: 'abort', key: this.key, code: 'NOT_FOUND' });
      return;
    }
    const placements = this.plan.placements();
    for (const [node, placement] of placements) {
      this.order(node, `${placement.parents} ${placement.leadsWave}`, () => this.orderFor(placement));
    }
    for (const node of this.plan.leaves()) if (!placements.has(node)) this.rescue(node);
  }

  private order(node: string, summary: string, message: () => ParticipantMessage): void {
    const party = this.parties.get(node) as Party;
    if (party.order !== summary) this.env.send(party.peer, message());
    party.order = summary;
  }

  /** A node that can reach no source gets the file through a third node. Failing that, it is partitioned off. */
  private rescue(node: string): void {
    const { key, content } = this;
    const party = this.parties.get(node) as Party;
    if (party.relay === 'over') {
      this.order(node, 'alone', () =>
        isCidKey(key) ? { type: 'abort', key, code: 'PEER_FAILED' } : { type: 'read', key },
      );
      return;
    }
    this.order(node, 'stranded', () => ({ type: 'wait', key }));
    if (party.relay || !content) return;
    party.relay = 'running';
    this.context.replicator.relay(content, key, this.includes.bind(this), (copies) => {
      // The new copy takes a moment to be announced.
      this.env.clock.after(copies > 0 ? RECOUNT_DELAY_MS.fetch : 0, () => {
        party.relay = 'over';
        this.changed();
      });
    });
  }

  /** Nodes that come from a dead coordinator are part of the way through. The furthest go first, in waves by lead. */
  private placeJoins(): void {
    const joins: [string, Join][] = [];
    for (const [node, party] of this.parties) {
      if (party.join) joins.push([node, party.join]);
      party.join = undefined;
    }
    joins.sort(([, a], [, b]) => Number(b.reading) - Number(a.reading) || b.blocks - a.blocks);
    while (joins[0]) {
      const [head, { blocks, sizeBytes }] = joins[0];
      const behind = joins.findIndex(([, join]) => blocks - join.blocks > waveLeadBlocks(sizeBytes));
      const wave = joins.splice(0, behind < 0 ? joins.length : behind).map(([node]) => node);
      this.plan.add(
        wave,
        this.env.random,
        chainLength(sizeBytes ?? this.content?.sizeBytes, this.context.view.memberCount),
      );
      if (behind >= 0) this.plan.closeWaveOf(head);
    }
  }

  private orderFor({ parents, leadsWave }: Placement): ParticipantMessage {
    const { key, content } = this;
    if (!parents) return { type: 'read', key };
    return { type: 'follow', key, parents: [this.peer(parents[0]), this.peer(parents[1])], leadsWave, content };
  }

  private dismissStale(holder: Peer, { cid }: Content): void {
    this.leave(holder.id);
    this.env.send(holder, { type: 'stale', key: this.key, cid });
  }

  private dismissAll(message: ParticipantMessage): void {
    for (const [id, { peer }] of this.parties) {
      if (this.plan.holders.has(id)) continue;
      this.leave(id);
      this.env.send(peer, message);
    }
  }

  private peer(id: string): Peer {
    return (this.parties.get(id) as Party).peer;
  }
}
