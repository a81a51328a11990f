/** Blocks on their way to a file. It makes one write at a time, and adjacent blocks share a write. */
import { Condition } from '../../async/waiting.ts';
import { BLOCK_BYTES, type Block } from '../../content/block.ts';

export class WriteQueue {
  /** Senders have been told to wait for the disk. */
  isBacklogged = false;
  private readonly unwritten = new Map<number, Block>();
  private readonly drained = new Condition();
  private writing: Promise<void> | undefined;
  private writeBeganAtMs = 0;
  private writtenForMs = 0;

  /** `write` must not reject. Its blocks are released afterwards. */
  constructor(
    private readonly maxBlocks: number,
    private readonly write: (run: readonly Block[], position: number) => Promise<void>,
  ) {}

  get blocks(): ReadonlyMap<number, Block> {
    return this.unwritten;
  }

  /** How long the write that is under way has taken. */
  get writingMs(): number {
    return this.writing ? performance.now() - this.writeBeganAtMs : 0;
  }

  get totalWritingMs(): number {
    return this.writtenForMs + this.writingMs;
  }

  /** Takes ownership of the block. If the disk is behind, returns a promise that resolves when it catches up. */
  put(block: Block): Promise<void> | undefined {
    this.unwritten.set(block.index, block);
    this.writing ??= this.writeAll();
    if (this.unwritten.size < this.maxBlocks) return undefined;
    this.isBacklogged = true;
    return this.drained.until(() => !this.isBacklogged);
  }

  async flushed(): Promise<void> {
    await this.writing;
  }

  private async writeAll(): Promise<void> {
    do {
      this.writeBeganAtMs = performance.now();
      const run = this.nextRun();
      await this.write(run, (run[0] as Block).index * BLOCK_BYTES);
      for (const block of run) {
        this.unwritten.delete(block.index);
        block.release();
      }
      this.writtenForMs += performance.now() - this.writeBeganAtMs;
      this.isBacklogged &&= this.unwritten.size > this.maxBlocks / 2;
      this.drained.notify();
    } while (this.unwritten.size > 0);
    this.writing = undefined;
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
