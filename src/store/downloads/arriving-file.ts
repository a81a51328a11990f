/** A file whose blocks are still coming, in any order. It writes each to its place, and serves each at once. */
import { DcacheError } from '../../api/errors.ts';
import { Condition } from '../../async/waiting.ts';
import { BLOCK_BYTES, type Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import { type Content, Manifest } from '../../content/manifest.ts';
import type { BlockSource } from '../../content/source.ts';
import { readBlock } from '../io/file-io.ts';
import type { Staging } from './staging.ts';

/** 4 MiB. Past this, senders wait for the disk. */
const MAX_UNWRITTEN_BLOCKS = 16;
/** Children that keep up are served from memory; those further behind, from the file. */
const RECENT_BLOCKS = 8;

export class ArrivingFile {
  readonly manifest: Manifest;
  receivedBytes: number;
  private readonly received = new IndexSet();
  private readonly written = new IndexSet();
  private readonly unwritten = new Map<number, Block>();
  /** Oldest first. */
  private readonly recent = new Map<number, Block>();
  private readonly changed = new Condition();
  private failure: { error: unknown } | undefined;
  /** The end of the furthest block. */
  private extentBytes: number;
  private content: Content | undefined;
  private checked = false;
  private writing: Promise<void> | undefined;
  private writeBeganAtMs = 0;
  private writtenForMs = 0;
  /** Senders have been told to wait for the disk. */
  private isBacklogged = false;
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
    return this.writing ? performance.now() - this.writeBeganAtMs : 0;
  }

  get totalWritingMs(): number {
    return this.writtenForMs + this.writingMs;
  }

  get hasFailed(): boolean {
    return this.failure !== undefined;
  }

  get hasReaders(): boolean {
    return this.readerCount > 0;
  }

  /** The first of `first`, `first + step`, and so on that is not here. */
  firstMissing(first: number, step: number): number {
    let index = first + step * Math.max(0, Math.floor((this.received.prefix - first) / step));
    while (this.received.has(index)) index += step;
    return index;
  }

  /** Takes ownership of a verified block. If the disk is behind, returns a promise that resolves when it catches up. */
  put(block: Block): Promise<void> | undefined {
    if (this.received.has(block.index) || this.hasFailed) return void block.release();
    this.received.add(block.index);
    this.manifest.set(block.index, block.digest);
    this.manifest.precompute(this.received.prefix);
    this.receivedBytes += block.lengthBytes;
    this.extentBytes = Math.max(this.extentBytes, block.index * BLOCK_BYTES + block.lengthBytes);
    this.unwritten.set(block.index, block);
    if (this.hasReaders) this.recent.set(block.index, block.retain());
    this.keepRecent(RECENT_BLOCKS);
    this.writing ??= this.writeAll();
    this.changed.notify();
    if (this.unwritten.size < MAX_UNWRITTEN_BLOCKS) return undefined;
    this.isBacklogged = true;
    return this.until(() => !this.isBacklogged);
  }

  /** Works out the CID of the blocks that are here, once the origin has no more. */
  async seal(): Promise<void> {
    const cid = await this.manifest.cid(this.extentBytes);
    this.expect({ cid, sizeBytes: this.extentBytes });
    this.checked = true;
  }

  expect(content: Content): void {
    if (this.content && this.content.cid !== content.cid) throw wrongContent();
    this.content ??= content;
    this.changed.notify();
  }

  /** Resolves once every block is on disk, and this node's own digests give the expected CID. */
  async complete(): Promise<Content> {
    await this.until(() => this.isWritten);
    const content = this.content as Content;
    if (this.receivedBytes !== content.sizeBytes || this.extentBytes !== content.sizeBytes) throw wrongContent();
    if (!this.checked && (await this.manifest.cid(content.sizeBytes)) !== content.cid) throw wrongContent();
    if (this.failure) throw this.failure.error;
    return content;
  }

  /** Fails everyone who waits. Resolves once nothing is being written. */
  async fail(error: unknown): Promise<void> {
    this.failure ??= { error };
    this.changed.notify();
    await this.writing;
  }

  /** The source stays good after the file is published. */
  openBlocks(): BlockSource & { isStarvedOf(index: number): boolean } {
    return {
      read: (index, signal) => this.read(index, signal),
      isStarvedOf: (index) => !this.received.has(index) && !this.isBacklogged,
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
    return this.content !== undefined && this.written.prefix >= blockCount(this.content.sizeBytes) && !this.writing;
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
    const inMemory = this.unwritten.get(index) ?? this.recent.get(index);
    if (inMemory) return inMemory.retain();
    const block = this.pool.take(index, blockLength(index, this.extentBytes));
    return readBlock(await this.staging.reader(), this.manifest, block);
  }

  private async until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    await this.changed.until(() => this.hasFailed || condition(), signal);
    if (this.failure) throw this.failure.error;
  }

  /** Makes one write at a time, since writers to one file only spin on its lock. Adjacent blocks share a write. */
  private async writeAll(): Promise<void> {
    try {
      do {
        this.writeBeganAtMs = performance.now();
        const run = this.nextRun();
        const buffers = run.map(({ data }) => data);
        await this.staging.write(buffers, (run[0] as Block).index * BLOCK_BYTES, this.extentBytes);
        for (const block of run) {
          this.written.add(block.index);
          this.unwritten.delete(block.index);
          block.release();
        }
        this.isBacklogged &&= this.unwritten.size > MAX_UNWRITTEN_BLOCKS / 2;
        this.changed.notify();
        await this.staging.checkpoint(this.manifest, this.written.prefix);
        this.writtenForMs += performance.now() - this.writeBeganAtMs;
      } while (this.unwritten.size > 0 && !this.hasFailed);
    } catch (error) {
      this.failure ??= { error };
    }
    this.writing = undefined;
    this.changed.notify();
  }

  private nextRun(): Block[] {
    const run: Block[] = [];
    for (let block = this.unwritten.values().next().value; block; block = this.unwritten.get(block.index + 1)) {
      run.push(block);
      if (block.lengthBytes < BLOCK_BYTES) break;
    }
    return run;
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

/** Block numbers that fill in roughly from zero upwards. */
class IndexSet {
  prefix = 0;
  private readonly beyond = new Set<number>();

  get scattered(): number {
    return this.beyond.size;
  }

  has(index: number): boolean {
    return index < this.prefix || this.beyond.has(index);
  }

  add(index: number): void {
    this.beyond.add(index);
    while (this.beyond.delete(this.prefix)) this.prefix++;
  }
}
