/**
 * One limit on what an agent sends to all its children. They take turns, a slice of a block each, so to a child the
 * limit looks like a slow link: its blocks trickle in, which shows that the parent is alive, and how slow it is.
 */

import { Alarm, type Clock } from '../../async/clock.ts';
import { sharedIntegers } from '../../async/shared-memory.ts';
import { unlessAborted } from '../../async/waiting.ts';
import { BLOCK_BYTES } from '../../content/block.ts';
import { HEARTBEAT_MS } from './block-channel.ts';

/** No heartbeat fits inside a block, so slices shrink until every child has a turn this often. */
const ROUND_MS = HEARTBEAT_MS / 3;
/** A block that left in one piece would show its child a fast parent. */
const MAX_SLICE_BYTES = BLOCK_BYTES / 4;
/** Time that went unused is made up for this far back, since timers fire late. */
const CATCH_UP_MS = 20;
/** What all background copies together get beside one task: enough to show that they are alive. */
const BACKGROUND_SHARE = 1 / 16;

const URGENCIES = ['task', 'background'] as const;
export type Urgency = (typeof URGENCIES)[number];

/** What the threads of one agent share. */
export interface LimitMemory {
  readonly bytesPerSecond: number;
  /** How many blocks of each urgency are being sent. */
  readonly senders: Int32Array;
  /** When the slices reserved so far will have been paid for, in nanoseconds. */
  readonly paidAt: BigInt64Array;
}

export function limitMemory(bytesPerSecond: number): LimitMemory {
  const paidAt = new BigInt64Array(new SharedArrayBuffer(BigInt64Array.BYTES_PER_ELEMENT));
  return { bytesPerSecond, senders: sharedIntegers(URGENCIES.length), paidAt: paidAt.fill(-(2n ** 62n)) };
}

interface Turn {
  readonly urgency: Urgency;
  readonly wantedBytes: number;
  grant(lengthBytes: number): void;
}

export class UploadLimit {
  /** Turns are granted in the order in which they came. */
  private readonly turns = new Set<Turn>();
  private readonly alarm: Alarm;
  /** A thread reserves one slice at a time, so threads take turns too. */
  private reserved: { readonly atMs: number; readonly lengthBytes: number } | undefined;

  constructor(
    private readonly memory: LimitMemory,
    private readonly clock: Clock,
  ) {
    this.alarm = new Alarm(clock);
  }

  /** Passes `frame` to `write` in slices. While a write is pending, its share goes to the others. */
  async send(
    frame: Buffer,
    urgency: Urgency,
    write: (slice: Buffer) => Promise<unknown>,
    signal: AbortSignal,
  ): Promise<void> {
    Atomics.add(this.memory.senders, URGENCIES.indexOf(urgency), 1);
    try {
      for (let rest = frame; rest.length > 0; ) {
        const lengthBytes = await this.awaitTurn(urgency, rest.length, signal);
        await write(rest.subarray(0, lengthBytes));
        rest = rest.subarray(lengthBytes);
      }
    } finally {
      Atomics.sub(this.memory.senders, URGENCIES.indexOf(urgency), 1);
    }
  }

  private awaitTurn(urgency: Urgency, wantedBytes: number, signal: AbortSignal): Promise<number> {
    const { promise, resolve } = Promise.withResolvers<number>();
    const turn = { urgency, wantedBytes, grant: resolve };
    this.turns.add(turn);
    this.grantDueTurns();
    return unlessAborted(promise, signal).finally(() => this.turns.delete(turn));
  }

  private grantDueTurns(): void {
    const nowMs = this.clock.nowMs();
    for (const turn of this.turns) {
      this.reserved ??= this.reserve(Math.min(turn.wantedBytes, this.sliceBytes(turn.urgency)), nowMs);
      const { atMs, lengthBytes } = this.reserved;
      if (atMs > nowMs) {
        this.alarm.ensure(atMs - nowMs, () => this.grantDueTurns());
        return;
      }
      this.reserved = undefined;
      this.turns.delete(turn);
      turn.grant(Math.min(turn.wantedBytes, lengthBytes));
    }
  }

  private reserve(lengthBytes: number, nowMs: number) {
    const { paidAt, bytesPerSecond } = this.memory;
    for (;;) {
      const before = Atomics.load(paidAt, 0);
      const atMs = Math.max(Number(before) / 1e6, nowMs - CATCH_UP_MS);
      const after = BigInt(Math.ceil(1e6 * atMs + (1e9 * lengthBytes) / bytesPerSecond));
      if (Atomics.compareExchange(paidAt, 0, before, after) === before) return { atMs, lengthBytes };
    }
  }

  private sliceBytes(urgency: Urgency): number {
    const { senders, bytesPerSecond } = this.memory;
    const [task = 0, background = 0] = senders;
    const fullBytes = Math.min(MAX_SLICE_BYTES, (bytesPerSecond * ROUND_MS) / 1000 / (task || background));
    return Math.ceil(urgency === 'background' && task > 0 ? (fullBytes * BACKGROUND_SHARE) / background : fullBytes);
  }
}
