/**
 * One limit on what an agent sends to all its children. They take turns, a slice of a block each, so to a child the
 * limit looks like a slow link: its blocks trickle in, which shows that the parent is alive, and how slow it is.
 */

import { Alarm, type Clock } from '../../async/clock.ts';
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

export type Urgency = 'task' | 'background';

interface Turn {
  readonly urgency: Urgency;
  readonly wantedBytes: number;
  grant(lengthBytes: number): void;
}

export class UploadLimit {
  /** Turns are granted in the order in which they came. */
  private readonly turns = new Set<Turn>();
  private readonly senders = { task: 0, background: 0 };
  private readonly alarm: Alarm;
  /** When the slices granted so far will have been paid for. */
  private paidAtMs = -Infinity;

  constructor(
    private readonly bytesPerSecond: number,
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
    this.senders[urgency]++;
    try {
      for (let rest = frame; rest.length > 0; ) {
        const lengthBytes = await this.awaitTurn(urgency, rest.length, signal);
        await write(rest.subarray(0, lengthBytes));
        rest = rest.subarray(lengthBytes);
      }
    } finally {
      this.senders[urgency]--;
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
      if (this.paidAtMs > nowMs) {
        this.alarm.ensure(this.paidAtMs - nowMs, () => this.grantDueTurns());
        return;
      }
      const lengthBytes = Math.min(turn.wantedBytes, this.sliceBytes(turn.urgency));
      this.paidAtMs = Math.max(this.paidAtMs, nowMs - CATCH_UP_MS) + (1000 * lengthBytes) / this.bytesPerSecond;
      this.turns.delete(turn);
      turn.grant(lengthBytes);
    }
  }

  private sliceBytes(urgency: Urgency): number {
    const { task, background } = this.senders;
    const fullBytes = Math.min(MAX_SLICE_BYTES, (this.bytesPerSecond * ROUND_MS) / 1000 / (task || background));
    return Math.ceil(urgency === 'background' && task > 0 ? (fullBytes * BACKGROUND_SHARE) / background : fullBytes);
  }
}
