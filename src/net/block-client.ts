/** The child's end of the block channel. */
import { connect, createSecureContext, type TLSSocket } from 'node:tls';
import * as v from 'valibot';
import type { Block, BlockPool } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import { type Address, blockAddress } from './address.ts';
import { HEARTBEAT_MS, MAX_MISSED_BEATS, PSK_IDENTITY, TLS_OPTIONS } from './block-channel.ts';
import { type Frame, FrameReader, jsonFrame } from './frames.ts';
import { contentSchema, decodeJson, PROTOCOL_VERSION, type Subscription } from './messages.ts';

export interface BlockSink {
  /** Takes a verified block, and owns it. A returned promise holds the parent back until it settles. */
  take(block: Block): Promise<void> | undefined;
  /** The time from a block's first byte to its last, or until now if it is still trickling in. */
  timed(blockMs: number): void;
}

export class DamagedBlock extends Error {}
class Refusal extends Error {}

export class BlockClient {
  private readonly secureContext = createSecureContext(TLS_OPTIONS);

  constructor(
    private readonly key: Buffer,
    private readonly pool: BlockPool,
  ) {}

  /** Passes the subscribed blocks to the sink in order, and resolves with what the parent says the whole file is. */
  subscribe(parent: Address, subscription: Subscription, sink: BlockSink, signal: AbortSignal): Promise<Content> {
    const { promise, resolve, reject } = Promise.withResolvers<Content>();
    let expectedIndex = subscription.first;
    let missedBeats = 0;
    let paused = false;
    let frameBeganMs = 0;

    const resume = () => {
      paused = false;
      socket.resume();
    };
    const onFrame = (frame: Frame) => {
      if (signal.aborted || frame.kind === 'heartbeat') return;
      if (frame.kind === 'end') return resolve(decodeJson(contentSchema, frame.body));
      if (frame.kind !== 'block') throw new Refusal(reasonFor(frame.body));
      if (frame.block.index !== expectedIndex) throw new Error('it sent a block out of turn');
      sink.timed(performance.now() - frameBeganMs);
      if (!frame.block.isIntact()) throw new DamagedBlock(`it sent a damaged copy of block ${expectedIndex}`);
      expectedIndex += subscription.step;
      const backlog = sink.take(frame.block);
      if (!backlog || paused) return;
      paused = true;
      backlog.then(resume, reject);
    };
    const reader = new FrameReader(this.pool, onFrame);
    const socket: TLSSocket = this.connect(parent, reader, (lengthBytes) => {
      missedBeats = 0;
      if (reader.isBetweenFrames) frameBeganMs = performance.now();
      try {
        if (!socket.destroyed) reader.filled(lengthBytes);
      } catch (error) {
        socket.destroy(error as Error);
      }
      return !paused;
    });
    socket.once('secureConnect', () => {
      socket.write(jsonFrame('subscribe', { version: PROTOCOL_VERSION, ...subscription }));
    });
    socket.on('error', reject).once('close', () => reject(new Error('it closed the connection')));

    // Counting beats instead of time keeps a node that was itself paused from blaming its parent.
    const watchdog = setInterval(() => {
      const frameMs = reader.isBetweenFrames ? 0 : performance.now() - frameBeganMs;
      if (missedBeats === 0 && frameMs > HEARTBEAT_MS) sink.timed(frameMs);
      if (!paused && ++missedBeats > MAX_MISSED_BEATS) reject(new Error('it went silent'));
    }, HEARTBEAT_MS);
    const abort = () => reject(signal.reason);
    signal.addEventListener('abort', abort);
    if (signal.aborted) abort();
    return promise.finally(() => {
      signal.removeEventListener('abort', abort);
      clearInterval(watchdog);
      socket.destroy();
    });
  }

  /** Resolves if the peer's block port answers, which it shows by refusing a file that nobody has. */
  async knock(peer: Address): Promise<void> {
    const nothing = { key: 'k', first: 0, step: 1 } as const;
    await this.subscribe(peer, nothing, { take: () => undefined, timed() {} }, new AbortController().signal).catch(
      (error) => {
        if (!(error instanceof Refusal)) throw error;
      },
    );
  }

  private connect(parent: Address, reader: FrameReader, onRecord: (lengthBytes: number) => boolean): TLSSocket {
    const options = {
      ...blockAddress(parent),
      secureContext: this.secureContext,
      pskCallback: () => ({ identity: PSK_IDENTITY, psk: this.key }),
      // The key is the identity. A server that offers a certificate instead is refused, since no issuer is trusted.
      rejectUnauthorized: true,
      checkServerIdentity: () => undefined,
      onread: { buffer: () => reader.space(), callback: onRecord },
    };
    return connect(options).setNoDelay();
  }
}

function reasonFor(refusal: Buffer): string {
  const { speaks } = decodeJson(v.object({ speaks: v.optional(v.number()) }), refusal);
  return speaks === undefined
    ? 'it no longer has the file'
    : `it speaks protocol version ${speaks}, and this agent ${PROTOCOL_VERSION}`;
}
