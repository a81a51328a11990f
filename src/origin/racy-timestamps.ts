/** Waits out what Git calls racy timestamps: so recent that a second write could get the same one. */

import { LRUCache } from 'lru-cache';
import { sleep } from '../async/waiting.ts';

export interface Stamped {
  readonly version: string | undefined;
  /** Absent if the version does not rest on a clock. The age is by the origin's clock, and may be negative. */
  readonly stamp?: { readonly ageMs: number; readonly tickMs: number };
}

/** A file whose version is new this many times is still being written, or is stamped on every request. */
const MAX_STATS = 3;
/** Forgetting a version costs only one more wait. */
const MAX_REMEMBERED = 4096;

export function isOldEnough({ stamp }: Stamped): boolean {
  return stamp === undefined || stamp.ageMs >= stamp.tickMs;
}

export class RacyTimestamps {
  /** A version that was seen a tick ago is stable, so a timestamp in the future is waited for only once. */
  private readonly firstSeenAtMs = new LRUCache<string, number>({ max: MAX_REMEMBERED });

  /** Calls `stat` until the version can be trusted, or gives up with `isStable` false. */
  async waitOut<T extends Stamped>(
    identity: string,
    signal: AbortSignal,
    stat: () => Promise<T>,
  ): Promise<{ info: T; isStable: boolean }> {
    for (let stats = 1; ; stats++) {
      const info = await stat();
      const waitMs = this.waitMs(identity, info);
      if (waitMs <= 0 || stats === MAX_STATS) return { info, isStable: waitMs <= 0 };
      // Timers may fire a millisecond early.
      await sleep(waitMs + 2, signal);
    }
  }

  private waitMs(identity: string, info: Stamped): number {
    const { version, stamp } = info;
    if (version === undefined || stamp === undefined || isOldEnough(info)) return 0;
    const key = `${identity}\n${version}`;
    const writtenByMs = Math.min(this.firstSeenAtMs.get(key) ?? Infinity, performance.now() - Math.max(stamp.ageMs, 0));
    this.firstSeenAtMs.set(key, writtenByMs);
    return writtenByMs + stamp.tickMs - performance.now();
  }
}
