/** A block is the unit in which files are hashed and sent. */
import { hash } from 'node:crypto';
import { slicer } from '../async/time-slices.ts';

export const BLOCK_BYTES = 256 * 1024;
export const DIGEST_BYTES = 32;
/** A frame's header fits before the digest, so that a block is sent in one write and never copied. */
export const HEADER_BYTES = 16;
const DATA_OFFSET = HEADER_BYTES + DIGEST_BYTES;
/** With these 16 MiB, a busy agent allocates nothing. */
const MAX_SPARE_BUFFERS = 64;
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

/** A block borrows its buffer. Each owner releases it once; a forgotten one is merely garbage-collected. */
export class Block {
  private owners = 1;

  constructor(
    readonly index: number,
    public lengthBytes: number,
    private readonly buffer: Buffer,
    private readonly recycle?: (buffer: Buffer) => void,
  ) {}

  /** A block whose frame has come from another thread. */
  static ofFrame(index: number, { buffer, byteOffset, length }: Uint8Array): Block {
    return new Block(index, length - DATA_OFFSET, Buffer.from(buffer, byteOffset, length));
  }

  /** A frame is the header, the digest and the data. */
  get frame(): Buffer {
    return this.buffer.subarray(0, DATA_OFFSET + this.lengthBytes);
  }

  get digest(): Buffer {
    return this.buffer.subarray(HEADER_BYTES, DATA_OFFSET);
  }

  get data(): Buffer {
    return this.buffer.subarray(DATA_OFFSET, DATA_OFFSET + this.lengthBytes);
  }

  isIntact(): boolean {
    return sha256(this.data).equals(this.digest);
  }

  retain(): this {
    this.owners++;
    return this;
  }

  release(): void {
    if (--this.owners === 0) this.recycle?.(this.buffer);
  }
}

/** Lends buffers to blocks. Fresh ones would cost a page fault every 4 KiB and pile up between collections. */
export class BlockPool {
  private readonly spare: Buffer[] = [];

  take(index: number, lengthBytes: number): Block {
    if (lengthBytes <= MAX_UNPOOLED_BYTES)
      return new Block(index, lengthBytes, Buffer.allocUnsafe(DATA_OFFSET + lengthBytes));
    const buffer = this.spare.pop() ?? Buffer.allocUnsafeSlow(DATA_OFFSET + BLOCK_BYTES);
    return new Block(index, lengthBytes, buffer, this.recycle);
  }

  private readonly recycle = (buffer: Buffer): void => {
    if (this.spare.length < MAX_SPARE_BUFFERS) this.spare.push(buffer);
  };
}

/** Cuts a stream of chunks into hashed blocks, numbered from `firstIndex`. The caller owns each block. */
export async function* cutIntoBlocks(
  chunks: AsyncIterable<Chunk> | Iterable<Chunk>,
  firstIndex: number,
  pool: BlockPool,
): AsyncGenerator<Block> {
  let block = pool.take(firstIndex, BLOCK_BYTES);
  let filledBytes = 0;
  const pauseIfDue = slicer();
  for await (const chunk of chunks) {
    if ('isStored' in chunk) {
      block.release();
      block = pool.take(block.index + blockCount(chunk.length), BLOCK_BYTES);
      continue;
    }
    for (let offset = 0; offset < chunk.length; ) {
      const piece = chunk.subarray(offset, offset + BLOCK_BYTES - filledBytes);
      block.data.set(piece, filledBytes);
      offset += piece.length;
      filledBytes += piece.length;
      if (filledBytes < BLOCK_BYTES) continue;
      yield hashed(block);
      // A fast origin has megabytes waiting at every turn of the event loop.
      await pauseIfDue();
      block = pool.take(block.index + 1, BLOCK_BYTES);
      filledBytes = 0;
    }
  }
  block.lengthBytes = filledBytes;
  if (filledBytes > 0) yield hashed(block);
  else block.release();
}

function hashed(block: Block): Block {
  block.digest.set(sha256(block.data));
  return block;
}
