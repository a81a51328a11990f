/** All that a coordinator knows of one key: who has it, who wants it, and what each has been told to do. */

import type { ErrorCode } from '../../api/errors.ts';
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Content } from '../../content/manifest.ts';
import { runFor } from '../../content/stride.ts';
import { isCidKey } from '../keys.ts';
import { reportSpreadMs } from '../node/block-latency.ts';
import type { Replicator } from '../replication/replicator.ts';
import type { Copy, Environment, MessageOf, Order } from '../scheduler-messages.ts';
import { LATE_HOLDERS_MS } from '../timing.ts';
import { FailureReports } from './failure-reports.ts';
import { chainFor, cohortLeadBlocks, type Placement, Plan } from './plan.ts';
import { REPLICA_CHECK_DELAY_MS, ReplicaCheck } from './replica-check.ts';
import { SlowNodeDetector } from './slow-nodes.ts';

/** A failure may lie in the reader's own credentials or route, so this many readers get a try. */
const MAX_READERS = 3;
/** These say nothing about the origin, so any number of readers may fail with them. */
const LOCAL_FAILURES: readonly ErrorCode[] = ['NO_ROOM', 'DISK', 'NO_AGENT'];
/** Nodes that come from a dead coordinator are placed together. One at a time, they would form a chain. */
const GATHER_MS = 200;
/** Most joins get their order sooner, and need no other answer. */
const WAIT_NOTICE_MS = 1000;
/** Reports of latency come in bursts. */
const JUDGE_DELAY_MS = 50;
/** Planning visits all nodes, so a key with many nodes gathers more changes for each plan. */
const GATHER_MS_PER_NODE = 0.005;

export interface CoordinatorContext {
  readonly env: Environment;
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

interface NodeState {
  readonly peer: Peer;
  /** The node's join, until it has a place in the plan. */
  join?: Join;
  /** The last order that it was sent. */
  order?: string;
  relay?: 'running' | 'over';
}

export class KeyState {
  private readonly env: Environment;
  readonly plan = new Plan((node) => this.peer(node).zone);
  private readonly nodes = new Map<string, NodeState>();
  /** Nodes that cut the stripes differently could wait for each other, so all are told one length of run. */
  private run: number | undefined;
  readonly failures: FailureReports;
  private readonly replanning: Alarm;
  private readonly judging: Alarm;
  private readonly rejudging: Alarm;
  private readonly waitNotice: Alarm;
  readonly replicaCheck: ReplicaCheck;
  private readonly slowNodes = new SlowNodeDetector();
  private content: Content | undefined;
  private wantedCopies: number | undefined;
  private failedReaders = 0;
  /** The most files that any node is fetching in one job with this one. */
  private jobFiles = 0;
  /** Until it is known that no other node has the file or is reading it, joins are held. */
  ownsKey = false;

  constructor(
    private readonly key: string,
    private readonly context: CoordinatorContext,
    /** This is called when nothing is left to do. The record is all that need be kept of the key, if anything. */
    private readonly onIdle: (record: KeyRecord | undefined) => void,
    record?: KeyRecord,
  ) {
    this.env = context.env;
    this.replanning = new Alarm(this.env.clock);
    this.waitNotice = new Alarm(this.env.clock);
    this.judging = new Alarm(this.env.clock);
    this.rejudging = new Alarm(this.env.clock);
    this.replicaCheck = new ReplicaCheck(this.env.clock, {
      wanted: () => this.wantedCopies ?? context.replicas,
      count: () => this.plan.holders.size,
      areFinal: () => this.isIdle,
      counted: (areTooFew) => {
        const [holder] = this.plan.holders;
        if (holder && areTooFew) this.env.send(this.peer(holder), { type: 'replicate', key });
        this.changed();
      },
    });
    this.failures = new FailureReports(key, this.env, {
      retry: (child) => this.resendOrder(child),
      cutOff: (child, parent) => this.cutOff(child, parent),
    });
    this.content = record?.content;
    this.wantedCopies = record?.wantedCopies;
    this.ownsKey = record !== undefined;
    for (const peer of record?.holders ?? []) {
      this.nodes.set(peer.id, { peer });
      this.plan.finish(peer.id);
    }
  }

  get hasHolders(): boolean {
    return this.plan.holders.size > 0;
  }

  /** Nobody is waiting for the file. */
  get isIdle(): boolean {
    return this.nodes.size === this.plan.holders.size;
  }

  includes(nodeId: string): boolean {
    return this.nodes.has(nodeId);
  }

  holders(): Peer[] {
    return [...this.plan.holders].map((id) => this.peer(id));
  }

  takeOwnership(): void {
    this.ownsKey = true;
    this.changed();
  }

  /** The waiting nodes may have gone to another coordinator, and have no reason to say so unasked. */
  checkWaitingNodes(): void {
    for (const [id, { peer }] of this.nodes)
      if (!this.plan.holders.has(id)) this.env.send(peer, { type: 'check', key: this.key });
  }

  /** Sends everyone to another agent that is coordinating the key. */
  redirect(to: Peer): void {
    this.dismissAll({ type: 'redirect', key: this.key, to });
  }

  join(node: Peer, join: Join): void {
    const nodeState = this.nodes.get(node.id) ?? { peer: node };
    this.nodes.set(node.id, nodeState);
    nodeState.order = undefined;
    if (!this.plan.isWaiting(node.id)) {
      this.plan.remove(node.id);
      nodeState.join = join;
    }
    if (join.reading) this.ownsKey = true;
    if (!this.ownsKey || join.busy) this.waitNotice.ensure(WAIT_NOTICE_MS, () => this.sendWaits());
    this.changed(join.blocks > 0 || join.reading ? GATHER_MS : 0);
  }

  offer(nodeId: string, { jobFiles }: MessageOf<'offer'>): void {
    const nodeState = this.nodes.get(nodeId);
    if (!nodeState?.join) return;
    nodeState.join = { ...nodeState.join, busy: false, jobFiles };
    this.changed();
  }

  /** A node that is alone has nobody to hand the read to, and is judged as usual once others come. */
  demoteOnRequest(nodeId: string): void {
    if (this.nodes.size === 1) return;
    this.plan.demote(nodeId);
    this.changed();
  }

  /** An origin that changes a file and not its version gives two contents for one key. The first stands until superseded. */
  have(node: Peer, { content, checkReplicas, wantedCopies, supersedes }: Copy): void {
    if (supersedes && this.content && content.cid !== this.content.cid)
      for (const holder of this.holders()) this.dismissStale(holder, this.content);
    if (!this.hasHolders) this.content = content;
    if (content.cid !== this.content?.cid) {
      this.dismissStale(node, content);
      return;
    }
    this.wantedCopies = wantedCopies ?? this.wantedCopies;
    this.nodes.set(node.id, { peer: node });
    this.plan.finish(node.id);
    this.replicaCheck.holderCame();
    if (checkReplicas) this.replicaCheck.after(checkReplicas);
    this.takeOwnership();
  }

  /** A child gets nothing from its parent. In the end it gets an order, if only its old one, to subscribe again. */
  parentFailed(child: Peer, { parent: parentId, damaged }: MessageOf<'parentFailed'>): void {
    const parent = this.nodes.get(parentId)?.peer;
    this.env.send(child, { type: 'wait', key: this.key });
    if (parent && !damaged) {
      this.failures.add(child.id, parent);
      return;
    }
    if (parent) {
      this.env.send(parent, { type: 'verify', key: this.key });
      this.stopUsingParent(parent);
    }
    this.resendOrder(child.id);
  }

  noteLatency(child: Peer, { edges }: MessageOf<'latency'>): void {
    if (!this.nodes.has(child.id)) return;
    this.slowNodes.note(child.id, edges);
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

  /** Unlike `leave`, this has the node's copy replaced. */
  died(nodeId: string): void {
    if (this.plan.holders.has(nodeId)) this.replicaCheck.holderDied();
    this.leave(nodeId);
  }

  leave(nodeId: string): void {
    if (!this.nodes.delete(nodeId)) {
      if (this.isIdle) this.changed(); // The state may have been made for this call alone, and can end again.
      return;
    }
    if (this.plan.holders.size === 1 && this.plan.holders.has(nodeId)) {
      // Another node may have a copy that it has yet to announce. A CID has no origin, so it can afford to wait longer.
      this.replanning.clear();
      this.changed(isCidKey(this.key) ? LATE_HOLDERS_MS : GATHER_MS);
    }
    this.plan.remove(nodeId);
    this.slowNodes.forget(nodeId);
    for (const child of this.failures.close(nodeId)) this.resendOrder(child);
    this.changed();
  }

  stop(): void {
    this.replanning.clear();
    this.judging.clear();
    this.rejudging.clear();
    this.waitNotice.clear();
    this.replicaCheck.stop();
  }

  private get gatherMs(): number {
    return Math.floor(GATHER_MS_PER_NODE * this.nodes.size);
  }

  private sendWaits(): void {
    for (const { peer, join } of this.nodes.values())
      if (!this.ownsKey || join) this.env.send(peer, { type: 'wait', key: this.key });
  }

  private resendOrder(nodeId: string): void {
    const nodeState = this.nodes.get(nodeId);
    if (nodeState?.order === undefined) return;
    nodeState.order = undefined;
    this.changed();
  }

  /** One child's trouble moves that child. A second child's shows that the trouble is the parent's. */
  private cutOff(child: string, parent: string): void {
    if (this.plan.avoidParent(child, parent) > 1) this.stopUsingParent(this.peer(parent));
    this.changed();
  }

  private stopUsingParent(parent: Peer): void {
    this.env.warn(parent, 'gives its children no sound blocks, and will feed none of them');
    if (this.plan.holders.has(parent.id)) {
      this.died(parent.id);
      this.env.send(parent, { type: 'notInPlan', key: this.key });
    } else this.plan.demote(parent.id);
    this.changed();
  }

  private judge(): void {
    const spreadMs = reportSpreadMs(this.env.mesh.memberCount);
    const { slowNodes, againInMs } = this.slowNodes.judge(this.plan, this.env.clock.nowMs(), spreadMs);
    if (againInMs < Infinity) this.rejudging.set(againInMs, () => this.judge());
    for (const slow of slowNodes) {
      this.env.warn(this.peer(slow), 'holds its peers up, and will feed none of them');
      this.env.send(this.peer(slow), { type: 'demoted', key: this.key });
      this.plan.demote(slow);
      this.changed();
    }
  }

  /** Changes that arrive together give one new plan. */
  private changed(delayMs = 0): void {
    this.replanning.ensure(Math.max(delayMs, this.gatherMs), () => {
      if (this.ownsKey) this.replan();
      if (this.nodes.size === 0) this.onIdle(undefined);
      else if (this.content && this.isIdle && !this.replicaCheck.isPending) {
        this.onIdle({ content: this.content, wantedCopies: this.wantedCopies, holders: this.holders() });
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
      this.order(node, `${placement.parents} ${placement.leadsCohort}`, () => this.orderFor(placement));
    }
    for (const node of this.plan.sidelinedNodes()) if (!placements.has(node)) this.relayOrRead(node);
  }

  private order(node: string, summary: string, message: () => Order): void {
    const nodeState = this.nodes.get(node) as NodeState;
    if (nodeState.order !== summary) this.env.send(nodeState.peer, message());
    nodeState.order = summary;
  }

  /** A node that can reach no source gets the file through a third node. Failing that, it is partitioned off. */
  private relayOrRead(node: string): void {
    const { key, content } = this;
    const nodeState = this.nodes.get(node) as NodeState;
    if (nodeState.relay === 'over') {
      this.order(node, 'alone', () =>
        isCidKey(key) ? { type: 'abort', key, code: 'PEER_FAILED' } : { type: 'read', key },
      );
      return;
    }
    this.order(node, 'waiting', () => ({ type: 'wait', key }));
    if (nodeState.relay || !content) return;
    nodeState.relay = 'running';
    this.context.replicator.relay(content, key, this.includes.bind(this), (copies) => {
      // The new copy takes a moment to be announced.
      this.env.clock.after(copies > 0 ? REPLICA_CHECK_DELAY_MS.fetch : 0, () => {
        nodeState.relay = 'over';
        this.changed();
      });
    });
  }

  /**
   * Nodes that come from a dead coordinator are part of the way through. The furthest go first, in cohorts by lead. Among
   * equals, one that has offered to read goes first.
   */
  private placeJoins(): void {
    const joins: [string, Join][] = [];
    for (const [node, { join }] of this.nodes) if (join) joins.push([node, join]);
    // A file with no source waits for a node that offers to read it. Each busy node does so in the end.
    if (!this.hasHolders && !this.plan.reader && joins.every(([, join]) => join.busy)) return;
    for (const [node, { jobFiles = 0 }] of joins) {
      (this.nodes.get(node) as NodeState).join = undefined;
      this.jobFiles = Math.max(this.jobFiles, jobFiles);
    }
    joins.sort(
      ([, a], [, b]) =>
        Number(b.reading) - Number(a.reading) || b.blocks - a.blocks || Number(!b.busy) - Number(!a.busy),
    );
    while (joins[0]) {
      const [, { blocks, sizeBytes }] = joins[0];
      const behind = joins.findIndex(([, join]) => blocks - join.blocks > cohortLeadBlocks(sizeBytes));
      const cohort = joins.splice(0, behind < 0 ? joins.length : behind).map(([node]) => node);
      const knownBytes = sizeBytes ?? this.content?.sizeBytes;
      this.run ??= runFor(knownBytes);
      const chain = chainFor(knownBytes, this.env.mesh.memberCount, this.jobFiles);
      this.plan.add(cohort, this.env.random, chain);
      if (behind >= 0) for (const node of cohort) this.plan.closeCohortOf(node);
    }
  }

  private orderFor({ parents, leadsCohort }: Placement): Order {
    const { key, content, run = 1 } = this;
    if (!parents) return { type: 'read', key };
    return { type: 'follow', key, parents: [this.peer(parents[0]), this.peer(parents[1])], run, leadsCohort, content };
  }

  private dismissStale(holder: Peer, { cid }: Content): void {
    this.leave(holder.id);
    this.env.send(holder, { type: 'stale', key: this.key, cid });
  }

  private dismissAll(message: Order): void {
    for (const [id, { peer }] of this.nodes) {
      if (this.plan.holders.has(id)) continue;
      this.leave(id);
      this.env.send(peer, message);
    }
  }

  private peer(id: string): Peer {
    return (this.nodes.get(id) as NodeState).peer;
  }
}
