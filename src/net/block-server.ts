/** The parent's end of the block channel: one connection serves one subscription, at that child's own pace. */
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { createServer, type Server, type TLSSocket } from 'node:tls';
import * as v from 'valibot';
import { Block, type BlockPool } from '../content/block.ts';
import type { BlockSource } from '../content/source.ts';
import { systemClock } from '../model/clock.ts';
import { type Address, cannotListen } from './address.ts';
import { HEARTBEAT_MS, TLS_OPTIONS } from './block-channel.ts';
import { blockFrame, FrameReader, jsonFrame } from './frames.ts';
import { decodeJson, PROTOCOL_VERSION, type Subscription, subscriptionSchema } from './messages.ts';
import { RightOfWay } from './right-of-way.ts';
import { UploadLimit, type Urgency } from './upload-limit.ts';

/** A node has about two children for each running transfer. */
const MAX_CONNECTIONS = 2048;
/** For the handshake, and again for the subscription. */
const GREETING_TIMEOUT_MS = 10_000;
/** A child that takes nothing for this long is gone. If it was only slow, it subscribes again. */
const CHILD_STALL_TIMEOUT_MS = 60_000;
/** Keeps the disk working while a block is being encrypted. */
const READ_AHEAD_BLOCKS = 4;

export type OpenSource = (subscription: Subscription) => Promise<BlockSource | undefined>;
type SendBlock = (block: Block, urgency: Urgency) => Promise<void>;

export class BlockServer {
  private readonly server: Server;
  private readonly sockets = new Set<Socket>();
  private readonly uplink = new RightOfWay();
  private readonly limit: UploadLimit | undefined;

  constructor(
    key: Buffer,
    private readonly pool: BlockPool,
    private readonly openSource: OpenSource,
    uploadBytesPerSecond?: number,
  ) {
    this.limit = uploadBytesPerSecond ? new UploadLimit(uploadBytesPerSecond, systemClock) : undefined;
    this.server = createServer({
      ...TLS_OPTIONS,
      pskCallback: () => key,
      handshakeTimeout: GREETING_TIMEOUT_MS,
      noDelay: true,
    });
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on('connection', (socket: Socket) => {
      this.sockets.add(socket.once('close', () => this.sockets.delete(socket)));
    });
    this.server.on('tlsClientError', (_error, socket) => socket.destroy());
    this.server.on('secureConnection', (socket) => this.serve(socket).catch(() => socket.destroy()));
  }

  async listen(address: Address): Promise<void> {
    await once(this.server.listen(address), 'listening').catch((error) => {
      throw cannotListen(address, error);
    });
  }

  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  private async serve(socket: TLSSocket): Promise<void> {
    const closed = new AbortController();
    socket.on('error', () => socket.destroy()).once('close', () => closed.abort());
    const request = await this.firstFrame(socket);
    socket.setTimeout(CHILD_STALL_TIMEOUT_MS, () => socket.destroy());
    const write = (bytes: Buffer) => new Promise((sent) => socket.write(bytes, sent));
    let isInsideBlock = false;
    const send: SendBlock = async (block, urgency) => {
      const frame = blockFrame(block);
      isInsideBlock = true;
      await (this.limit ? this.limit.send(frame, urgency, write, closed.signal) : write(frame));
      isInsideBlock = false;
    };
    const heartbeat = setInterval(() => {
      if (!isInsideBlock && socket.writable && socket.writableLength === 0) socket.write(jsonFrame('heartbeat'));
    }, HEARTBEAT_MS);
    try {
      socket.end(await this.answer(request, send, closed.signal));
    } finally {
      clearInterval(heartbeat);
    }
  }

  private firstFrame(socket: TLSSocket): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(() => socket.destroy(), GREETING_TIMEOUT_MS);
      let frames = 0;
      const reader = new FrameReader(this.pool, (frame) => {
        if (frame.kind !== 'subscribe' || ++frames > 1) throw new Error('expected one subscription');
        clearTimeout(deadline);
        resolve(frame.body);
      });
      socket.on('data', (chunk: Buffer) => {
        try {
          reader.push(chunk);
        } catch {
          socket.destroy();
        }
      });
      socket.once('close', () => {
        clearTimeout(deadline);
        reject(new Error('closed before subscribing'));
      });
    });
  }

  /** Sends the blocks that were asked for, and returns the closing frame. */
  private async answer(request: Buffer, send: SendBlock, signal: AbortSignal): Promise<Buffer> {
    const { version } = decodeJson(v.pick(subscriptionSchema, ['version']), request);
    if (version !== PROTOCOL_VERSION) return jsonFrame('refusal', { speaks: PROTOCOL_VERSION });
    const subscription = decodeJson(subscriptionSchema, request);
    const source = await this.openSource(subscription);
    if (!source) return jsonFrame('refusal', {});

    let index = subscription.first;
    const readNext = () => {
      const reading = source.read(index, signal);
      index += subscription.step;
      reading.catch(() => {}); // Its failure is seen when its turn comes, or no longer matters.
      return reading;
    };
    const ahead = Array.from({ length: READ_AHEAD_BLOCKS }, readNext);
    const release = subscription.background ? undefined : this.uplink.claim();
    try {
      for (;;) {
        if (subscription.background) await this.uplink.giveWay();
        const next = await ahead.shift();
        if (!(next instanceof Block)) return jsonFrame('end', next);
        ahead.push(readNext());
        await send(next, subscription.background ? 'background' : 'task');
        next.release();
        signal.throwIfAborted();
      }
    } finally {
      release?.();
      await source.close();
    }
  }
}
