/** A model of a transfer: it obeys the real control plane, and moves block numbers where the agent moves bytes. */
import { blockCount } from '../../src/content/block.ts';
import type { ErrorCode } from '../../src/model/errors.ts';
import { HEARTBEAT_MS, MAX_MISSED_BEATS } from '../../src/net/block-channel.ts';
import type { MessageOf } from '../../src/net/messages.ts';
import type { ErrandDone } from '../../src/swarm/errands.ts';
import { isCidKey } from '../../src/swarm/keys.ts';
import type { Participant, Worker } from '../../src/swarm/participant.ts';
import type { SimAgent } from './agent.ts';
import type { SimFile, World } from './world.ts';

/** One-way trips in the handshakes of TCP and TLS, and the subscription. */
const SUBSCRIBE_TRIPS = 5;

interface Lane {
  readonly id: string;
  readonly parent: SimAgent;
  readonly step: number;
  /** The next block to be sent. */
  index: number;
}

export class SimWorker implements Worker {
  readonly sizeBytes: number;
  readonly waiters: ErrandDone[] = [];
  blocks = 0;
  private readonly total: number;
  private readonly received = new Set<number>();
  private readonly lanes = new Map<string, Lane>();
  /** Children's lanes that have caught up with this node. */
  private readonly starved: (() => void)[] = [];
  private readonly participant: Participant;
  private reading: object | undefined;

  constructor(
    private readonly file: SimFile,
    private readonly agent: SimAgent,
    private readonly world: World,
  ) {
    this.sizeBytes = file.content.sizeBytes;
    this.total = blockCount(this.sizeBytes);
    this.participant = agent.control.participate(file.key, this);
  }

  get isReading(): boolean {
    return this.reading !== undefined;
  }

  get parents(): SimAgent[] {
    return [...this.lanes.values()].map(({ parent }) => parent);
  }

  read(): void {
    if (this.reading) return;
    this.lanes.clear();
    this.reading = {};
    this.readFrom(this.blocks, this.reading);
  }

  follow({ parents }: MessageOf<'follow'>): void {
    this.reading = undefined;
    if (this.agent.cache.has(this.file.content.cid)) {
      this.end();
      return;
    }
    const step = parents[0].id === parents[1].id && this.received.size === this.blocks ? 1 : 2;
    const wanted = parents.slice(0, step).map(({ id }, stripe) => ({ id: `${id} ${stripe} ${step}`, parentId: id }));
    for (const id of this.lanes.keys()) if (!wanted.some((lane) => lane.id === id)) this.lanes.delete(id);
    for (const [stripe, { id, parentId }] of wanted.entries()) {
      if (this.lanes.has(id)) continue;
      const lane = { id, parent: this.world.agents.get(parentId) as SimAgent, step, index: stripe };
      while (this.received.has(lane.index)) lane.index += step;
      this.lanes.set(id, lane);
      this.agent.after(SUBSCRIBE_TRIPS * this.world.options.latencyMs, () => this.pull(lane));
      this.watch(lane, 0);
    }
  }

  abort(code: ErrorCode): void {
    this.end(code);
  }

  /** With no failure, the file is here. */
  end(failure?: ErrorCode): void {
    const { agent, file, participant } = this;
    if (!agent.workers.delete(file.key)) return;
    if (failure) agent.control.giveUp(participant, this.isReading ? failure : undefined);
    else {
      agent.store(file.content, [file.key]);
      agent.control.finish(participant, file.content, isCidKey(file.key));
    }
    this.reading = undefined;
    this.lanes.clear();
    this.wakeChildren();
    for (const done of this.waiters) done(failure);
  }

  private readFrom(index: number, reading: object): void {
    const { agent, world } = this;
    if (this.reading !== reading) return;
    if (!world.origin.isUp) this.end('ORIGIN_DOWN');
    else if (index === this.total) this.end();
    else if (agent.isUnplugged) agent.after(HEARTBEAT_MS, () => this.readFrom(index, reading));
    else {
      world.origin.blocksServed++;
      agent.after(world.carryMs(world.origin.uplink, agent.downlink), () => {
        if (this.reading === reading) this.accept(index);
        this.readFrom(index + 1, reading);
      });
    }
  }

  private pull(lane: Lane): void {
    const { agent, world, file } = this;
    const { parent, index } = lane;
    if (this.isOver(lane)) return;
    const source = parent.workers.get(file.key);
    const isStored = parent.cache.has(file.content.cid);
    if (!this.hears(parent)) agent.after(HEARTBEAT_MS, () => this.pull(lane));
    else if (world.isFirewalled(agent, parent) || !(isStored || source)) {
      world.counts.refusedSubscriptions++;
      this.lose(lane);
    } else if (isStored && index >= this.total) this.end();
    else if (isStored || source?.received.has(index)) this.carry(lane);
    else source?.starved.push(() => agent.after(0, () => this.pull(lane)));
  }

  private carry(lane: Lane): void {
    const { agent, world } = this;
    const { parent, index } = lane;
    const blockMs = world.carryMs(parent.uplink, agent.downlink);
    const isDamaged = parent.damaged.has(this.file.content.cid);
    lane.index += lane.step;
    agent.after(blockMs, () => this.pull(lane));
    agent.after(blockMs + world.options.latencyMs, () => {
      if (this.lanes.get(lane.id) !== lane) return;
      if (isDamaged) {
        world.counts.damagedBlocks++;
        this.lose(lane, true);
        return;
      }
      world.counts.peerBlocks++;
      this.participant.timed(parent.self, blockMs);
      this.accept(index);
      if (this.blocks === this.total) this.end();
    });
  }

  private watch(lane: Lane, missedBeats: number): void {
    this.agent.after(HEARTBEAT_MS, () => {
      const { parent } = lane;
      if (this.isOver(lane)) return;
      if (this.hears(parent)) this.watch(lane, 0);
      else if (missedBeats >= MAX_MISSED_BEATS || (parent.isDead && this.world.connects(this.agent, parent)))
        this.lose(lane);
      else this.watch(lane, missedBeats + 1);
    });
  }

  /** A reader that was superseded after its last block still needs a parent to say what the file is. */
  private isOver(lane: Lane): boolean {
    return this.lanes.get(lane.id) !== lane || (lane.index >= this.total && this.blocks < this.total);
  }

  private hears(parent: SimAgent): boolean {
    return parent.isRunning && this.world.connects(this.agent, parent);
  }

  private lose(lane: Lane, damaged = false): void {
    this.lanes.delete(lane.id);
    this.participant.lostParent(lane.parent.self, damaged);
  }

  private accept(index: number): void {
    this.received.add(index);
    while (this.received.has(this.blocks)) this.blocks++;
    this.participant.progressed();
    this.wakeChildren();
  }

  private wakeChildren(): void {
    for (const wake of this.starved.splice(0)) wake();
  }
}
