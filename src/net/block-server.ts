/** The parent's end of the block channel: serves each subscription at that child's own pace. */
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { createServer, type Server } from 'node:tls';
import * as v from 'valibot';
import { Block, type BlockPool } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import type { BlockSource } from '../content/source.ts';
import { systemClock } from '../model/clock.ts';
import { type Address, cannotListen } from './address.ts';
import { TLS_OPTIONS } from './block-channel.ts';
import { ChildConnection, type Request } from './child-connection.ts';
import { jsonFrame, SOLE } from './frames.ts';
import { decodeJson, PROTOCOL_VERSION, type Subscription, subscriptionSchema } from './messages.ts';
import { RightOfWay } from './right-of-way.ts';
import { UploadLimit } from './upload-limit.ts';

/** A node has about two children for each running transfer. */
const MAX_CONNECTIONS = 2048;
const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Keeps the disk working while a block is being encrypted. */
const READ_AHEAD_BLOCKS = 4;

const versionSchema = v.pick(subscriptionSchema, ['version']);

export type OpenSource = (subscription: Subscription) => Promise<BlockSource | undefined>;

export class BlockServer {
  private readonly server: Server;
  private readonly sockets = new Set<Socket>();
  private readonly uplink = new RightOfWay();
  private readonly limit: UploadLimit | undefined;

  constructor(
    key: Buffer,
    pool: BlockPool,
    private readonly openSource: OpenSource,
    uploadBytesPerSecond?: number,
  ) {
    this.limit = uploadBytesPerSecond ? new UploadLimit(uploadBytesPerSecond, systemClock) : undefined;
    this.server = createServer({
      ...TLS_OPTIONS,
      pskCallback: () => key,
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      noDelay: true,
    });
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on('connection', (socket: Socket) => {
      this.sockets.add(socket.once('close', () => this.sockets.delete(socket)));
    });
    this.server.on('tlsClientError', (_error, socket) => socket.destroy());
    this.server.on(
      'secureConnection',
      (socket) => new ChildConnection(socket, pool, this.limit, (request) => this.answer(request)),
    );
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

  private async answer(request: Request): Promise<Buffer> {
    const { body, tag } = request;
    const { version } = decodeJson(versionSchema, body);
    if (version !== PROTOCOL_VERSION) return jsonFrame('refusal', { speaks: PROTOCOL_VERSION }, tag);
    // One file's trouble is no reason to break a connection that others share.
    const content = await this.sendBlocks(decodeJson(subscriptionSchema, body), request).catch(() => undefined);
    return content ? jsonFrame('end', content, tag) : jsonFrame('refusal', {}, tag);
  }

  private async sendBlocks(subscription: Subscription, { tag, send, signal }: Request): Promise<Content | undefined> {
    const source = await this.openSource(subscription);
    if (!source) return undefined;

    let index = subscription.first;
    const readNext = () => {
      const reading = source.read(index, signal);
      index += subscription.step;
      reading.catch(() => {}); // Its failure is seen when its turn comes, or no longer matters.
      return reading;
    };
    const ahead = Array.from({ length: tag === SOLE ? READ_AHEAD_BLOCKS : 1 }, readNext);
    const release = subscription.background ? undefined : this.uplink.claim();
    try {
      for (;;) {
        if (subscription.background) await this.uplink.giveWay();
        const next = await ahead.shift();
        if (!(next instanceof Block)) return next;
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
