/** The parent's end of the block channel: serves each subscription at that child's own pace. */

import type { Socket } from 'node:net';
import { createServer, type Server } from 'node:tls';
import * as v from 'valibot';
import { systemClock } from '../../async/clock.ts';
import type { Address } from '../../cluster/address.ts';
import { incompatibilityOf, PROTOCOL } from '../../cluster/protocol.ts';
import { BLOCK_BYTES, Block, type BlockPool } from '../../content/block.ts';
import type { Content } from '../../content/manifest.ts';
import type { BlockSource } from '../../content/source.ts';
import type { OnFault } from '../fault-log.ts';
import { decodeJson } from '../json.ts';
import { listen } from '../listen.ts';
import { type Heartbeat, isHangUp, type Subscription, subscriptionSchema, TLS_OPTIONS } from './block-channel.ts';
import { ChildConnection, type Request } from './child-connection.ts';
import { DEDICATED, jsonFrame } from './frames.ts';
import { LinkPriority } from './link-priority.ts';
import { StallMeter } from './stall-meter.ts';
import { UploadLimit } from './upload-limit.ts';

/** A node has about two children for each running transfer. */
const MAX_CONNECTIONS = 2048;
const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Keeps the disk working while a block is being encrypted. */
const READ_AHEAD_BLOCKS = 4;

interface Source extends BlockSource {
  /** If the file is still arriving, this says whether this node is ready for the block, and has not been given it. */
  isStarvedOf?(index: number): boolean;
}

export type OpenSource = (subscription: Subscription) => Promise<Source | undefined>;

export class BlockServer {
  private readonly server: Server;
  private readonly sockets = new Set<Socket>();
  private readonly uplink = new LinkPriority();
  private readonly stalls = new StallMeter();
  /** The next heartbeat of each connection that is timed, with the key that it is sending. */
  private readonly timedKeys = new Map<Heartbeat, string>();
  private readonly limit: UploadLimit | undefined;

  constructor(
    key: Buffer,
    pool: BlockPool,
    private readonly openSource: OpenSource,
    uploadBytesPerSecond?: number,
    private readonly onFault?: OnFault,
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
    this.server.on('tlsClientError', (error, socket) => {
      if (!isHangUp(error)) onFault?.(remoteAddressOf(socket), 'failed the handshake on the block port', error);
      socket.destroy();
    });
    this.server.on('secureConnection', (socket) => {
      const child = remoteAddressOf(socket);
      const answer = (request: Request) => this.answer(child, request);
      new ChildConnection(socket, pool, this.limit, answer, (what, error) => onFault?.(child, what, error));
    });
  }

  async listen(address: Address): Promise<void> {
    await listen(this.server, address);
    this.server.on('error', (error) => this.onFault?.(address, 'cannot accept a connection', error));
  }

  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  private async answer(child: Address, request: Request): Promise<Buffer> {
    const { body, tag } = request;
    const opening = decodeJson(v.unknown(), body);
    const refusal = () => jsonFrame('refusal', PROTOCOL, tag);
    if (incompatibilityOf(opening)) return refusal();
    // One file's trouble is no reason to break a connection that others share.
    const content = await this.sendBlocks(v.parse(subscriptionSchema, opening), request).catch((error) => {
      if (!request.signal.aborted) this.onFault?.(child, 'could not be sent its blocks', error);
    });
    return content ? jsonFrame('end', content, tag) : refusal();
  }

  private async sendBlocks(
    subscription: Subscription,
    { tag, send, signal, heartbeat }: Request,
  ): Promise<Content | undefined> {
    const source = await this.openSource(subscription);
    if (!source) return undefined;

    let index = subscription.first;
    const readNext = () => {
      const reading = source.read(index, signal);
      index += subscription.step;
      reading.catch(() => {}); // Its failure is seen when its turn comes, or no longer matters.
      return reading;
    };
    const ahead = Array.from({ length: tag === DEDICATED ? READ_AHEAD_BLOCKS : 1 }, readNext);
    const release = subscription.background ? undefined : this.uplink.beginTask();
    /** The block that is being read, while none is being sent. */
    let awaited: number | undefined;
    const state = () => (awaited === undefined ? 'sending' : source.isStarvedOf?.(awaited) ? 'starved' : 'stalled');
    const unwatch = tag === DEDICATED ? this.time(subscription.key, heartbeat, state) : undefined;
    try {
      for (;;) {
        if (subscription.background) await this.uplink.yieldToTasks();
        awaited = index - ahead.length * subscription.step;
        const next = await ahead.shift();
        awaited = undefined;
        if (!(next instanceof Block)) return next;
        ahead.push(readNext());
        await send(next, subscription.background ? 'background' : 'task');
        for (const [other, key] of this.timedKeys)
          if (key !== subscription.key) other.otherBlocks += next.lengthBytes / BLOCK_BYTES;
        next.release();
        signal.throwIfAborted();
      }
    } finally {
      unwatch?.();
      release?.();
      await source.close();
    }
  }

  /** Until the returned function is called, the heartbeat says how the time is spent, so the child knows who holds it up. */
  private time(key: string, heartbeat: Heartbeat, state: () => 'sending' | 'starved' | 'stalled'): () => void {
    const unwatch = this.stalls.watch((elapsedMs, stalledMs) => {
      heartbeat.starvedMs += state() === 'starved' ? elapsedMs - stalledMs : 0;
      heartbeat.stalledMs += state() === 'stalled' ? elapsedMs : stalledMs;
    });
    this.timedKeys.set(heartbeat, key);
    return () => {
      unwatch();
      this.timedKeys.delete(heartbeat);
    };
  }
}

function remoteAddressOf({ remoteAddress = 'unknown', remotePort = 0 }: Socket): Address {
  return { host: remoteAddress, port: remotePort };
}
