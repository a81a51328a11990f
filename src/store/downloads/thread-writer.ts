/**
 * Writes blocks to an arriving file from a worker thread, and tells the main thread of them now and then. The writes are made
 * on the thread pool, so that a disk that stalls silences none of this thread's connections.
 */
import { write } from 'node:fs';
import { Condition } from '../../async/waiting.ts';
import { BLOCK_BYTES, type Block } from '../../content/block.ts';
import { BlockTable, type TableMemory } from '../../content/block-table.ts';

/** A file has many writers, so each queues little. */
const MAX_UNWRITTEN_BLOCKS = 4;
/** Children are served without the main thread, so only progress and the unpacking of an archive wait for a report. */
const REPORT_MS = 100;

/** The main thread keeps the descriptor open until the writer has closed. */
export type WritableFile = { readonly fd: number } & TableMemory;

export interface WriteReport {
  readonly written: number[];
  /** The frames of the blocks that the main thread must write. Only it can make room, or fail the file. */
  readonly abandoned: { readonly index: number; readonly frame: Uint8Array }[];
  /** Blocks that were here already count too. */
  receivedBytes: number;
  /** How long the write that is under way has taken. */
  writingMs: number;
}

export type OnReport = (report: WriteReport) => Promise<void> | undefined;

export class ThreadWriter {
  readonly sizeBytes: number;
  private readonly fd: number;
  private readonly table: BlockTable;
  /** The first is being written. */
  private readonly unwritten: Block[] = [];
  private readonly drained = new Condition();
  private readonly timer = setInterval(() => this.report(), REPORT_MS);
  private unreported = emptyReport();
  private writeBeganAtMs = 0;
  private writtenForMs = 0;

  constructor(
    { fd, ...memory }: WritableFile,
    private readonly onReport: OnReport,
  ) {
    this.sizeBytes = memory.sizeBytes;
    this.fd = fd;
    this.table = new BlockTable(memory);
  }

  get totalWritingMs(): number {
    return this.writtenForMs + this.writingMs;
  }

  /** Takes ownership of a verified block. If the disk is behind, returns a promise that resolves when it catches up. */
  put(block: Block): Promise<void> | undefined {
    const { unwritten } = this;
    this.unreported.receivedBytes += block.lengthBytes;
    const state = this.table.claim(block);
    if (state === 'abandoned') return this.abandon(block);
    if (state !== 'missing') return void block.release();
    if (unwritten.push(block) === 1) this.writeFirst();
    return unwritten.length < MAX_UNWRITTEN_BLOCKS ? undefined : this.drained.until(() => unwritten.length <= 1);
  }

  /** Resolves once nothing is being written, and all has been reported. */
  async close(): Promise<void> {
    await this.drained.until(() => this.unwritten.length === 0);
    clearInterval(this.timer);
    void this.report();
  }

  private get writingMs(): number {
    return this.unwritten.length > 0 ? performance.now() - this.writeBeganAtMs : 0;
  }

  private writeFirst(): void {
    const { data, index } = this.unwritten[0] as Block;
    this.writeBeganAtMs = performance.now();
    write(this.fd, data, 0, data.length, index * BLOCK_BYTES, this.wrote);
  }

  private readonly wrote = (error: Error | null, writtenBytes: number): void => {
    this.writtenForMs += this.writingMs;
    const block = this.unwritten.shift() as Block;
    if (error || writtenBytes < block.lengthBytes) {
      this.table.abandon(block.index);
      void this.abandon(block);
    } else {
      this.table.markWritten(block.index, block.digest);
      this.unreported.written.push(block.index);
      block.release();
    }
    if (this.unwritten.length > 0) this.writeFirst();
    this.drained.notify();
  };

  private abandon(block: Block): Promise<void> | undefined {
    this.unreported.abandoned.push({ index: block.index, frame: new Uint8Array(block.frame) });
    block.release();
    return this.report();
  }

  private report(): Promise<void> | undefined {
    const report = { ...this.unreported, writingMs: this.writingMs };
    this.unreported = emptyReport();
    const isNews = report.written.length + report.abandoned.length + report.receivedBytes + report.writingMs > 0;
    return isNews ? this.onReport(report) : undefined;
  }
}

function emptyReport(): WriteReport {
  return { written: [], abandoned: [], receivedBytes: 0, writingMs: 0 };
}
