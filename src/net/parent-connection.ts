/** A child's end of one block connection: hands each frame to its subscriber, and notices silence. */
import { type ConnectionOptions, connect, type TLSSocket } from 'node:tls';
import type { BlockPool } from '../content/block.ts';
import { type Cancel, every, systemClock } from '../model/clock.ts';
import { gatherWrites, HEARTBEAT_MS, KEEP_IDLE_MS, MAX_MISSED_BEATS, MAX_SHARERS } from './block-channel.ts';
import { type Frame, FrameReader, jsonFrame, SOLE } from './frames.ts';

/**
 * A busy parent accepts one connection in each turn of its event loop, and sends no heartbeat to those in line. Blaming
 * it would end in a second read of the origin. One that has frozen is found by its neighbours meanwhile.
 */
const MAX_BEATS_IN_LINE = 25;
const MAX_IDLE_BEATS = KEEP_IDLE_MS / HEARTBEAT_MS;

export interface Subscriber {
  /** `frameMs` is the time since the frame's first byte. */
  take(frame: Frame, frameMs: number): void;
  /** A frame is still arriving after this long. */
  trickled(frameMs: number): void;
  fail(error: unknown): void;
}

/** A connection that had been idle broke before another byte came. */
export class StaleConnection extends Error {}

export class ParentConnection {
  /** By tag. A cancelled subscription keeps its place until the parent has closed it, as the parent counts it too. */
  private readonly subscribers = new Map<number, Subscriber | 'cancelled'>();
  private readonly reader: FrameReader;
  private readonly socket: TLSSocket;
  private readonly stopBeating: Cancel;
  private stage: 'dialling' | 'inLine' | 'open' | 'closed' = 'dialling';
  private lastTag = SOLE;
  private isPaused = false;
  private mayBeStale = false;
  /** Counting beats instead of time keeps a node that was itself paused from blaming its parent. */
  private quietBeats = 0;
  private frameBeganMs = 0;

  constructor(
    options: ConnectionOptions,
    pool: BlockPool,
    private readonly onClose: () => void,
  ) {
    this.reader = new FrameReader(pool, (frame) => this.deliver(frame));
    const onread = { buffer: () => this.reader.space(), callback: (lengthBytes: number) => this.read(lengthBytes) };
    const broke = (cause: Error) => this.close(this.mayBeStale ? new StaleConnection(cause.message, { cause }) : cause);
    this.socket = connect(Object.assign({ onread }, options))
      .setNoDelay()
      .once('connect', () => this.reach('inLine'))
      .once('secureConnect', () => this.reach('open'))
      .on('error', broke)
      .once('close', () => broke(new Error('it closed the connection')));
    this.stopBeating = every(systemClock, HEARTBEAT_MS, () => this.beat());
  }

  get isIdle(): boolean {
    return this.subscribers.size === 0;
  }

  get hasRoomToShare(): boolean {
    return !this.subscribers.has(SOLE) && this.subscribers.size < MAX_SHARERS;
  }

  /** Returns the way to end the subscription early. */
  subscribe(request: object, shares: boolean, subscriber: Subscriber): Cancel {
    if (this.isIdle) this.quietBeats = 0;
    if (shares) this.lastTag = (this.lastTag % 2 ** 31) + 1;
    const tag = shares ? this.lastTag : SOLE;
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
  }

  /** Nothing is sent until the parent has shown that it has the key. */
  private send(frame: Buffer): void {
    if (this.stage !== 'open') {
      this.socket.setMaxListeners(0).once('secureConnect', () => this.send(frame));
      return;
    }
    gatherWrites(this.socket);
    this.socket.write(frame);
  }

  private read(lengthBytes: number): boolean {
    this.quietBeats = 0;
    this.mayBeStale = false;
    if (this.reader.isBetweenFrames) this.frameBeganMs = performance.now();
    try {
      if (this.stage !== 'closed') this.reader.filled(lengthBytes);
    } catch (error) {
      this.close(error);
    }
    return !this.isPaused;
  }

  private deliver(frame: Frame): void {
    if (frame.kind === 'heartbeat') return;
    const subscriber = this.subscribers.get(frame.tag);
    if (!subscriber) throw new Error('it sent what was not asked for');
    if (frame.kind !== 'block') this.subscribers.delete(frame.tag);
    this.mayBeStale = this.isIdle;
    if (subscriber !== 'cancelled') subscriber.take(frame, performance.now() - this.frameBeganMs);
  }

  private beat(): void {
    const frameMs = this.reader.isBetweenFrames ? 0 : performance.now() - this.frameBeganMs;
    if (this.quietBeats === 0 && frameMs > HEARTBEAT_MS) {
      for (const subscriber of this.subscribers.values()) if (subscriber !== 'cancelled') subscriber.trickled(frameMs);
    }
    const maxBeats = this.isIdle ? MAX_IDLE_BEATS : this.stage === 'inLine' ? MAX_BEATS_IN_LINE : MAX_MISSED_BEATS;
    if (!this.isPaused && ++this.quietBeats > maxBeats) this.close(new Error('it went silent'));
  }
}
