/**
 * Authenticates the frames of one cleartext connection. Each frame follows a signature of its direction, its number, its
 * header, and its JSON or its block's digest. The block's bytes are checked against that digest, as they are under TLS.
 *
 * Each end first sends a hello with a nonce, which both then mix into the key, so no earlier traffic can be replayed.
 */
import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { DIGEST_BYTES, HEADER_BYTES } from '../../content/block.ts';
import { jsonFrame, kindOf, SIGNATURE_BYTES } from './frames.ts';

/** A signature begins with this byte, and a TLS record never does. */
export const CLEARTEXT_MARK = 0;
const NONCE_BYTES = 16;

type End = 'child' | 'parent';

export class FrameSigner {
  private readonly counts = { child: 0, parent: 0 };
  private key: Buffer;

  constructor(
    blockKey: Buffer,
    private readonly end: End,
  ) {
    this.key = hmac(blockKey, 'dcache-p2p cleartext');
  }

  hello(): Buffer {
    return jsonFrame('hello', { nonce: randomBytes(NONCE_BYTES).toString('hex') });
  }

  sign(frame: Buffer): Buffer {
    return this.signatureOf(this.end, frame.subarray(0, HEADER_BYTES), frame.subarray(HEADER_BYTES));
  }

  check(signature: Buffer, header: Buffer, body: Buffer): void {
    const sender = this.end === 'child' ? 'parent' : 'child';
    const isFirst = this.counts[sender] === 0;
    if (!timingSafeEqual(signature, this.signatureOf(sender, header, body)) || isFirst !== (kindOf(header) === 'hello'))
      throw new Error('it has another cluster key, or its frames were altered on the way');
  }

  private signatureOf(sender: End, header: Buffer, body: Buffer): Buffer {
    const kind = kindOf(header);
    const signed = kind === 'block' ? body.subarray(0, DIGEST_BYTES) : body;
    const signature = hmac(this.key, `${sender} ${this.counts[sender]++} `, header, signed).subarray(
      0,
      SIGNATURE_BYTES,
    );
    if (kind === 'hello') this.key = hmac(this.key, 'hello', body);
    return signature.fill(CLEARTEXT_MARK, 0, 1);
  }
}

function hmac(key: Buffer, ...parts: (Buffer | string)[]): Buffer {
  return parts.reduce((mac, part) => mac.update(part), createHmac('sha256', key)).digest();
}
