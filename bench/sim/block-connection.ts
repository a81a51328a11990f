/** One block connection, from its handshake to its end, and all that can go wrong with it. */
import {
  BUSY_HEARTBEAT_MS,
  HEARTBEAT_MS,
  MAX_MISSED_BEATS,
  OVERDUE_HEARTBEAT_MS,
} from '../../src/transport/blocks/block-channel.ts';
import type { SimAgent } from './agent.ts';
import { type FlowEvents, NONE } from './flows.ts';
import type { SimDataPlane } from './sim-data-plane.ts';
import type { World } from './world.ts';

/** One-way trips in the handshakes of TCP and TLS, and the subscription. */
const SUBSCRIBE_TRIPS = 5;

export class BlockConnection implements FlowEvents {
  private readonly child: SimAgent;
  private readonly latencyMs: number;
  /** The parent's own transfer, if it had no copy when the connection opened. */
  private source: SimDataPlane | undefined;
  /** Unset during the handshake. */
  private flow: number | undefined;
  private isClosed = false;
  private missedBeats = 0;
  private isAwaitingParent = false;
  /** The parent has woken since the child's watchdog last looked. */
  private hasParentRun = false;
  /** Since the last sample. */
  private counts = { blocks: 0, receivingMs: 0, otherBlocks: 0 };
  /** At the last sample. */
  private totals = { nowMs: 0, starvedMs: 0, frozenMs: 0, absentMs: 0 };

  /** With no parent, it reads the origin. */
  constructor(
    private readonly id: number,
    private readonly download: SimDataPlane,
    readonly parent: SimAgent | undefined,
    readonly first: number,
    readonly step: number,
    private readonly world: World,
  ) {
    this.child = download.agent;
    this.latencyMs = parent ? world.latencyMs(parent, this.child) : world.options.latencyMs;
    if (parent) this.child.loop.after(SUBSCRIBE_TRIPS * this.latencyMs, () => this.subscribe(parent));
    else world.clock.at(world.askOrigin(), () => this.open());
    this.child.loop.after(HEARTBEAT_MS, () => this.watch());
  }

  close(): void {
    if (this.flow !== undefined && !this.isClosed) {
      this.world.flows.close(this.flow);
      if (this.parent) this.world.uploads.get(this.parent)?.delete(this);
      for (const end of [this.child, this.parent]) end?.countConnections(-1);
    }
    this.isClosed = true;
  }

  canSend(): boolean {
    if (!this.parent && !this.world.origin.isUp) this.download.fail('ORIGIN_DOWN');
    if (this.parent?.loop.isFrozen) this.awaitParent(this.parent);
    return !this.isClosed && this.parent?.isRunning !== false;
  }

  canCarry(): boolean {
    const { child, parent } = this;
    if (child.loop.isDead || parent?.loop.isDead) return false;
    return parent ? this.world.connects(child, parent) : !child.isUnplugged;
  }

  offer(take: () => void): void {
    if (this.parent?.damaged.has(this.download.file.content.cid)) {
      this.world.counts.damagedBlocks++;
      this.fail(true);
      return;
    }
    const disk = this.world.frozenDisks.get(this.child);
    const store = disk ? () => disk.offer(take) : take;
    if (this.child.isRunning) store();
    else this.child.loop.run(store);
  }

  took(blocks: number, wireMs: number): void {
    this.counts.blocks += blocks;
    this.counts.receivingMs += wireMs;
    for (const other of (this.parent && this.world.uploads.get(this.parent)) ?? [])
      if (other.download.file.key !== this.download.file.key) other.counts.otherBlocks += blocks;
    this.sampleAfter(BUSY_HEARTBEAT_MS);
    this.download.took(blocks);
  }

  /** Only the origin, or a parent that knows it, can say what the file is. */
  drained(): void {
    const sayEnd = () =>
      this.child.loop.after(this.latencyMs, () => !this.isClosed && this.isHeard && this.download.ended(this));
    if (this.source && !this.source.knowsContent) this.source.onContent.push(sayEnd);
    else sayEnd();
  }

  private get isHeard(): boolean {
    return this.canCarry() && this.parent?.isRunning !== false;
  }

  /** A parent that is only paused sends what it can, or a heartbeat, as soon as it runs again. */
  private awaitParent(parent: SimAgent): void {
    if (this.isAwaitingParent) return;
    this.isAwaitingParent = true;
    parent.loop.run(() => {
      this.isAwaitingParent = false;
      this.hasParentRun = true;
      if (this.flow !== undefined && !this.isClosed && this.canCarry()) this.world.flows.resume(this.flow);
    });
  }

  private totalsNow(parent: SimAgent, flow: number): BlockConnection['totals'] {
    const { clock, flows } = this.world;
    return {
      nowMs: clock.nowMs,
      starvedMs: flows.starvedMs(flow),
      frozenMs: parent.loop.frozenMs,
      absentMs: this.child.loop.frozenMs,
    };
  }

  /** As the parent's heartbeats and the child's own counts would give it. */
  private sampleAfter(minMs: number): void {
    const { parent, flow, world, counts, totals: before } = this;
    if (!parent || flow === undefined || this.isClosed || world.clock.nowMs - before.nowMs < minMs) return;
    this.totals = this.totalsNow(parent, flow);
    this.counts = { blocks: 0, receivingMs: 0, otherBlocks: 0 };
    const elapsedMs = this.totals.nowMs - before.nowMs;
    const withoutBlockMs = this.totals.starvedMs - before.starvedMs;
    const stalledMs = world.frozenDisks.get(parent)?.isFull ? withoutBlockMs : this.totals.frozenMs - before.frozenMs;
    const isReading =
      (counts.blocks > 0 || this.isHeard || this.missedBeats === 0) && !world.frozenDisks.get(this.child)?.isFull;
    const heartbeat = isReading && { starvedMs: Math.max(0, withoutBlockMs - stalledMs), stalledMs };
    const absentMs = this.totals.absentMs - before.absentMs;
    const sample = { elapsedMs, absentMs, workedMs: 0, ...counts, starvedMs: 0, stalledMs: 0, ...heartbeat };
    this.download.emit({ type: 'timed', id: this.id, sample });
  }

  private subscribe(parent: SimAgent): void {
    const { child, world } = this;
    const { subscribeMs } = world.options.costs;
    if (this.isClosed) return;
    if (!world.connects(child, parent)) child.loop.after(HEARTBEAT_MS, () => this.subscribe(parent));
    else if (parent.loop.isDead) this.fail();
    else child.loop.run(() => parent.loop.run(() => this.open(), subscribeMs), subscribeMs);
  }

  private open(): void {
    const { parent, child, download, world, first, step, latencyMs } = this;
    if (this.isClosed) return;
    const isStored = !parent || parent.cache.has(download.file.content.cid);
    this.source = isStored ? undefined : parent.downloads.get(download.file.key);
    if (parent && (world.isFirewalled(child, parent) || !(isStored || this.source))) {
      this.refuse();
      return;
    }
    for (const end of [child, parent]) end?.countConnections(1);
    this.source?.onFailure.push(() => this.refuse());
    const ends = {
      parent: parent?.row ?? NONE,
      child: child.row,
      source: this.source?.row ?? NONE,
      target: download.row,
    };
    const crossesZones = Number(!parent || parent.self.zone !== child.self.zone);
    this.flow = world.flows.open({ ...ends, first, step, latencyMs, crossesZones }, this);
    if (parent) {
      this.totals = this.totalsNow(parent, this.flow);
      world.uploads.set(parent, (world.uploads.get(parent) ?? new Set<BlockConnection>()).add(this));
    }
    world.flows.resume(this.flow);
  }

  private fail(damaged = false): void {
    this.close();
    this.download.emit({ type: 'parentFailed', id: this.id, reason: 'a simulated failure', damaged });
  }

  private refuse(): void {
    if (this.isClosed) return;
    this.world.counts.refusedSubscriptions++;
    this.close();
    this.child.loop.after(this.latencyMs, () => this.fail());
  }

  /** As the child's watchdog does. */
  private watch(): void {
    const { child, parent, download, world } = this;
    if (this.isClosed || (download.knowsContent && download.hasAll(this.first, this.step))) return;
    const wasHeard = this.isHeard || (this.hasParentRun && this.canCarry());
    this.hasParentRun = false;
    if (parent?.loop.isFrozen) this.awaitParent(parent);
    this.missedBeats = wasHeard ? 0 : this.missedBeats + 1;
    if (!download.hasAll(this.first, this.step)) this.sampleAfter(this.isHeard ? HEARTBEAT_MS : OVERDUE_HEARTBEAT_MS);
    const isReset = parent?.loop.isDead && world.connects(child, parent);
    if (parent && (isReset || this.missedBeats > MAX_MISSED_BEATS)) this.fail();
    else child.loop.after(HEARTBEAT_MS, () => this.watch());
    if (this.isHeard && this.flow !== undefined) world.flows.resume(this.flow);
  }
}
