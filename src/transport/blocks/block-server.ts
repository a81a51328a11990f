/** The parent's end of the block channel: serves each subscription at that child's own pace. */

import type { Socket } from 'node:net';
import { createServer, type Server } from 'node:tls';
import * as v from 'valibot';
import { DcacheError } from '../../api/errors.ts';
import { systemClock } from '../../async/clock.ts';
import { Condition } from '../../async/waiting.ts';
import type { Address } from '../../cluster/address.ts';
import { incompatibilityOf, PROTOCOL } from '../../cluster/protocol.ts';
import { Block, type BlockPool } from '../../content/block.ts';
import type { Content } from '../../content/manifest.ts';
import type { BlockSource } from '../../content/source.ts';
import { blockAfter } from '../../content/stride.ts';
import type { OnFault } from '../fault-log.ts';
import { decodeJson } from '../json.ts';
import { type Heartbeat, isHangUp, type Subscription, subscriptionSchema, TLS_OPTIONS } from './block-channel.ts';
import { ChildConnection, type Request } from './child-connection.ts';
import { CLEARTEXT_MARK, FrameSigner } from './frame-signer.ts';
import { DEDICATED, jsonFrame } from './frames.ts';
import { LinkPriority } from './link-priority.ts';
import { StallMeter } from './stall-meter.ts';
import { UploadCounts } from './upload-counts.ts';
import { limitMemory, UploadLimit } from './upload-limit.ts';

/** A node has about two children for each running transfer. */
const MAX_CONNECTIONS = 2048;
const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Keeps the disk working while a block is being encrypted. */
const READ_AHEAD_BLOCKS = 4;

export type OpenSource = (subscription: Subscription) => Promise<BlockSource | undefined>;

/** The servers of one agent's threads are all given the same settings, and so share one link. */
export function serverSettings(key: Uint8Array, { uploadBytesPerSecond = 0, cleartextBlocks = false } = {}) {
  const limit = uploadBytesPerSecond ? limitMemory(uploadBytesPerSecond) : undefined;
  return { key, cleartextBlocks, limit, priority: new LinkPriority().memory, counts: new UploadCounts().memory };
}
export type ServerSettings = ReturnType<typeof serverSettings>;

export class BlockServer {
  private readonly key: Buffer;
  private readonly tls: Server;
  private readonly sockets = new Set<Socket>();
  private readonly children = new Set<ChildConnection>();
  private readonly socketClosed = new Condition();
  private readonly stalls = new StallMeter();
  private readonly uplink: LinkPriority;
  private readonly counts: UploadCounts;
  private readonly limit: UploadLimit | undefined;
  /** Another thread is accepting the connections now. */
  private isRedirecting = false;

  constructor(
    private readonly settings: ServerSettings,
    private readonly pool: BlockPool,
    private readonly openSource: OpenSource,
    private readonly onFault?: OnFault,
  ) {
    this.key = Buffer.from(settings.key);
    this.uplink = new LinkPriority(settings.priority);
    this.counts = new UploadCounts(settings.counts);
    this.limit = settings.limit && new UploadLimit(settings.limit, systemClock);
    this.tls = createServer({ ...TLS_OPTIONS, pskCallback: () => this.key, handshakeTimeout: HANDSHAKE_TIMEOUT_MS })
      .on('secureConnection', (socket) => this.serve(socket))
      .on('tlsClientError', (error, socket) => {
        if (!isHangUp(error)) onFault?.(remoteAddressOf(socket), 'failed the handshake on the block port', error);
        socket.destroy();
      });
  }

  /** Takes a new connection from which nothing has been read. */
  readonly accept = (socket: Socket): void => {
    if (this.sockets.size >= MAX_CONNECTIONS) return void socket.destroy();
    this.isRedirecting = false;
    this.sockets.add(socket);
    socket.once('close', () => {
      this.sockets.delete(socket);
      this.socketClosed.notify();
    });
    if (this.settings.cleartextBlocks) this.acceptEitherKind(socket);
    else this.tls.emit('connection', socket);
  };

  /** The listener has failed to accept a connection, as when descriptors run out. */
  readonly failed = (error: Error): void =>
    this.onFault?.({ host: 'unknown', port: 0 }, 'could not be accepted on the block port', error);

  /** Has every child dial again, and resolves once all have left. Call it after this thread has stopped accepting. */
  redirect(): Promise<void> {
    this.isRedirecting = true;
    for (const child of this.children) void child.redirect();
    return this.socketClosed.until(() => this.sockets.size === 0);
  }

  close(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  private acceptEitherKind(socket: Socket): void {
    const timer = setTimeout(() => socket.destroy(), HANDSHAKE_TIMEOUT_MS);
    socket.on('error', () => {}).once('close', () => clearTimeout(timer));
    socket.resume().once('data', (opening: Buffer) => {
      clearTimeout(timer);
      socket.pause().unshift(opening);
      if (opening[0] === CLEARTEXT_MARK) this.serve(socket.resume(), new FrameSigner(this.key, 'parent'));
      else this.tls.emit('connection', socket);
    });
  }

  private serve(socket: Socket, signer?: FrameSigner): void {
    const address = remoteAddressOf(socket);
    const answer = (request: Request) => this.answer(address, request);
    const onFault = (what: string, error: unknown) => this.onFault?.(address, what, error);
    const child = new ChildConnection(socket, signer, this.pool, this.limit, answer, onFault);
    this.children.add(child);
    socket.once('close', () => this.children.delete(child));
    if (this.isRedirecting) void child.redirect();
  }

  private async answer(child: Address, request: Request): Promise<Buffer> {
    const { body, tag } = request;
    const opening = decodeJson(v.unknown(), body);
    const refusal = () => jsonFrame('refusal', PROTOCOL, tag);
    if (incompatibilityOf(opening)) return refusal();
    // One file's trouble is no reason to break a connection that others share.
    const content = await this.sendBlocks(v.parse(subscriptionSchema, opening), request).catch((error) => {
      // A download that has failed has told its own callers why.
      if (!request.signal.aborted && !(error instanceof DcacheError))
        this.onFault?.(child, 'could not be sent its blocks', error);
    });
    return content ? jsonFrame('end', content, tag) : refusal();
  }

  private async sendBlocks(
    subscription: Subscription,
    { tag, send, signal, heartbeat }: Request,
  ): Promise<Content | undefined> {
    const source = await this.openSource(subscription);
    if (!source) return undefined;

    const ahead: Promise<Block | Content>[] = [];
    let unread = 0;
    const read = (index: number) => {
      if (ahead.length === 0) unread = index;
      while (ahead.length < (tag === DEDICATED && !source.readNow ? READ_AHEAD_BLOCKS : 1)) {
        const reading = source.read(unread, signal);
        unread = blockAfter(unread, subscription);
        reading.catch(() => {}); // Its failure is seen when its turn comes, or no longer matters.
        ahead.push(reading);
      }
      return ahead.shift();
    };
    const release = subscription.background ? undefined : this.uplink.beginTask();
    /** The block that is being read, while none is being sent. */
    let awaited: number | undefined;
    const state = () => (awaited === undefined ? 'sending' : source.isStarvedOf?.(awaited) ? 'starved' : 'stalled');
    const sent = this.counts.of(subscription.key);
    const unwatch = tag === DEDICATED ? this.time(heartbeat, state, sent.takeOtherBlocks) : undefined;
    try {
      for (let index = subscription.first; ; index = blockAfter(index, subscription)) {
        if (subscription.background) await this.uplink.yieldToTasks();
        awaited = index;
        const next = source.readNow?.(index) ?? (await read(index));
        awaited = undefined;
        if (!(next instanceof Block)) return next;
        await send(next, subscription.background ? 'background' : 'task');
        sent.add(next.lengthBytes);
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
  private time(heartbeat: Heartbeat, state: () => 'sending' | 'starved' | 'stalled', otherBlocks: () => number) {
    return this.stalls.watch((elapsedMs, stalledMs) => {
      heartbeat.starvedMs += state() === 'starved' ? elapsedMs - stalledMs : 0;
      heartbeat.stalledMs += state() === 'stalled' ? elapsedMs : stalledMs;
      heartbeat.otherBlocks += otherBlocks();
    });
  }
}

function remoteAddressOf({ remoteAddress = 'unknown', remotePort = 0 }: Socket): Address {
  return { host: remoteAddress, port: remotePort };
}
