/** Blocks on their way to a file. It makes one write at a time, and adjacent blocks share a write. */
import { Condition } from '../../async/waiting.ts';
import { BLOCK_BYTES, type Block } from '../../content/block.ts';

/** It calls `done` later, whether or not it has failed. Its blocks are then released. */
type Write = (adjacent: readonly Block[], position: number, done: () => void) => void;

export class WriteQueue {
  /** The first of these are being written. */
  readonly blocks: Block[] = [];
  /** Senders have been told to wait for the disk. */
  isBacklogged = false;
  private readonly drained = new Condition();
  private writingCount = 0;
  private writeBeganAtMs = 0;
  private writtenForMs = 0;

  constructor(
    private readonly maxBlocks: () => number,
    private readonly write: Write,
  ) {}

  /** How long the write that is under way has taken. */
  get writingMs(): number {
    return this.blocks.length > 0 ? performance.now() - this.writeBeganAtMs : 0;
  }

  get totalWritingMs(): number {
    return this.writtenForMs + this.writingMs;
  }

  /** Takes ownership of the block. If the disk is behind, returns a promise that resolves when it catches up. */
  put(block: Block): Promise<void> | undefined {
    if (this.blocks.push(block) === 1) {
      this.writeBeganAtMs = performance.now();
      // The rest of a run is mostly received in this same turn of the event loop.
      setImmediate(() => this.writeNext());
    }
    if (this.blocks.length < this.maxBlocks()) return undefined;
    this.isBacklogged = true;
    return this.drained.until(() => !this.isBacklogged);
  }

  flushed(): Promise<void> {
    return this.drained.until(() => this.blocks.length === 0);
  }

  private writeNext(): void {
    const { blocks } = this;
    const position = (blocks[0] as Block).index * BLOCK_BYTES;
    let end = position;
    this.writingCount = 0;
    for (const { index, lengthBytes } of blocks) {
      if (index * BLOCK_BYTES !== end) break;
      end += lengthBytes;
      this.writingCount++;
    }
    this.write(blocks.slice(0, this.writingCount), position, this.wrote);
  }

  private readonly wrote = (): void => {
    this.writtenForMs += this.writingMs;
    this.writeBeganAtMs = performance.now();
    for (const block of this.blocks.splice(0, this.writingCount)) block.release();
    if (this.blocks.length > 0) this.writeNext();
    this.isBacklogged &&= this.blocks.length > this.maxBlocks() / 2;
    this.drained.notify();
  };
}
