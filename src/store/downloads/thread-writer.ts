/**
 * Writes blocks to an arriving file from a worker thread, and tells the main thread of them now and then. The writes are made
 * on the thread pool, so that a disk that stalls silences none of this thread's connections.
 */
import { writev } from 'node:fs';
import { BLOCK_BYTES, type Block } from '../../content/block.ts';
import { BlockTable, type TableMemory } from '../../content/block-table.ts';
import { WriteQueue } from './write-queue.ts';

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
  private readonly queue: WriteQueue;
  private readonly timer = setInterval(() => this.report(), REPORT_MS);
  private unreported = emptyReport();

  constructor(
    { fd, ...memory }: WritableFile,
    private readonly onReport: OnReport,
    maxUnwrittenBlocks: () => number,
  ) {
    this.sizeBytes = memory.sizeBytes;
    this.fd = fd;
    this.queue = new WriteQueue(maxUnwrittenBlocks, this.write.bind(this));
    this.table = new BlockTable(memory);
  }

  get totalWritingMs(): number {
    return this.queue.totalWritingMs;
  }

  /** Takes ownership of a verified block. If the disk is behind, returns a promise that resolves when it catches up. */
  put(block: Block): Promise<void> | undefined {
    this.unreported.receivedBytes += block.lengthBytes;
    const state = this.table.claim(block);
    if (state === 'missing') return this.queue.put(block);
    const backlog = state === 'abandoned' ? this.abandon(block) : undefined;
    block.release();
    return backlog;
  }

  /** Resolves once nothing is being written, and all has been reported. */
  async close(): Promise<void> {
    await this.queue.flushed();
    clearInterval(this.timer);
    void this.report();
  }

  private write(run: readonly Block[], position: number, done: () => void): void {
    const buffers = run.map(({ data }) => data);
    writev(this.fd, buffers, position, (error, writtenBytes) => {
      const end = error ? position : position + writtenBytes;
      for (const block of run) {
        const { index, lengthBytes, digest } = block;
        if (index * BLOCK_BYTES + lengthBytes > end) void this.abandon(block);
        else {
          this.table.markWritten(index, digest);
          this.unreported.written.push(index);
        }
      }
      done();
    });
  }

  private abandon({ index, frame }: Block): Promise<void> | undefined {
    this.table.abandon(index);
    this.unreported.abandoned.push({ index, frame: new Uint8Array(frame) });
    return this.report();
  }

  private report(): Promise<void> | undefined {
    const report = { ...this.unreported, writingMs: this.queue.writingMs };
    this.unreported = emptyReport();
    const isNews = report.written.length + report.abandoned.length + report.receivedBytes + report.writingMs > 0;
    return isNews ? this.onReport(report) : undefined;
  }
}

function emptyReport(): WriteReport {
  return { written: [], abandoned: [], receivedBytes: 0, writingMs: 0 };
}
