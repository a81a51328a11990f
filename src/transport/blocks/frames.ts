/**
 * The block channel's wire format. A frame is a header of four 32-bit words (kind, block index, body length, tag) and
 * a body: a block's digest and data, or JSON, or nothing. The tag tells apart subscriptions that share a connection.
 * In cleartext, each frame follows its signature.
 */
import { BLOCK_BYTES, type Block, type BlockPool, DIGEST_BYTES, HEADER_BYTES } from '../../content/block.ts';

const KINDS = ['subscribe', 'block', 'heartbeat', 'end', 'refusal', 'cancel', 'redial', 'hello'] as const;
/** The tag of a subscription that has its connection to itself. */
export const DEDICATED = 0;
export const SIGNATURE_BYTES = 16;
/** The largest JSON body is several times smaller. */
const MAX_JSON_BYTES = 2048;

type JsonKind = Exclude<(typeof KINDS)[number], 'block'>;
export type Frame = { tag: number } & ({ kind: 'block'; block: Block } | { kind: JsonKind; body: Buffer });
/** A later release may add kinds of frame with short bodies, which are skipped. */
type UnknownFrame = { kind: undefined; body: Buffer };

/** All children are sent the same buffer, so a frame with a tag of its own is a copy. */
export function blockFrame(block: Block, tag = DEDICATED): Buffer {
  return withHeader(tag === DEDICATED ? block.frame : Buffer.from(block.frame), 'block', block.index, tag);
}

export function jsonFrame(kind: JsonKind, body?: object, tag = DEDICATED): Buffer {
  return withHeader(Buffer.from(' '.repeat(HEADER_BYTES) + (body ? JSON.stringify(body) : '')), kind, 0, tag);
}

export function kindOf(header: Buffer): Frame['kind'] | undefined {
  return KINDS[header.readUInt32BE(0)];
}

function withHeader(frame: Buffer, kind: Frame['kind'], index: number, tag: number): Buffer {
  frame.writeUInt32BE(KINDS.indexOf(kind), 0);
  frame.writeUInt32BE(index, 4);
  frame.writeUInt32BE(frame.length - HEADER_BYTES, 8);
  frame.writeUInt32BE(tag, 12);
  return frame;
}

/** Reassembles frames. A socket can read a block's bytes straight into its pooled buffer. */
export class FrameReader {
  private readonly signedHeader = Buffer.alloc(SIGNATURE_BYTES + HEADER_BYTES);
  private readonly header = this.signedHeader.subarray(SIGNATURE_BYTES);
  /** The frame whose body is being filled; until then, the header is. */
  private frame: Frame | UnknownFrame | undefined;
  private target: Buffer;
  private filledBytes = 0;

  constructor(
    private readonly pool: BlockPool,
    private readonly onFrame: (frame: Frame) => void,
    private readonly signer?: { check(signature: Buffer, header: Buffer, body: Buffer): void },
  ) {
    this.target = signer ? this.signedHeader : this.header;
  }

  get isBetweenFrames(): boolean {
    return !this.frame;
  }

  /** Where the next bytes belong. */
  space(): Buffer {
    return this.filledBytes === 0 ? this.target : this.target.subarray(this.filledBytes);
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
      this.signer?.check(this.signedHeader.subarray(0, SIGNATURE_BYTES), this.header, this.target);
      this.target = this.signer ? this.signedHeader : this.header;
      if (finished.kind) this.onFrame(finished);
    } else {
      this.frame = this.allocate();
      this.target = this.frame.kind === 'block' ? this.frame.block.body : this.frame.body;
    }
  }

  private allocate(): Frame | UnknownFrame {
    const kind = kindOf(this.header);
    const bodyBytes = this.header.readUInt32BE(8);
    const tag = this.header.readUInt32BE(12);
    if (kind === 'block' && bodyBytes > DIGEST_BYTES && bodyBytes <= DIGEST_BYTES + BLOCK_BYTES) {
      return { kind, tag, block: this.pool.take(this.header.readUInt32BE(4), bodyBytes - DIGEST_BYTES) };
    }
    if (kind === 'block' || bodyBytes > MAX_JSON_BYTES) throw new Error('it sent a malformed frame');
    const body = Buffer.allocUnsafe(bodyBytes);
    return kind ? { kind, tag, body } : { kind, body };
  }
}
