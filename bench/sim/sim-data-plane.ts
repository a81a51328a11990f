/** A model of the data plane, under the agent's own transfer logic. It moves block numbers where the agent moves bytes. */
import type { ErrorCode } from '../../src/api/errors.ts';
import { type Cancel, every } from '../../src/async/clock.ts';
import { BLOCK_BYTES, blockCount } from '../../src/content/block.ts';
import { LINKS_PER_NODE } from '../../src/content/manifest.ts';
import { isCidKey } from '../../src/scheduler/keys.ts';
import type { TakeDone } from '../../src/scheduler/scheduler-messages.ts';
import { type Command, type DataEvent, type DataPlane, TICK_MS } from '../../src/transfer/data-plane.ts';
import { Transfer, type TransferSpec } from '../../src/transfer/transfer.ts';
import type { SimAgent } from './agent.ts';
import { BlockConnection } from './block-connection.ts';
import type { SimFile, World } from './world.ts';

export class SimDataPlane implements DataPlane {
  readonly transfer: Transfer;
  /** Its row among the copies that `Flows` fills. */
  readonly row: number;
  readonly waiters: TakeDone[] = [];
  /** What its children's connections do once it knows the CID, and what they do if it ends without the file. */
  readonly onContent: (() => void)[] = [];
  readonly onFailure: (() => void)[] = [];
  /** The read and the subscriptions, by id. */
  readonly connections = new Map<number, BlockConnection>();
  knowsContent = false;
  isClosed = false;
  /** It counts blocks as `Flows` does, in batches, and tells its transfer of real ones. */
  private readonly totalBlocks: number;
  private readonly stopTicking: Cancel;
  private isComplete = false;

  constructor(
    readonly file: SimFile,
    readonly agent: SimAgent,
    private readonly world: World,
    { replica, job }: Pick<TransferSpec, 'replica' | 'job'>,
  ) {
    const { key, content } = file;
    this.totalBlocks = world.flows.blockCount(content.sizeBytes);
    this.row = world.flows.addCopy(content.sizeBytes);
    const origin = isCidKey(key) ? undefined : { version: key };
    const spec = { key, label: key, sizeBytes: content.sizeBytes, origin, replica, job, resumedBlocks: 0 };
    this.transfer = new Transfer(spec, agent.control, this);
    this.stopTicking = every(agent.loop, TICK_MS, () => this.emit({ type: 'tick', isWanted: true, writingMs: 0 }));
  }

  get prefixBlocks(): number {
    return Math.min(this.firstMissing(0), this.firstMissing(1), this.totalBlocks);
  }

  get isWhole(): boolean {
    return this.knowsContent && this.prefixBlocks === this.totalBlocks;
  }

  get parents(): SimAgent[] {
    return [...this.connections.values()].flatMap(({ parent }) => parent ?? []);
  }

  hasAll(first: number, step: number): boolean {
    return (step === 1 ? this.prefixBlocks : this.firstMissing(first % 2)) >= this.totalBlocks;
  }

  send(command: Command): void {
    const { agent, file, world } = this;
    world.invariants.commanded(this, command);
    switch (command.type) {
      case 'read':
        this.connect(command.id, undefined, this.prefixBlocks, 1);
        break;
      case 'subscribe': {
        const { id, parent, stripe, step } = command;
        this.connect(id, world.agents.get(parent.id), step === 1 ? this.prefixBlocks : this.firstMissing(stripe), step);
        break;
      }
      case 'cancel':
        this.connections.get(command.id)?.close();
        this.connections.delete(command.id);
        break;
      case 'lookUp':
        agent.loop.run(() => (agent.cache.has(file.content.cid) ? this.store() : this.emit({ type: 'notFound' })));
        break;
      case 'publish':
        agent.loop.run(() => this.store());
        break;
      case 'close':
        this.close(command.failure?.code);
        break;
      case 'promote':
        break;
    }
  }

  emit(event: DataEvent): void {
    if (!this.isClosed) this.transfer.handle(event);
  }

  fail(code: ErrorCode): void {
    this.emit({ type: 'failed', failure: { code, message: 'a simulated failure' } });
  }

  took(blocks: number): void {
    const bytes = blocks * Math.min(BLOCK_BYTES, this.file.content.sizeBytes);
    const { batch } = this.world.options;
    const scatteredBlocks = batch * Math.floor(Math.abs(this.firstMissing(0) - this.firstMissing(1)) / 2);
    this.emit({ type: 'progress', bytes, prefixBlocks: batch * this.prefixBlocks, scatteredBlocks });
    this.completeIfWhole(this.addressMs);
  }

  /** The connection has brought all its blocks. A parent says what the file is, and a reader has to work that out. */
  ended(connection: BlockConnection): void {
    if (this.knowsContent) return;
    const learn = () => {
      this.knowsContent = true;
      for (const tell of this.onContent.splice(0)) tell();
      this.completeIfWhole(connection.parent ? this.addressMs : 0);
    };
    if (connection.parent) learn();
    else {
      connection.close();
      this.agent.loop.run(learn, this.addressMs);
    }
  }

  private connect(id: number, parent: SimAgent | undefined, first: number, step: number): void {
    this.connections.set(id, new BlockConnection(id, this, parent, first, step, this.world));
  }

  /** The time to work out the CID. Most of the tree was hashed as the blocks came, and is in their cost. */
  private get addressMs(): number {
    const blocks = blockCount(this.file.content.sizeBytes);
    const links = Math.min(blocks, LINKS_PER_NODE) + blocks / LINKS_PER_NODE;
    return links * this.world.options.costs.addressBlockMs;
  }

  private completeIfWhole(costMs: number): void {
    if (this.isComplete || !this.isWhole) return;
    this.isComplete = true;
    this.agent.loop.run(() => this.emit({ type: 'complete', content: this.file.content }), costMs);
  }

  private store(): void {
    if (this.isClosed) return;
    this.agent.store(this.file.content, [this.file.key]);
    this.emit({ type: 'stored', content: this.file.content });
  }

  private close(failure: ErrorCode | undefined): void {
    this.isClosed = true;
    this.stopTicking();
    this.agent.downloads.delete(this.file.key);
    for (const connection of this.connections.values()) connection.close();
    this.connections.clear();
    for (const fail of this.isWhole ? [] : this.onFailure) fail();
    for (const done of this.waiters) done(failure);
  }

  private firstMissing(stripe: number): number {
    return this.world.flows.firstMissing(this.row, stripe);
  }
}
