/**
 * The block channel's wire format. A frame is a header of four 32-bit words (kind, block index, body length, zero) and
 * a body: a block's digest and data, or JSON, or nothing.
 */
import { BLOCK_BYTES, type Block, type BlockPool, DIGEST_BYTES, HEADER_BYTES } from '../content/block.ts';
import { encodeJson } from './messages.ts';

const KINDS = ['subscribe', 'block', 'heartbeat', 'end', 'refusal'] as const;
/** Several times the largest JSON body. */
const MAX_JSON_BYTES = 2048;

type JsonKind = Exclude<(typeof KINDS)[number], 'block'>;
export type Frame = { kind: 'block'; block: Block } | { kind: JsonKind; body: Buffer };

export function blockFrame(block: Block): Buffer {
  return withHeader(block.frame, 'block', block.index);
}

export function jsonFrame(kind: JsonKind, body?: object): Buffer {
  return withHeader(Buffer.concat([Buffer.alloc(HEADER_BYTES), body ? encodeJson(body) : Buffer.alloc(0)]), kind, 0);
}

function withHeader(frame: Buffer, kind: Frame['kind'], index: number): Buffer {
  frame.writeUInt32BE(KINDS.indexOf(kind), 0);
  frame.writeUInt32BE(index, 4);
  frame.writeUInt32BE(frame.length - HEADER_BYTES, 8);
  frame.writeUInt32BE(0, 12);
  return frame;
}

/** Reassembles frames. A socket can read a block's bytes straight into its pooled buffer. */
export class FrameReader {
  private readonly header = Buffer.alloc(HEADER_BYTES);
  /** The frame whose body is being filled; until then, the header is. */
  private frame: Frame | undefined;
  private target: Buffer = this.header;
  private filledBytes = 0;

  constructor(
    private readonly pool: BlockPool,
    private readonly onFrame: (frame: Frame) => void,
  ) {}

  get isBetweenFrames(): boolean {
    return !this.frame;
  }

  /** Where the next bytes belong. */
  space(): Buffer {
    return this.target.subarray(this.filledBytes);
  }

  /** Takes note of bytes that were put in `space`. Throws if they are no frame. */
  filled(lengthBytes: number): void {
    this.filledBytes += lengthBytes;
    while (this.filledBytes === this.target.length) this.advance();
  }

  push(chunk: Buffer): void {
    for (let offset = 0; offset < chunk.length; ) {
      const copied = chunk.copy(this.space(), 0, offset);
      offset += copied;
      this.filled(copied);
    }
  }

  private advance(): void {
    const finished = this.frame;
    this.filledBytes = 0;
    if (finished) {
      this.frame = undefined;
      this.target = this.header;
      this.onFrame(finished);
    } else {
      this.frame = this.allocate();
      this.target = this.frame.kind === 'block' ? this.frame.block.frame.subarray(HEADER_BYTES) : this.frame.body;
    }
  }

  private allocate(): Frame {
    const kind = KINDS[this.header.readUInt32BE(0)];
    const bodyBytes = this.header.readUInt32BE(8);
    if (kind === 'block' && bodyBytes > DIGEST_BYTES && bodyBytes <= DIGEST_BYTES + BLOCK_BYTES) {
      return { kind, block: this.pool.take(this.header.readUInt32BE(4), bodyBytes - DIGEST_BYTES) };
    }
    if (kind && kind !== 'block' && bodyBytes <= MAX_JSON_BYTES) return { kind, body: Buffer.alloc(bodyBytes) };
    throw new Error('it sent a malformed frame');
  }
}
