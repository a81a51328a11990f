/** One block connection, from its handshake to its end, and all that can go wrong with it. */
import { HEARTBEAT_MS, MAX_MISSED_BEATS } from '../../src/net/block-channel.ts';
import type { SimAgent } from './agent.ts';
import { type FlowEvents, NONE } from './flows.ts';
import type { SimWorker } from './worker.ts';
import type { World } from './world.ts';

/** One-way trips in the handshakes of TCP and TLS, and the subscription. */
const SUBSCRIBE_TRIPS = 5;

export class Lane implements FlowEvents {
  private readonly child: SimAgent;
  private readonly latencyMs: number;
  /** The parent's own transfer, if it had no copy when the lane opened. */
  private source: SimWorker | undefined;
  /** Unset during the handshake. */
  private flow: number | undefined;
  private isClosed = false;
  private missedBeats = 0;

  /** With no parent, it reads the origin. */
  constructor(
    private readonly worker: SimWorker,
    readonly parent: SimAgent | undefined,
    private readonly first: number,
    private readonly step: number,
    private readonly world: World,
  ) {
    this.child = worker.agent;
    this.latencyMs = parent ? world.latencyMs(parent, this.child) : world.options.latencyMs;
    if (parent) this.child.loop.after(SUBSCRIBE_TRIPS * this.latencyMs, () => this.subscribe(parent));
    else world.clock.at(world.askOrigin(), () => this.open());
    this.child.loop.after(HEARTBEAT_MS, () => this.watch());
  }

  close(): void {
    if (this.flow !== undefined && !this.isClosed) {
      this.world.flows.close(this.flow);
      for (const end of [this.child, this.parent]) end?.countConnections(-1);
    }
    this.isClosed = true;
  }

  canSend(): boolean {
    if (!this.parent && !this.world.origin.isUp) this.worker.end('ORIGIN_DOWN');
    return !this.isClosed && this.parent?.isRunning !== false;
  }

  canCarry(): boolean {
    const { child, parent } = this;
    if (child.loop.isDead || parent?.loop.isDead) return false;
    return parent ? this.world.connects(child, parent) : !child.isUnplugged;
  }

  offer(take: () => void): void {
    if (this.parent?.damaged.has(this.worker.file.content.cid)) {
      this.world.counts.damagedBlocks++;
      this.worker.lose(this, true);
    } else if (this.child.isRunning) take();
    else this.child.loop.run(take);
  }

  took(blocks: number, blockMs: number): void {
    this.worker.took(this, blocks, blockMs);
  }

  /** Only the origin, or a parent that knows it, can say what the file is. */
  drained(): void {
    const sayEnd = () =>
      this.child.loop.after(this.latencyMs, () => !this.isClosed && this.isHeard && this.worker.ended(this));
    if (this.source && !this.source.knowsContent) this.source.onContent.push(sayEnd);
    else sayEnd();
  }

  private get isHeard(): boolean {
    return this.canCarry() && this.parent?.isRunning !== false;
  }

  private subscribe(parent: SimAgent): void {
    const { child, world } = this;
    const { subscribeMs } = world.options.costs;
    if (this.isClosed) return;
    if (!world.connects(child, parent)) child.loop.after(HEARTBEAT_MS, () => this.subscribe(parent));
    else if (parent.loop.isDead) this.worker.lose(this);
    else child.loop.run(() => parent.loop.run(() => this.open(), subscribeMs), subscribeMs);
  }

  private open(): void {
    const { parent, child, worker, world, first, step, latencyMs } = this;
    if (this.isClosed) return;
    const isStored = !parent || parent.cache.has(worker.file.content.cid);
    this.source = isStored ? undefined : parent.workers.get(worker.file.key);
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
      target: worker.row,
    };
    const crossesZones = Number(!parent || parent.self.zone !== child.self.zone);
    this.flow = world.flows.open({ ...ends, first, step, latencyMs, crossesZones }, this);
    world.flows.resume(this.flow);
  }

  private refuse(): void {
    if (this.isClosed) return;
    this.world.counts.refusedSubscriptions++;
    this.close();
    this.child.loop.after(this.latencyMs, () => this.worker.lose(this));
  }

  /** As the child's watchdog does. */
  private watch(): void {
    const { child, parent, worker, world } = this;
    if (this.isClosed || (worker.knowsContent && worker.hasAll(this.first, this.step))) return;
    this.missedBeats = this.isHeard ? 0 : this.missedBeats + 1;
    const isReset = parent?.loop.isDead && world.connects(child, parent);
    if (parent && (isReset || this.missedBeats > MAX_MISSED_BEATS)) worker.lose(this);
    else child.loop.after(HEARTBEAT_MS, () => this.watch());
    if (this.isHeard && this.flow !== undefined) world.flows.resume(this.flow);
  }
}
