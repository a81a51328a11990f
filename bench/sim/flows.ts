/**
 * Moves every block of every connection. A block queues in turn for the parent's thread, its uplink, the child's
 * downlink and the child's thread. Whatever is not that routine is left to the `BlockConnection`.
 *
 * With the option `batch`, each block here stands for that many real ones.
 */
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { Column, insert } from './column.ts';
import { blockCostsOf } from './costs.ts';
import type { World } from './world.ts';

/** How far a sender's buffer runs ahead of its wire. */
const SEND_BUFFER_MS = 5;
/** Past this, a child that has no time for its blocks holds the parent back. */
const RECEIVE_BUFFER_BLOCKS = 16;
/** On a fast link, a connection hears of its blocks only this often. */
const REPORT_MS = 40;
/** As a source: a whole copy. As a node: the origin, which has no thread. As a link in a list: its end. */
export const NONE = -1;
const [OPEN, CUT, CLOSED] = [0, 1, 2];

export interface FlowEvents {
  /** These are asked only while one of its ends is in trouble. */
  canSend(): boolean;
  canCarry(): boolean;
  /** Calls `take` when the child can, if the block is sound. */
  offer(take: () => void): void;
  /** The child has taken this many blocks, which took this long in all from their first bytes to their last. */
  took(blocks: number, wireMs: number): void;
  /** The child has taken the last block. */
  drained(): void;
}

export interface FlowSpec {
  /** Rows of `nodes`. */
  parent: number;
  child: number;
  /** Rows of `copies`. */
  source: number;
  target: number;
  first: number;
  step: number;
  latencyMs: number;
  /** 1 if its blocks come from outside the child's zone. */
  crossesZones: number;
}

export class Flows {
  readonly nodes = {
    uplink: new Column(),
    downlink: new Column(),
    thread: new Column(),
    firstDataThread: new Column(),
    /** The device that holds the origin to its cap for this node, or NONE. */
    originCap: new Column(),
    isInTrouble: new Column(),
    importedBytes: new Column(),
  };
  /** Arriving files. Each stripe fills in order, so its first missing block says all. */
  private readonly copies = {
    sizeBytes: new Column(),
    missingEven: new Column(),
    missingOdd: new Column(),
    firstStarved: new Column(),
  };
  private readonly flows = {
    parent: new Column(),
    child: new Column(),
    source: new Column(),
    target: new Column(),
    step: new Column(),
    latencyMs: new Column(),
    crossesZones: new Column(),
    state: new Column(),
    // The next block to be queued by the parent, to be ready for its uplink, to cross the wire, and to be taken by the child.
    toQueue: new Column(),
    toBook: new Column(),
    toCross: new Column(),
    toTake: new Column(),
    sendingBlocks: new Column(),
    isStarved: new Column(),
    nextStarved: new Column(),
    starvedAtMs: new Column(),
    earlierStarvedMs: new Column(),
    crossedAtMs: new Column(),
    blockMs: new Column(),
    reportedAtMs: new Column(),
    unreportedBlocks: new Column(),
    unreportedMs: new Column(),
  };
  private readonly events: FlowEvents[] = [];

  constructor(private readonly world: World) {}

  blockCount(sizeBytes: number): number {
    return Math.ceil(sizeBytes / this.blockBytes);
  }

  addCopy(sizeBytes: number): number {
    return insert(this.copies, { sizeBytes, missingOdd: 1, firstStarved: NONE });
  }

  firstMissing(copy: number, stripe: number): number {
    return (stripe === 0 ? this.copies.missingEven : this.copies.missingOdd).get(copy);
  }

  open({ first, ...spec }: FlowSpec, events: FlowEvents): number {
    this.events.push(events);
    return insert(this.flows, { ...spec, toQueue: first, toBook: first, toCross: first, toTake: first });
  }

  close(flow: number): void {
    this.flows.state.set(flow, CLOSED);
  }

  /** How long, in all, its parent has had no block for it. */
  starvedMs(flow: number): number {
    const { earlierStarvedMs, isStarved, starvedAtMs } = this.flows;
    return earlierStarvedMs.get(flow) + isStarved.get(flow) * (this.world.clock.nowMs - starvedAtMs.get(flow));
  }

  /** Sends what can be sent, and again what a broken route has lost. */
  resume(flow: number): void {
    const { state, sendingBlocks, toQueue, toBook, toCross, toTake } = this.flows;
    if (state.get(flow) === CUT && sendingBlocks.get(flow) === 0) {
      state.set(flow, OPEN);
      for (const next of [toQueue, toBook]) next.set(flow, toCross.get(flow));
    }
    if (toTake.get(flow) >= this.totalBlocks(flow)) this.eventsOf(flow).drained();
    else this.pump(flow);
  }

  private pump(flow: number): void {
    const { flows, world } = this;
    const { hardware, clock } = world;
    const [parent, source, step] = [flows.parent.get(flow), flows.source.get(flow), flows.step.get(flow)];
    const uplink = this.uplinkOf(flow);
    const end = Math.min(this.totalBlocks(flow), flows.toTake.get(flow) + step * RECEIVE_BUFFER_BLOCKS);
    for (let index = flows.toQueue.get(flow); index < end; index = flows.toQueue.add(flow, step)) {
      if (flows.state.get(flow) !== OPEN || flows.sendingBlocks.get(flow) >= this.bufferBlocks(uplink)) return;
      if (this.isInTrouble(flow) && !this.eventsOf(flow).canSend()) return;
      if (source !== NONE && index >= this.firstMissing(source, index & 1)) {
        this.starve(flow, source);
        return;
      }
      const bytes = this.bytesOf(flow, index);
      const costMs = (blockCostsOf(world.options).giveBlockMs * bytes) / BLOCK_BYTES;
      const readyAtMs = parent === NONE ? this.allowedAtMs(flow, bytes) : this.work(parent, index, costMs);
      // An uplink can be booked ahead only if its blocks become ready in the order of booking.
      const isInOrder = parent === NONE ? !world.options.clientBytesPerSecond : world.options.threads === 0;
      if (isInOrder) clock.at(hardware.book(uplink, readyAtMs, bytes), this.sent, flow);
      else clock.at(readyAtMs, this.ready, flow);
      flows.sendingBlocks.add(flow, 1);
    }
  }

  /** When the origin's cap lets it begin the child's next block. */
  private allowedAtMs(flow: number, bytes: number): number {
    const { hardware, clock } = this.world;
    const cap = this.nodes.originCap.get(this.flows.child.get(flow));
    return cap === NONE ? clock.nowMs : hardware.book(cap, clock.nowMs, bytes) - hardware.msFor(cap, bytes);
  }

  /** Returns when a node has done its work on a block. Each stripe's blocks take the data threads in turn. */
  private work(node: number, index: number, costMs: number): number {
    const { hardware, options } = this.world;
    const mainThread = this.nodes.thread.get(node);
    if (options.threads === 0) return hardware.work(mainThread, costMs);
    const mainMs = options.costs.withThreads.mainThreadShare * costMs;
    hardware.work(mainThread, mainMs);
    return hardware.work(this.nodes.firstDataThread.get(node) + ((index >> 1) % options.threads), costMs - mainMs);
  }

  private readonly ready = (flow: number): void => {
    const { flows, world } = this;
    const index = flows.toBook.add(flow, flows.step.get(flow)) - flows.step.get(flow);
    world.clock.at(
      world.hardware.book(this.uplinkOf(flow), world.clock.nowMs, this.bytesOf(flow, index)),
      this.sent,
      flow,
    );
  };

  /** The uplink has sent a block's last byte. */
  private readonly sent = (flow: number): void => {
    const { flows, nodes, world } = this;
    const { hardware, clock } = world;
    if (flows.state.get(flow) === OPEN && this.isInTrouble(flow) && !this.eventsOf(flow).canCarry())
      flows.state.set(flow, CUT);
    if (flows.state.get(flow) !== OPEN) {
      flows.sendingBlocks.add(flow, -1);
      return;
    }
    const [parent, child] = [flows.parent.get(flow), flows.child.get(flow)];
    const uplink = this.uplinkOf(flow);
    const downlink = nodes.downlink.get(child);
    const index = flows.toCross.get(flow);
    const bytes = this.bytesOf(flow, index);
    const beganAtMs = clock.nowMs - hardware.msFor(uplink, bytes);
    const crossedAtMs = Math.max(clock.nowMs, hardware.book(downlink, beganAtMs, bytes));
    flows.blockMs.set(flow, crossedAtMs - Math.max(beganAtMs, flows.crossedAtMs.get(flow)));
    flows.crossedAtMs.set(flow, crossedAtMs);
    flows.toCross.add(flow, flows.step.get(flow));
    nodes.importedBytes.add(child, flows.crossesZones.get(flow) * bytes);
    if (parent === NONE) world.origin.blocksServed++;

    const { readBlockMs, takeBlockMs } = blockCostsOf(world.options);
    const costMs = ((parent === NONE ? readBlockMs : takeBlockMs) * bytes) / BLOCK_BYTES;
    const takenAtMs = Math.max(crossedAtMs + costMs, this.work(child, index, costMs));
    clock.at(takenAtMs + flows.latencyMs.get(flow), this.arrived, flow);
    // A downlink that is behind holds the sender back.
    const freedAtMs = crossedAtMs - (this.bufferBlocks(uplink) - 1) * hardware.msFor(downlink, bytes);
    if (freedAtMs > clock.nowMs) clock.at(freedAtMs, this.freed, flow);
    else this.freed(flow);
  };

  private readonly freed = (flow: number): void => {
    this.flows.sendingBlocks.add(flow, -1);
    this.pump(flow);
  };

  private readonly arrived = (flow: number): void => {
    if (this.isInTrouble(flow)) this.offer(flow);
    else this.take(flow);
  };

  private offer(flow: number): void {
    if (this.flows.state.get(flow) !== CLOSED) this.eventsOf(flow).offer(() => this.take(flow));
  }

  private take(flow: number): void {
    const { flows, copies, world } = this;
    if (flows.state.get(flow) === CLOSED) return;
    const [index, target] = [flows.toTake.get(flow), flows.target.get(flow)];
    const missing = index & 1 ? copies.missingOdd : copies.missingEven;
    if (index === missing.get(target)) missing.add(target, 2);
    if (flows.parent.get(flow) !== NONE) world.counts.peerBlocks++;
    this.feedStarved(target);

    const isLast = flows.toTake.add(flow, flows.step.get(flow)) >= this.totalBlocks(flow);
    const blocks = flows.unreportedBlocks.add(flow, 1);
    const totalMs = flows.unreportedMs.add(flow, flows.blockMs.get(flow));
    if (isLast || world.clock.nowMs - flows.reportedAtMs.get(flow) >= REPORT_MS) {
      flows.reportedAtMs.set(flow, world.clock.nowMs);
      flows.unreportedBlocks.set(flow, 0);
      flows.unreportedMs.set(flow, 0);
      this.eventsOf(flow).took(blocks * world.options.batch, totalMs);
    }
    if (isLast) this.eventsOf(flow).drained();
    else this.pump(flow);
  }

  private starve(flow: number, source: number): void {
    if (this.flows.isStarved.get(flow)) return;
    this.flows.isStarved.set(flow, 1);
    this.flows.starvedAtMs.set(flow, this.world.clock.nowMs);
    this.flows.nextStarved.set(flow, this.copies.firstStarved.get(source));
    this.copies.firstStarved.set(source, flow);
  }

  private feedStarved(copy: number): void {
    let flow = this.copies.firstStarved.get(copy);
    this.copies.firstStarved.set(copy, NONE);
    while (flow !== NONE) {
      const next = this.flows.nextStarved.get(flow);
      this.flows.earlierStarvedMs.set(flow, this.starvedMs(flow));
      this.flows.isStarved.set(flow, 0);
      this.pump(flow);
      flow = next;
    }
  }

  private isInTrouble(flow: number): boolean {
    const { isInTrouble } = this.nodes;
    const parent = this.flows.parent.get(flow);
    if (parent === NONE || this.world.isPartitioned) return true;
    return isInTrouble.get(parent) + isInTrouble.get(this.flows.child.get(flow)) > 0;
  }

  private get blockBytes(): number {
    return this.world.options.batch * BLOCK_BYTES;
  }

  private uplinkOf(flow: number): number {
    const parent = this.flows.parent.get(flow);
    return parent === NONE ? this.world.origin.uplink : this.nodes.uplink.get(parent);
  }

  private bufferBlocks(uplink: number): number {
    return 1 + Math.ceil(SEND_BUFFER_MS / this.world.hardware.msFor(uplink, this.blockBytes));
  }

  private totalBlocks(flow: number): number {
    return this.blockCount(this.copies.sizeBytes.get(this.flows.target.get(flow)));
  }

  private bytesOf(flow: number, index: number): number {
    return Math.min(this.blockBytes, this.copies.sizeBytes.get(this.flows.target.get(flow)) - index * this.blockBytes);
  }

  private eventsOf(flow: number): FlowEvents {
    return this.events[flow] as FlowEvents;
  }
}
