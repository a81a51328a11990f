/** A model of a transfer: it obeys the real control plane, and moves block numbers where the agent moves bytes. */

import type { ErrorCode } from '../../src/api/errors.ts';
import type { Peer } from '../../src/cluster/address.ts';
import type { MessageOf } from '../../src/cluster/messages.ts';
import { BLOCK_BYTES, blockCount } from '../../src/content/block.ts';
import { LINKS_PER_NODE } from '../../src/content/manifest.ts';
import { isCidKey } from '../../src/scheduler/keys.ts';
import type { EdgeSample } from '../../src/scheduler/node/block-latency.ts';
import type { Participant, Worker } from '../../src/scheduler/node/participant.ts';
import type { ErrandDone } from '../../src/scheduler/replication/replicate-requests.ts';
import { type Route, routesFor } from '../../src/transfer/stripes.ts';
import type { SimAgent } from './agent.ts';
import { Lane } from './lane.ts';
import type { SimFile, World } from './world.ts';

const ORIGIN = 'origin';

export class SimWorker implements Worker {
  readonly sizeBytes: number;
  /** Among the copies that `Flows` fills. */
  readonly row: number;
  readonly waiters: ErrandDone[] = [];
  /** What children's lanes do once it knows the CID, and if it ends without the file. */
  readonly onContent: (() => void)[] = [];
  readonly onFailure: (() => void)[] = [];
  knowsContent = false;
  private readonly totalBlocks: number;
  private readonly lanes = new Map<string, Lane>();
  private readonly participant: Participant;
  private isFinishing = false;

  constructor(
    readonly file: SimFile,
    readonly agent: SimAgent,
    private readonly world: World,
  ) {
    this.sizeBytes = file.content.sizeBytes;
    this.totalBlocks = blockCount(this.sizeBytes);
    this.row = world.flows.addCopy(this.sizeBytes);
    this.participant = agent.control.participate(file.key, this);
  }

  get blocks(): number {
    return Math.min(this.firstMissing(0), this.firstMissing(1), this.totalBlocks);
  }

  get isReading(): boolean {
    return this.lanes.has(ORIGIN);
  }

  get isWhole(): boolean {
    return this.knowsContent && this.blocks === this.totalBlocks;
  }

  get parents(): SimAgent[] {
    return [...this.lanes.values()].flatMap(({ parent }) => parent ?? []);
  }

  hasAll(first: number, step: number): boolean {
    return (step === 1 ? this.blocks : this.firstMissing(first % 2)) >= this.totalBlocks;
  }

  read(): void {
    if (this.isReading || this.isFinishing) return;
    this.closeAllBut([]);
    this.lanes.set(ORIGIN, new Lane(this, undefined, this.blocks, 1, this.world));
  }

  follow({ parents }: MessageOf<'follow'>): void {
    if (this.isFinishing) return;
    if (this.agent.cache.has(this.file.content.cid)) {
      this.end();
      return;
    }
    const blocksBeyondGap = Math.floor(Math.abs(this.firstMissing(0) - this.firstMissing(1)) / 2);
    const routes = routesFor(parents, this.sizeBytes, blocksBeyondGap, (id) => this.lanes.has(id));
    this.closeAllBut(routes);
    for (const { id, parent, stripe, step } of routes) {
      if (this.lanes.has(id)) continue;
      const first = step === 1 ? this.blocks : this.firstMissing(stripe);
      this.lanes.set(id, new Lane(this, this.world.agents.get(parent.id), first, step, this.world));
    }
  }

  abort(code: ErrorCode): void {
    this.end(code);
  }

  timed(parent: Peer, sample: EdgeSample): void {
    if (!this.isFinishing) this.participant.timed(parent, { ...sample, workedMs: 0 });
  }

  took(blocks: number): void {
    this.participant.progressed(blocks * Math.min(BLOCK_BYTES, this.sizeBytes));
    if (this.isWhole) this.finish(this.addressMs);
  }

  /** The lane has brought all its blocks. */
  ended(lane: Lane): void {
    if (this.knowsContent) return;
    const learn = () => {
      this.knowsContent = true;
      for (const tell of this.onContent.splice(0)) tell();
      if (this.isWhole) this.finish(lane.parent ? this.addressMs : 0);
    };
    if (lane.parent) learn();
    else {
      lane.close();
      this.agent.loop.run(learn, this.addressMs);
    }
  }

  lose(lane: Lane, damaged = false): void {
    const [id] = [...this.lanes].find(([, open]) => open === lane) ?? [];
    lane.close();
    if (id && this.lanes.delete(id) && lane.parent && !this.isFinishing)
      this.participant.lostParent(lane.parent.self, damaged);
  }

  /** With no failure, the file is here. */
  end(failure?: ErrorCode): void {
    const { agent, file, participant } = this;
    if (agent.workers.get(file.key) !== this) return;
    agent.workers.delete(file.key);
    if (failure) agent.control.giveUp(participant, this.isReading ? failure : undefined);
    else {
      agent.store(file.content, [file.key]);
      agent.control.finish(participant, file.content, isCidKey(file.key));
    }
    this.closeAllBut([]);
    for (const fail of this.isWhole ? [] : this.onFailure) fail();
    for (const done of this.waiters) done(failure);
  }

  private get addressMs(): number {
    // The rest was worked out as the blocks came, and is in their cost.
    const links = Math.min(this.totalBlocks, LINKS_PER_NODE) + this.totalBlocks / LINKS_PER_NODE;
    return links * this.world.options.costs.addressBlockMs;
  }

  private finish(costMs: number): void {
    if (!this.isFinishing) this.agent.loop.run(() => this.end(), costMs);
    this.isFinishing = true;
  }

  private closeAllBut(wanted: readonly Route[]): void {
    for (const [id, lane] of this.lanes) {
      if (wanted.some((route) => route.id === id)) continue;
      lane.close();
      this.lanes.delete(id);
    }
  }

  private firstMissing(stripe: number): number {
    return this.world.flows.firstMissing(this.row, stripe);
  }
}
