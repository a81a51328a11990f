/** A file whose blocks are still coming, in any order. It writes each to its place, and serves each at once. */
import { DcacheError } from '../../api/errors.ts';
import { Condition } from '../../async/waiting.ts';
import { BLOCK_BYTES, Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import { BlockTable } from '../../content/block-table.ts';
import { type Content, Manifest } from '../../content/manifest.ts';
import type { BlockSource } from '../../content/source.ts';
import { blockAfter, type Stride } from '../../content/stride.ts';
import { readBlock } from '../io/file-io.ts';
import { IndexSet } from './index-set.ts';
import type { Staging } from './staging.ts';
import type { OnReport, WritableFile, WriteReport } from './thread-writer.ts';
import { WriteQueue } from './write-queue.ts';

/** 4 MiB. Past this, senders wait for the disk. */
const MAX_UNWRITTEN_BLOCKS = 16;
/** Children that keep up are served from memory; those further behind, from the file. */
const RECENT_BLOCKS = 8;

export class ArrivingFile {
  readonly manifest: Manifest;
  receivedBytes: number;
  private readonly received = new IndexSet();
  private readonly written = new IndexSet();
  private readonly queue = new WriteQueue(
    () => MAX_UNWRITTEN_BLOCKS,
    (run, position, done) => this.write(run, position).then(done),
  );
  /** Oldest first. */
  private readonly recent = new Map<number, Block>();
  private readonly changed = new Condition();
  private failure: { error: unknown } | undefined;
  /** The end of the furthest block. */
  private extentBytes: number;
  private content: Content | undefined;
  private checked = false;
  private checkpointing: Promise<void> | undefined;
  private table: BlockTable | undefined;
  /** The other threads' writers, each with the time that its current write has taken. */
  private readonly borrowers = new Set<{ writingMs: number }>();
  private readerCount = 0;

  constructor(
    private readonly staging: Staging,
    private readonly pool: BlockPool,
  ) {
    const { manifest = new Manifest(), blocks = 0 } = staging.resumed ?? {};
    this.manifest = manifest;
    this.received.prefix = this.written.prefix = blocks;
    this.receivedBytes = this.extentBytes = blocks * BLOCK_BYTES;
  }

  /** How many blocks from the start are here. */
  get prefixBlocks(): number {
    return this.received.prefix;
  }

  get prefixBytes(): number {
    return Math.min(this.received.prefix * BLOCK_BYTES, this.extentBytes);
  }

  /** How many blocks are here beyond the first gap. */
  get scatteredBlocks(): number {
    return this.received.scattered;
  }

  get writingMs(): number {
    return Math.max(this.queue.writingMs, ...Array.from(this.borrowers, ({ writingMs }) => writingMs));
  }

  get totalWritingMs(): number {
    return this.queue.totalWritingMs;
  }

  get hasFailed(): boolean {
    return this.failure !== undefined;
  }

  get hasReaders(): boolean {
    return this.readerCount > 0;
  }

  /** Gives the rest of a stride, from the first of its blocks that is not here. */
  restOf<T extends Stride>(stride: T): T {
    const period = stride.step * stride.run;
    let first = stride.first + period * Math.max(0, Math.floor((this.received.prefix - stride.first) / period));
    while (this.received.has(first)) first = blockAfter(first, stride);
    return { ...stride, first };
  }

  /** Takes ownership of a verified block. If the disk is behind, returns a promise that resolves when it catches up. */
  put(block: Block): Promise<void> | undefined {
    if (this.received.has(block.index) || this.hasFailed) return void block.release();
    const state = this.table?.claim(block);
    if (state === 'claimed' || state === 'written') return void block.release();
    this.noteReceived(block.index, block.lengthBytes, block.digest);
    if (this.hasReaders) this.recent.set(block.index, block.retain());
    this.keepRecent(RECENT_BLOCKS);
    const backlog = this.queue.put(block);
    this.changed.notify();
    return backlog;
  }

  /** Reserves the whole file's room, and lets another thread write to it until `use` settles. */
  async lend<T>(sizeBytes: number, use: (file: WritableFile, onReport: OnReport) => Promise<T>): Promise<T> {
    const writer = await this.staging.writer(sizeBytes);
    if (this.failure) throw this.failure.error;
    const table = this.tableFor(sizeBytes);
    const borrower = { writingMs: 0 };
    this.borrowers.add(borrower);
    try {
      return await use({ fd: writer.fd, ...table.memory }, (report) => {
        borrower.writingMs = report.writingMs;
        return this.takeReport(table, report);
      });
    } finally {
      this.borrowers.delete(borrower);
      this.changed.notify();
    }
  }

  /** Works out the CID of the blocks that are here, once the origin has no more. */
  async seal(): Promise<void> {
    await this.until(() => this.borrowers.size === 0);
    const cid = await this.manifest.cid(this.extentBytes);
    this.expect({ cid, sizeBytes: this.extentBytes });
    this.checked = true;
  }

  expect(content: Content): void {
    if (this.content && this.content.cid !== content.cid) throw wrongContent();
    this.content ??= content;
    this.checkTable();
    this.changed.notify();
  }

  /** Resolves once every block is on disk, and this node's own digests give the expected CID. */
  async complete(): Promise<Content> {
    await this.until(() => this.isWritten);
    const content = this.content as Content;
    // A thread that was given another size may still be writing past the end.
    if (content.sizeBytes !== this.table?.memory.sizeBytes) await this.until(() => this.borrowers.size === 0);
    if (this.receivedBytes !== content.sizeBytes || this.extentBytes !== content.sizeBytes) throw wrongContent();
    if (!this.checked && (await this.manifest.cid(content.sizeBytes)) !== content.cid) throw wrongContent();
    if (this.failure) throw this.failure.error;
    return content;
  }

  /** Fails everyone who waits. Resolves once nothing is being written. */
  async fail(error: unknown): Promise<void> {
    this.noteFailure(error);
    await Promise.all([this.changed.until(() => this.borrowers.size === 0), this.queue.flushed(), this.checkpointing]);
  }

  /** The source stays good after the file is published. It can be shared only if the file's size is known. */
  openBlocks(sizeBytes = 0): BlockSource {
    const share = async (signal: AbortSignal) => {
      await this.until(() => this.table !== undefined || this.receivedBytes > 0, signal);
      return { fd: (await this.staging.reader()).fd, ...this.tableFor(sizeBytes).memory };
    };
    return {
      sizeBytes,
      share: sizeBytes > 0 ? share : undefined,
      read: (index, signal) => this.read(index, signal),
      isStarvedOf: (index) => !this.received.has(index) && !this.queue.isBacklogged,
      close: this.addReader(),
    };
  }

  begun(signal?: AbortSignal): Promise<void> {
    return this.until(() => this.receivedBytes > 0 || this.content !== undefined, signal);
  }

  async openGrowing(signal: AbortSignal): Promise<GrowingFile> {
    // Until a block comes, the file may turn out to be here already, and must reserve no room.
    await this.begun(signal);
    const close = this.addReader();
    const availableBytes = () => Math.min(this.written.prefix * BLOCK_BYTES, this.extentBytes);
    const waitBeyond = async (bytes: number, signal: AbortSignal) => {
      await this.until(() => availableBytes() > bytes || this.isWritten, signal);
      return { availableBytes: availableBytes(), complete: this.isWritten };
    };
    try {
      const sizeBytes = () => Math.max(this.staging.expectedBytes, this.extentBytes);
      return { fd: (await this.staging.reader()).fd, sizeBytes, waitBeyond, close };
    } catch (error) {
      await close();
      throw error;
    }
  }

  private get isWritten(): boolean {
    return (
      this.content !== undefined && this.written.prefix >= blockCount(this.content.sizeBytes) && !this.checkpointing
    );
  }

  private addReader(): () => Promise<void> {
    this.readerCount++;
    const release = this.staging.retain();
    return () => {
      if (--this.readerCount === 0) this.keepRecent(0);
      return release();
    };
  }

  private keepRecent(count: number): void {
    for (const block of this.recent.values()) {
      if (this.recent.size <= count) return;
      this.recent.delete(block.index);
      block.release();
    }
  }

  private async read(index: number, signal?: AbortSignal): Promise<Block | Content> {
    const isPastEnd = () => this.content !== undefined && index >= blockCount(this.content.sizeBytes);
    await this.until(() => this.received.has(index) || isPastEnd(), signal);
    if (isPastEnd()) return this.content as Content;
    const inMemory = this.recent.get(index) ?? this.queue.blocks.find((block) => block.index === index);
    if (inMemory) return inMemory.retain();
    const block = this.pool.take(index, blockLength(index, this.extentBytes));
    return readBlock(await this.staging.reader(), this.manifest, block);
  }

  private async until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    await this.changed.until(() => this.hasFailed || condition(), signal);
    if (this.failure) throw this.failure.error;
  }

  private noteReceived(index: number, lengthBytes: number, digest: Uint8Array): void {
    this.received.add(index);
    this.manifest.set(index, digest);
    this.manifest.precompute(this.received.prefix);
    this.receivedBytes += lengthBytes;
    this.extentBytes = Math.max(this.extentBytes, index * BLOCK_BYTES + lengthBytes);
  }

  private async write(run: readonly Block[], position: number): Promise<void> {
    if (this.hasFailed) return;
    try {
      await this.staging.write(run, position, this.extentBytes);
    } catch (error) {
      return this.noteFailure(error);
    }
    for (const { index, digest } of run) {
      this.written.add(index);
      this.table?.markWritten(index, digest);
    }
    this.checkpoint();
  }

  private checkpoint(): void {
    if (this.hasFailed) return;
    this.checkpointing ??= this.recordWritten()
      .catch((error) => this.noteFailure(error))
      .finally(() => {
        this.checkpointing = undefined;
        this.changed.notify();
      });
    this.changed.notify();
  }

  /** Blocks that are written meanwhile are recorded too, since no more may follow them. */
  private async recordWritten(): Promise<void> {
    for (let blocks = 0; blocks < this.written.prefix && !this.hasFailed; ) {
      blocks = this.written.prefix;
      await this.staging.checkpoint(this.manifest, blocks);
    }
  }

  private noteFailure(error: unknown): void {
    this.failure ??= { error };
    this.table?.abandonMissing();
    for (const { index } of this.queue.blocks) this.table?.abandon(index);
    this.changed.notify();
  }

  /** The table is made when a thread first needs it, and then learns of the blocks that are here already. */
  private tableFor(sizeBytes: number): BlockTable {
    if (this.table) return this.table;
    const table = BlockTable.forFile(sizeBytes);
    for (const index of table.memory.states.keys()) {
      if (this.received.has(index)) table.claim({ index, lengthBytes: blockLength(index, this.extentBytes) });
      if (this.written.has(index)) table.markWritten(index, this.manifest.get(index));
    }
    this.table = table;
    this.checkTable();
    this.changed.notify();
    return table;
  }

  /** Threads must not wait for blocks that will never come. */
  private checkTable(): void {
    const { table, content } = this;
    if (this.hasFailed || (content && content.sizeBytes !== table?.memory.sizeBytes)) table?.abandonMissing();
  }

  private takeReport(table: BlockTable, { written, abandoned }: WriteReport): Promise<void> | undefined {
    for (const index of written) {
      this.noteReceived(index, blockLength(index, table.memory.sizeBytes), table.digestOf(index));
      this.written.add(index);
    }
    this.checkpoint();
    return abandoned.map(({ index, frame }) => this.put(Block.ofFrame(index, frame))).findLast(Boolean);
  }
}

export interface GrowingFile {
  readonly fd: number;
  /** The whole file's size, or what has come if that is not known. */
  sizeBytes(): number;
  /** Resolves once the file has more than `bytes` verified bytes or is complete; rejects if the download fails. */
  waitBeyond(bytes: number, signal: AbortSignal): Promise<{ availableBytes: number; complete: boolean }>;
  close(): Promise<void>;
}

function wrongContent(): DcacheError {
  return new DcacheError('CHANGED', 'the blocks that arrived do not add up to the announced CID');
}
