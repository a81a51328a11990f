/** A block is the unit in which files are hashed and sent. */
import { hash } from 'node:crypto';
import { slicer } from '../async/time-slices.ts';

export const BLOCK_BYTES = 256 * 1024;
export const DIGEST_BYTES = 32;
/** A frame's header fits before the digest, so that a block is sent in one write and never copied. */
export const HEADER_BYTES = 16;
const DATA_OFFSET = HEADER_BYTES + DIGEST_BYTES;
/** With these 16 MiB, a busy agent allocates nothing. */
const MAX_SPARE_BLOCKS = 64;
/** Hundreds of small files arrive at once, and a whole buffer for each would set off collections. */
const MAX_UNPOOLED_BYTES = 64 * 1024;

/** In a stream of chunks, this stands for whole blocks that another thread has put in the file. */
export interface Stored {
  readonly isStored: true;
  readonly length: number;
}

export type Chunk = Uint8Array | Stored;

export function blockCount(sizeBytes: number): number {
  return Math.ceil(sizeBytes / BLOCK_BYTES);
}

export function fitsOneBlock(sizeBytes: number | undefined): boolean {
  return sizeBytes !== undefined && sizeBytes <= BLOCK_BYTES;
}

export function blockLength(index: number, sizeBytes: number): number {
  return Math.min(BLOCK_BYTES, sizeBytes - index * BLOCK_BYTES);
}

export function sha256(data: Uint8Array | string): Buffer {
  return hash('sha256', data, 'buffer');
}

/** A block may be a pool's. Each owner releases it once; a forgotten one is merely garbage-collected. */
export class Block {
  readonly digest: Buffer;
  readonly data: Buffer;
  /** The digest and the data. */
  readonly body: Buffer;
  readonly lengthBytes: number;
  private owners = 1;

  /** A frame is the header, the digest and the data. */
  constructor(
    public index: number,
    readonly frame: Buffer,
    private readonly recycle?: (block: Block) => void,
  ) {
    this.digest = frame.subarray(HEADER_BYTES, DATA_OFFSET);
    this.data = frame.subarray(DATA_OFFSET);
    this.body = frame.subarray(HEADER_BYTES);
    this.lengthBytes = this.data.length;
  }

  /** A block whose frame has come from another thread. */
  static ofFrame(index: number, { buffer, byteOffset, length }: Uint8Array): Block {
    return new Block(index, Buffer.from(buffer, byteOffset, length));
  }

  isIntact(): boolean {
    return sha256(this.data).equals(this.digest);
  }

  /** Gives a block of this one's first bytes, which takes over the caller's ownership. */
  shortened(lengthBytes: number): Block {
    if (lengthBytes === this.lengthBytes) return this;
    return new Block(this.index, this.frame.subarray(0, DATA_OFFSET + lengthBytes), () => this.release());
  }

  retain(): this {
    this.owners++;
    return this;
  }

  release(): void {
    if (--this.owners === 0) this.recycle?.(this);
  }
}

/** Lends blocks. Fresh buffers would cost a page fault every 4 KiB and pile up between collections. */
export class BlockPool {
  private readonly spare: Block[] = [];

  take(index: number, lengthBytes: number): Block {
    if (lengthBytes <= MAX_UNPOOLED_BYTES) return new Block(index, Buffer.allocUnsafe(DATA_OFFSET + lengthBytes));
    const block =
      this.spare.pop()?.retain() ?? new Block(0, Buffer.allocUnsafeSlow(DATA_OFFSET + BLOCK_BYTES), this.recycle);
    block.index = index;
    return block.shortened(lengthBytes);
  }

  private readonly recycle = (block: Block): void => {
    if (this.spare.length < MAX_SPARE_BLOCKS) this.spare.push(block);
  };
}

/** Cuts a stream of bytes into hashed blocks, numbered from `firstIndex`. Whoever takes a block owns it. */
export class BlockCutter {
  private block: Block;
  private filledBytes = 0;

  constructor(
    firstIndex: number,
    private readonly pool: BlockPool,
  ) {
    this.block = pool.take(firstIndex, BLOCK_BYTES);
  }

  /** Yields the blocks that the chunk completes. */
  *add(chunk: Uint8Array): Generator<Block> {
    for (let offset = 0; offset < chunk.length; ) {
      const { block } = this;
      const piece = chunk.subarray(offset, offset + BLOCK_BYTES - this.filledBytes);
      block.data.set(piece, this.filledBytes);
      offset += piece.length;
      this.filledBytes = (this.filledBytes + piece.length) % BLOCK_BYTES;
      if (this.filledBytes > 0) return;
      this.block = this.pool.take(block.index + 1, BLOCK_BYTES);
      yield hashed(block);
    }
  }

  /** Yields the last block, if it is short. */
  *end(): Generator<Block> {
    if (this.filledBytes > 0) yield hashed(this.block.shortened(this.filledBytes));
    else this.block.release();
  }
}

export async function* cutIntoBlocks(chunks: AsyncIterable<Uint8Array>, firstIndex: number, pool: BlockPool) {
  const cutter = new BlockCutter(firstIndex, pool);
  const pauseIfDue = slicer();
  for await (const chunk of chunks) {
    for (const block of cutter.add(chunk)) {
      yield block;
      // A fast origin has megabytes waiting at every turn of the event loop.
      await pauseIfDue();
    }
  }
  yield* cutter.end();
}

function hashed(block: Block): Block {
  block.digest.set(sha256(block.data));
  return block;
}
