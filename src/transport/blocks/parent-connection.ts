/** A child's end of one block connection: hands each frame to its subscriber, times the blocks, and notices silence. */
import type { OnReadOpts, Socket } from 'node:net';
import { type Cancel, every, systemClock } from '../../async/clock.ts';
import type { BlockPool } from '../../content/block.ts';
import type { EdgeSample } from '../../scheduler/node/block-latency.ts';
import { decodeJson } from '../json.ts';
import {
  BUSY_HEARTBEAT_MS,
  emptyHeartbeat,
  gatherWrites,
  HEARTBEAT_MS,
  type Heartbeat,
  heartbeatSchema,
  KEEP_IDLE_MS,
  MAX_MISSED_BEATS,
  MAX_SHARERS,
  OVERDUE_HEARTBEAT_MS,
  writeFrame,
} from './block-channel.ts';
import type { FrameSigner } from './frame-signer.ts';
import { DEDICATED, type Frame, FrameReader, jsonFrame } from './frames.ts';

/**
 * A busy parent accepts one connection in each turn of its event loop, and sends no heartbeat to those in line. Blaming
 * it would end in a second read of the origin. One that has frozen is found by its neighbours meanwhile.
 */
const MAX_BEATS_IN_LINE = 25;
const MAX_IDLE_BEATS = KEEP_IDLE_MS / HEARTBEAT_MS;

export interface Subscriber {
  take(frame: Frame): void;
  /** A frame is still arriving. */
  trickled(): void;
  /** This is called only for a subscription that has the connection to itself. */
  timed(sample: Omit<EdgeSample, 'absentMs'>): void;
  fail(error: unknown): void;
}

/** A connection that had been idle broke before another byte came, or the parent has asked for a new one. */
export class StaleConnection extends Error {}

export class ParentConnection {
  /** A cancelled subscription keeps its tag until the parent has closed it, as the parent counts it too. */
  private readonly subscribers = new Map<number, Subscriber | 'cancelled'>();
  private readonly reader: FrameReader;
  private readonly socket: Socket;
  /** Nothing is sent until the parent has shown that it has the key. */
  private readonly unsent: Buffer[] = [];
  private readonly stopBeating: Cancel;
  private stage: 'dialling' | 'inLine' | 'open' | 'closed' = 'dialling';
  private lastTag = DEDICATED;
  private isPaused = false;
  private mayBeStale = false;
  /** Counting beats instead of time keeps a node that was itself paused from blaming its parent. */
  private quietBeats = 0;
  private frameBeganMs = 0;
  /** Sampling starts with the subscription's first frame, since waiting to be accepted says nothing of the edge. */
  private sample: { sinceMs: number; blocks: number; receivingMs: number } | undefined;

  /** Only a cleartext connection has a signer. */
  constructor(
    connect: (onread: OnReadOpts) => Socket,
    private readonly signer: FrameSigner | undefined,
    pool: BlockPool,
    private readonly onClose: () => void,
    private readonly onFault: (error: unknown) => void,
  ) {
    this.reader = new FrameReader(pool, (frame) => this.deliver(frame), signer);
    const onread = { buffer: () => this.reader.space(), callback: (lengthBytes: number) => this.read(lengthBytes) };
    const broke = (cause: Error) => this.close(this.mayBeStale ? new StaleConnection(cause.message, { cause }) : cause);
    this.socket = connect(onread)
      .setNoDelay()
      .once('connect', () => this.reach('inLine'))
      .once('secureConnect', () => this.reach('open'))
      .on('error', broke)
      .once('close', () => broke(new Error('it closed the connection')));
    if (signer) writeFrame(this.socket, signer.hello(), signer);
    this.stopBeating = every(systemClock, HEARTBEAT_MS, () => this.guard(() => this.beat()));
  }

  get isIdle(): boolean {
    return this.subscribers.size === 0;
  }

  get hasRoomToShare(): boolean {
    return !this.subscribers.has(DEDICATED) && this.subscribers.size < MAX_SHARERS;
  }

  subscribe(request: object, shares: boolean, subscriber: Subscriber): Cancel {
    if (this.isIdle) this.quietBeats = 0;
    this.sample = undefined;
    if (shares) this.lastTag = (this.lastTag % 2 ** 31) + 1;
    const tag = shares ? this.lastTag : DEDICATED;
    this.subscribers.set(tag, subscriber);
    this.send(jsonFrame('subscribe', request, tag));
    return () => {
      if (this.subscribers.get(tag) !== subscriber) return;
      this.subscribers.set(tag, 'cancelled');
      if (shares) this.send(jsonFrame('cancel', undefined, tag));
      else this.close();
    };
  }

  /** Holds the parent back meanwhile. */
  pauseUntil(backlog: Promise<void>): void {
    if (this.isPaused) return;
    this.isPaused = true;
    const resume = () => {
      this.isPaused = false;
      this.socket.resume();
    };
    backlog.then(resume, resume);
  }

  close(error: unknown = new Error('the connection was given up')): void {
    if (this.stage === 'closed') return;
    this.stage = 'closed';
    this.stopBeating();
    this.socket.destroy();
    this.onClose();
    const subscribers = [...this.subscribers.values()];
    this.subscribers.clear();
    for (const subscriber of subscribers) if (subscriber !== 'cancelled') subscriber.fail(error);
  }

  private reach(stage: 'inLine' | 'open'): void {
    this.stage = stage;
    this.quietBeats = 0;
    for (const frame of this.unsent.splice(0)) this.send(frame);
  }

  private send(frame: Buffer): void {
    if (this.stage !== 'open') {
      this.unsent.push(frame);
      return;
    }
    gatherWrites(this.socket);
    writeFrame(this.socket, frame, this.signer);
  }

  private read(lengthBytes: number): boolean {
    this.quietBeats = 0;
    this.mayBeStale = false;
    if (this.reader.isBetweenFrames) this.frameBeganMs = performance.now();
    if (this.stage !== 'closed') this.guard(() => this.reader.filled(lengthBytes));
    return !this.isPaused;
  }

  private guard(handle: () => void): void {
    try {
      handle();
    } catch (error) {
      // The connection may have no subscriber left to tell.
      this.onFault(error);
      this.close(error);
    }
  }

  private deliver(frame: Frame): void {
    if (frame.kind === 'heartbeat') this.endSample(decodeJson(heartbeatSchema, frame.body));
    else if (frame.kind === 'redial') this.close(new StaleConnection('it asked for a new connection'));
    else if (frame.kind === 'hello') this.reach('open');
    else this.handOver(frame);
  }

  private handOver(frame: Frame): void {
    if (frame.kind === 'block' && this.sample) {
      this.sample.blocks++;
      this.sample.receivingMs += performance.now() - Math.max(this.frameBeganMs, this.sample.sinceMs);
      // A slow link holds heartbeats up too, and a parent's waiting changes nothing while the link is full.
      if (this.sample.receivingMs > Math.max(BUSY_HEARTBEAT_MS, 0.9 * (performance.now() - this.sample.sinceMs)))
        this.endSample(emptyHeartbeat());
    }
    const subscriber = this.subscribers.get(frame.tag);
    if (!subscriber) throw new Error('it sent what was not asked for');
    if (frame.kind !== 'block') this.subscribers.delete(frame.tag);
    this.mayBeStale = this.isIdle;
    if (subscriber !== 'cancelled') subscriber.take(frame);
  }

  private endSample(heartbeat: Heartbeat): void {
    const [subscriber, sample, nowMs] = [this.subscribers.get(DEDICATED), this.sample, performance.now()];
    this.sample = { sinceMs: nowMs, blocks: 0, receivingMs: 0 };
    if (!sample || !subscriber || subscriber === 'cancelled') return;
    const { sinceMs, blocks, receivingMs } = sample;
    const unfinishedMs = this.reader.isBetweenFrames ? 0 : nowMs - Math.max(this.frameBeganMs, sinceMs);
    subscriber.timed({ ...heartbeat, elapsedMs: nowMs - sinceMs, blocks, receivingMs: receivingMs + unfinishedMs });
  }

  private beat(): void {
    if (this.sample && performance.now() - this.sample.sinceMs > OVERDUE_HEARTBEAT_MS) this.endSample(emptyHeartbeat());
    if (this.quietBeats === 0 && !this.reader.isBetweenFrames) {
      for (const subscriber of this.subscribers.values()) if (subscriber !== 'cancelled') subscriber.trickled();
    }
    const maxBeats = this.isIdle ? MAX_IDLE_BEATS : this.stage === 'inLine' ? MAX_BEATS_IN_LINE : MAX_MISSED_BEATS;
    if (!this.isPaused && ++this.quietBeats > maxBeats) this.close(new Error('it went silent'));
  }
}
