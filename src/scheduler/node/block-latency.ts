/**
 * Measures how long an edge keeps its child waiting for each block. Time in which the parent was itself waiting for the block is
 * left out, so a slow origin or a slow node further up does not show. All else counts, whatever its cause: a link, a disk
 * or a process that does not run, at either end.
 */

import type { BlockLatency } from '../scheduler-messages.ts';

/** A latency is the better of two windows in a row, so that one short stall does not count. */
const WINDOW_MS = 400;
/**
 * An edge that takes less of its child's time holds nobody up. Less is enough if that time is spent on the wire, since a
 * reader with a slow link is also starved by that link.
 */
const LIMITING_SHARE = { held: 1 / 3, receiving: 1 / 8 };
/** A host that is merely busy stalls for less of the time. */
const STALLED_SHARE = 0.7;
/** If more transfers counted, a child's slight pauses would excuse a parent that has stopped. */
const MAX_EXCUSING_TRANSFERS = 16;
/** Shorter times say more about the event loop than about the edge. */
const NOISE_MS = 1;
/** A steady edge is reported once, so that a coordinator's load does not grow with the length of a transfer. */
const CHANGE_FACTOR = 1.5;
/** On a slow link or a busy host, a sound edge wavers by up to this factor. That is reported ever less often. */
const WAVER_FACTOR = 3;
/** A coordinator judges a stalled parent about this many times as strictly as one that runs. */
const STALL_WEIGHT = 4;
/** All of a job's nodes report to one coordinator, so each waits longer in a larger cluster. */
const FIRST_BACKOFF_MS_PER_MEMBER = 50;

/** A stretch of a subscription's time, as its child saw it. It ends with a heartbeat, or when one is overdue. */
export interface EdgeSample {
  /** These three come from the parent's heartbeat. */
  starvedMs: number;
  stalledMs: number;
  otherBlocks: number;
  elapsedMs: number;
  blocks: number;
  /** A block had begun to arrive, and was not yet whole. */
  receivingMs: number;
  /** The child itself did not run. */
  absentMs: number;
}

export interface Sample extends EdgeSample {
  /** The child's disk or its thread was at work, whichever was for longer. */
  workedMs: number;
  /** If the edge has several lanes, the sample is from one of them, and its times have been divided by this. */
  laneCount?: number;
}

type Window = Omit<Sample, 'laneCount'>;

const NOTHING: Window = {
  workedMs: 0,
  elapsedMs: 0,
  blocks: 0,
  receivingMs: 0,
  absentMs: 0,
  starvedMs: 0,
  stalledMs: 0,
  otherBlocks: 0,
};

/** A job's nodes all have a latency to report at once, and would keep their coordinator from its own blocks. */
export function reportSpreadMs(memberCount: number): number {
  return 0.3 * memberCount;
}

/** What else the child is doing. */
export interface Load {
  readonly transfers: number;
  /** All that it has taken of other files so far. */
  readonly otherBlocks: number;
  readonly memberCount: number;
}

/** Times the blocks from one parent. */
export class LatencyMeter {
  private window = { ...NOTHING };
  /** How much of the window had passed when it was last looked at. */
  private judgedMs = 0;
  private previous: BlockLatency | undefined;
  private reported: BlockLatency | undefined;
  private worstLimitingMs = 0;
  private excusedShare = 0;
  private backoffs = 0;
  private quietUntilMs = -Infinity;

  /** `otherBlocksBefore` is what the child had taken of other files when the window began. */
  constructor(private otherBlocksBefore = 0) {}

  /** Returns the edge's latency whenever that is worth reporting. */
  add(sample: Sample, nowMs: number, { transfers, otherBlocks, memberCount }: Load): BlockLatency | undefined {
    const { window } = this;
    for (const field of Object.keys(window) as (keyof Window)[]) window[field] += sample[field];
    // The more transfers share a link, the more each one's part of it wavers.
    if (window.elapsedMs - this.judgedMs < WINDOW_MS * Math.sqrt(transfers)) return undefined;
    let latest = latencyOf(window, otherBlocks - this.otherBlocksBefore, this.excusedMs(transfers), sample.laneCount);
    // A parent that sends other files in between may need longer than a window for each block.
    if (window.blocks === 0 && !latest.isLimiting && window.otherBlocks > 0) return undefined;
    // The window of an edge that has stopped stays open, so its latency gets ever worse.
    if (window.blocks > 0 || !latest.isLimiting) {
      this.window = { ...NOTHING };
      this.otherBlocksBefore = otherBlocks;
    }
    this.judgedMs = this.window.elapsedMs;
    // A parent that had nothing to send has shown nothing of its latency.
    if (window.blocks === 0 && !latest.isLimiting) {
      if (!this.previous) return undefined;
      latest = { ...this.previous, isLimiting: false, isParentStalled: false };
    }
    const latency = better(latest, this.previous ?? { ...latest, isLimiting: false });
    this.previous = latest;
    if (!this.isNews(latency, nowMs)) return undefined;
    if (this.reported) this.quietUntilMs = nowMs + FIRST_BACKOFF_MS_PER_MEMBER * memberCount * 2 ** this.backoffs++;
    if (latency.isLimiting) this.worstLimitingMs = Math.max(this.worstLimitingMs, weightedMs(latency));
    this.reported = latency;
    return latency;
  }

  /**
   * A child that was paused assumes that its parent was paused as long. On busy hosts with many transfers, such pauses fall very
   * unevenly on threads and on windows. So the more transfers there are, the more they weigh, and the longer they count.
   */
  private excusedMs(transfers: number): number {
    const { absentMs, elapsedMs } = this.window;
    const count = Math.min(transfers, MAX_EXCUSING_TRANSFERS);
    const share = Math.min(1, (Math.sqrt(count) * absentMs) / elapsedMs);
    this.excusedShare = Math.max(share, this.excusedShare * (1 - 1 / count));
    return this.excusedShare * elapsedMs;
  }

  /** An edge that is worse than ever is always reported. Any other must have changed, and by more in a quiet period. */
  private isNews(latency: BlockLatency, nowMs: number): boolean {
    const last = this.reported;
    if (!last || (latency.isLimiting && weightedMs(latency) > CHANGE_FACTOR * this.worstLimitingMs)) return true;
    const factor = Math.max(ratio(weightedMs(latency), weightedMs(last)), ratio(latency.childMs, last.childMs));
    if (nowMs < this.quietUntilMs) return factor > WAVER_FACTOR;
    return factor > CHANGE_FACTOR || latency.isLimiting !== last.isLimiting;
  }
}

function latencyOf(window: Window, childsOtherBlocks: number, excusedMs: number, laneCount = 1): BlockLatency {
  const { elapsedMs, receivingMs, starvedMs, stalledMs, otherBlocks } = window;
  const blocks = Math.max(1, window.blocks);
  // A parent that keeps up is starved nearly all the time, while its last block is still on the way.
  const heldMs = Math.max(receivingMs, elapsedMs - starvedMs);
  // Lanes' times add up if they take turns, and do not if they are busy together. This is the geometric mean of the two.
  const anyLaneMs = heldMs * Math.sqrt(laneCount);
  // Where all disks or CPUs are slower than the links, that is usual, and the node that sets the pace is not slow.
  const takenMs = Math.min(elapsedMs, Math.max(anyLaneMs, window.workedMs));
  // Transfers get very unequal parts of a link, so each end is credited with what it moved for the others meanwhile.
  const perBlockMs = (others: number) => Math.max(NOISE_MS, takenMs / (blocks + (others * takenMs) / elapsedMs));
  // The child's own pauses say nothing of the edge. A parent that sends several files in turn is busy for longer.
  const shareOf = (ms: number) => ((ms - excusedMs) * (1 + otherBlocks / blocks)) / elapsedMs;
  return {
    parentMs: perBlockMs(otherBlocks),
    childMs: perBlockMs(childsOtherBlocks),
    isLimiting: shareOf(heldMs) > LIMITING_SHARE.held || shareOf(receivingMs) > LIMITING_SHARE.receiving,
    isParentStalled: stalledMs - excusedMs > STALLED_SHARE * elapsedMs,
  };
}

function better(a: BlockLatency, b: BlockLatency): BlockLatency {
  return {
    parentMs: Math.min(a.parentMs, b.parentMs),
    childMs: Math.min(a.childMs, b.childMs),
    isLimiting: a.isLimiting && b.isLimiting,
    isParentStalled: a.isParentStalled && b.isParentStalled,
  };
}

function weightedMs({ parentMs, isParentStalled }: BlockLatency): number {
  return isParentStalled ? STALL_WEIGHT * parentMs : parentMs;
}

function ratio(aMs: number, bMs: number): number {
  return Math.max(aMs / bMs, bMs / aMs);
}
