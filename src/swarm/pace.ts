/**
 * How fast an edge is. A parent writes each block at once, so the time from a block's first byte
 * to its last measures that edge alone, however slowly blocks are coming. That tells a slow reader from a slow origin,
 * and a slow node from those that merely wait behind it.
 */
import type { Pace } from '../net/messages.ts';

/** A transfer that is over sooner is not worth replanning. */
const WINDOW_MS = 400;
/** The fewest whose lower median ignores one stall. */
const MIN_SAMPLES = 2;
/** An edge that is idle for more than the rest of the time holds nobody back. */
const MIN_BUSY_FRACTION = 0.15;
/** Shorter times say more about the event loop than about the link. */
const NOISE_MS = 1;
/** A steady edge is reported once, so that a coordinator's load does not grow with the length of a transfer. */
const NEWS_FACTOR = 1.5;
/** An edge that merely wavers is reported ever less often: a busy machine makes all of them waver. */
const FIRST_HUSH_MS = 5000;
/** A healthy edge that shares its links with others takes up to three times the usual. */
export const SLOW_FACTOR = 4;

/** Times the blocks from one parent. */
export class PaceMeter {
  private samples: number[] = [];
  private sinceMs = 0;
  private reported: Pace | undefined;
  private hushMs = FIRST_HUSH_MS;
  private hushedUntilMs = -Infinity;

  /** Returns the edge's pace whenever that is news. */
  add(blockMs: number, nowMs: number, transfers = 1): Pace | undefined {
    // The fast blocks before a sudden slowdown would hide it for a whole window.
    if (blockMs > Math.max(WINDOW_MS / 4, SLOW_FACTOR * (this.samples.at(-1) ?? Infinity))) this.samples = [];
    if (this.samples.length === 0) this.sinceMs = nowMs - blockMs;
    const windowMs = nowMs - this.sinceMs;
    if (this.samples.push(blockMs) < MIN_SAMPLES || windowMs < WINDOW_MS) return undefined;
    const busyMs = this.samples.reduce((sum, sample) => sum + sample);
    const meanMs = Math.max(NOISE_MS, busyMs / this.samples.length);
    const dragMs = busyMs < MIN_BUSY_FRACTION * windowMs ? 0 : Math.min(meanMs, median(this.samples));
    this.samples = [];
    if (!this.isNews({ meanMs, dragMs, transfers }, nowMs)) return undefined;
    this.reported = { meanMs, dragMs, transfers };
    this.hushedUntilMs = nowMs + this.hushMs;
    this.hushMs *= 2;
    return this.reported;
  }

  private isNews({ meanMs, dragMs, transfers }: Pace, nowMs: number): boolean {
    const last = this.reported;
    if (!last) return true;
    // These can turn a verdict.
    if (dragMs > SLOW_FACTOR * last.meanMs || SLOW_FACTOR * meanMs < last.dragMs) return true;
    if (2 * transfers <= last.transfers) return true;
    return nowMs >= this.hushedUntilMs && !(isNear(meanMs, last.meanMs) && isNear(dragMs, last.dragMs));
  }
}

function isNear(a: number, b: number): boolean {
  return Math.max(a, b, NOISE_MS) <= NEWS_FACTOR * Math.max(Math.min(a, b), NOISE_MS);
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[(values.length - 1) >> 1] ?? Infinity;
}
