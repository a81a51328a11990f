/** A parent's end of one block connection: takes subscriptions, writes their frames, and keeps up the heartbeat. */
import type { Socket } from 'node:net';
import type { Block, BlockPool } from '../../content/block.ts';
import {
  BUSY_HEARTBEAT_MS,
  emptyHeartbeat,
  gatherWrites,
  HEARTBEAT_MS,
  type Heartbeat,
  isHangUp,
  KEEP_IDLE_MS,
  MAX_SHARERS,
  writeFrame,
} from './block-channel.ts';
import type { FrameSigner } from './frame-signer.ts';
import { blockFrame, DEDICATED, type Frame, FrameReader, jsonFrame } from './frames.ts';
import type { UploadLimit, Urgency } from './upload-limit.ts';

/** A child that takes nothing for this long is gone. If it was only slow, it subscribes again. */
const CHILD_STALL_TIMEOUT_MS = 60_000;
const MAX_IDLE_BEATS = (2 * KEEP_IDLE_MS) / HEARTBEAT_MS;
/** Small files are queued up to this much without waiting, so that many leave in one write. */
const MAX_QUEUED_BYTES = 512 * 1024;
const UNWANTED = 'the child no longer wants the blocks';

export interface Request {
  readonly body: Buffer;
  readonly tag: number;
  readonly signal: AbortSignal;
  /** What the connection's next heartbeat will say. */
  readonly heartbeat: Heartbeat;
  /** The block may be released once this has resolved. */
  send(block: Block, urgency: Urgency): Promise<unknown>;
}

/** Sends the blocks that were asked for, and returns the closing frame. A failure ends the connection. */
export type Answer = (request: Request) => Promise<Buffer>;

export class ChildConnection {
  private readonly running = new Map<number, AbortController>();
  private readonly closed = new AbortController();
  /** Under an upload limit a block leaves in pieces, and no other frame may come between them. */
  private trickling: Promise<void> | undefined;
  private readonly heartbeat = emptyHeartbeat();
  private heartbeatAtMs = -Infinity;
  private idleBeats = 0;
  /** Frames are sent from the handshake until a redirection. */
  private isOpen: boolean;
  private isRedirected = false;

  /** Only a cleartext connection has a signer. */
  constructor(
    private readonly socket: Socket,
    private readonly signer: FrameSigner | undefined,
    pool: BlockPool,
    private readonly limit: UploadLimit | undefined,
    private readonly answer: Answer,
    private readonly onFault: (what: string, error: unknown) => void,
  ) {
    this.isOpen = !signer;
    const reader = new FrameReader(pool, (frame) => this.receive(frame), signer);
    const heartbeat = setInterval(() => this.beat(), HEARTBEAT_MS);
    socket
      .setTimeout(CHILD_STALL_TIMEOUT_MS, this.hangUp)
      .on('error', (error) => this.fail('broke its block connection', error));
    socket.on('data', (chunk: Buffer) => {
      try {
        reader.push(chunk);
      } catch (error) {
        this.fail('sent a bad frame', error);
      }
    });
    socket.once('close', () => {
      clearInterval(heartbeat);
      for (const wait of [this.closed, ...this.running.values()]) wait.abort(UNWANTED);
    });
  }

  /** Ends the connection, and tells the child to ask for the rest on a new one, which another thread will accept. */
  async redirect(): Promise<void> {
    this.isRedirected = true;
    while (this.trickling) await this.trickling.catch(() => {});
    if (!this.isOpen) return;
    this.put(jsonFrame('redial'));
    this.isOpen = false;
    for (const subscription of this.running.values()) subscription.abort(UNWANTED);
  }

  private receive(frame: Frame): void {
    const { running, signer } = this;
    if (frame.kind === 'hello' && signer) this.greet(signer);
    else if (this.isRedirected) return;
    else if (frame.kind === 'cancel') running.get(frame.tag)?.abort(UNWANTED);
    else if (frame.kind === 'subscribe' && !running.has(frame.tag) && running.size < MAX_SHARERS)
      this.serve(frame.body, frame.tag).catch((error) => this.fail('sent a bad subscription', error));
    else throw new Error('expected a subscription');
  }

  private greet(signer: FrameSigner): void {
    this.isOpen = true;
    this.put(signer.hello());
    if (this.isRedirected) void this.redirect();
  }

  private async serve(body: Buffer, tag: number): Promise<void> {
    const subscription = new AbortController();
    this.running.set(tag, subscription);
    this.idleBeats = 0;
    const send = (block: Block, urgency: Urgency) => this.send(blockFrame(block, tag), tag, urgency);
    const closing = await this.answer({ body, tag, signal: subscription.signal, heartbeat: this.heartbeat, send });
    while (this.trickling) await this.trickling;
    this.running.delete(tag);
    this.put(closing);
  }

  private async send(frame: Buffer, tag: number, urgency: Urgency): Promise<unknown> {
    const { socket, limit } = this;
    if (tag === DEDICATED && performance.now() - this.heartbeatAtMs >= BUSY_HEARTBEAT_MS) this.sendHeartbeat();
    if (limit) {
      while (this.trickling) await this.trickling;
      if (!this.isOpen) return;
      if (this.signer) socket.write(this.signer.sign(frame));
      this.trickling = limit.send(frame, urgency, this.write, this.closed.signal).finally(() => {
        this.trickling = undefined;
      });
      return this.trickling;
    }
    if (tag === DEDICATED || socket.writableLength > MAX_QUEUED_BYTES)
      return new Promise<unknown>((sent) => this.put(frame, sent));
    gatherWrites(socket);
    this.put(frame);
  }

  private put(frame: Buffer, sent?: (error?: unknown) => void): void {
    if (this.isOpen) writeFrame(this.socket, frame, this.signer, sent);
    else sent?.();
  }

  private beat(): void {
    const { socket } = this;
    if (this.trickling || !socket.writable || socket.writableLength > 0) return;
    if (this.running.size > 0) this.sendHeartbeat();
    else if (++this.idleBeats > MAX_IDLE_BEATS) this.hangUp();
  }

  private sendHeartbeat(): void {
    this.put(jsonFrame('heartbeat', this.heartbeat));
    Object.assign(this.heartbeat, emptyHeartbeat());
    this.heartbeatAtMs = performance.now();
  }

  private fail(what: string, error: unknown): void {
    if (!isHangUp(error)) this.onFault(what, error);
    this.hangUp();
  }

  private readonly write = (bytes: Buffer) => new Promise((sent) => this.socket.write(bytes, sent));

  private readonly hangUp = (): void => void this.socket.destroy();
}
