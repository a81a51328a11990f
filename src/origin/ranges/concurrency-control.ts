/**
 * Decides how many connections a read uses, and how long its ranges are. It does no I/O, and is told the time.
 *
 * It holds a width and measures the total rate, then tries twice the width, and keeps that only if the rate rose.
 * An origin that was slow for a moment makes a trial look like a gain, so every other trial is of half the width.
 * On a full link a byte that arrives early delays the bytes before it, and peers that forward at the link's rate never
 * make that up. So ranges are short, and so is a trial.
 */

const KiB = 1024;
const MiB = 1024 * KiB;

/** Fills 10 Gbit/s from S3. */
export const MAX_LIMIT = 16;
/** On a full link, doubling changes the rate only by noise, which is less than this. */
const MIN_GAIN = 1.25;
/** Half the connections are enough if they give this much of the rate. */
const MIN_KEPT = 0.9;
/** A sample spans several bursts of packets, and several waits for a reply. */
const SAMPLE = { minMs: 30, maxMs: 1_000, latencies: 4, minBytes: 256 * KiB };
/** Each failed trial puts off the next by this factor, up to the limit. */
const STEADY = { growth: 4, maxMs: 5_000 };
/**
 * A range has the usual size, or lasts the usual time if that is less. It is longer where its request would otherwise
 * take a noticeable part of its time, up to a size of which several fit the memory for reading ahead.
 */
const RANGE = { minBytes: 128 * KiB, usualBytes: MiB, usualMs: 90, latencies: 8, minLatencyMs: 1, maxBytes: 8 * MiB };
/** The first reply waits for a connection and cold caches, and the next few queue behind a trial. */
const REPLIES_FOR_LATENCY = 5;

type Phase =
  { type: 'steady'; forMs: number } | { type: 'trying'; toBeat: number; formerLimit: number; awaitedReplies: number };

export class ConcurrencyControl {
  /** How many ranges should be on their way. */
  limit = 1;
  private maxLimit = MAX_LIMIT;
  /** Which way the next trial goes. */
  private halving = false;
  private refusedOnce = false;
  private phase: Phase = { type: 'steady', forMs: 0 };
  private steadyMs = SAMPLE.minMs;
  private replies = 0;
  private quickestReplyMs = Infinity;
  private bytesPerMs: number | undefined;
  private sample: { sinceMs: number; bytes: number; busyMs: number } | undefined;

  /** The length of the next range. */
  rangeBytes(remainingBytes: number): number {
    const bytes = Math.max(Math.ceil(Math.min(this.idealBytes(), remainingBytes / this.limit)), RANGE.minBytes);
    return remainingBytes - bytes < RANGE.minBytes ? remainingBytes : bytes;
  }

  /** With this much of a range to come, it is time to ask for the next, so that the link does not idle between them. */
  get leadBytes(): number {
    return this.refusedOnce ? 0 : ((this.bytesPerMs ?? 0) / this.limit) * this.latencyMs();
  }

  /** A reply began, this long after its request. */
  answered(latencyMs: number): void {
    this.replies++;
    this.quickestReplyMs = Math.min(this.quickestReplyMs, latencyMs);
    if (this.phase.type === 'trying') this.phase.awaitedReplies--;
  }

  /** The reader spent this long on bytes that it was given. */
  busy(ms: number): void {
    if (this.sample !== undefined) this.sample.busyMs += ms;
  }

  /** The origin turned down an extra connection that was opened at this width. */
  refused(limit: number): void {
    this.refusedOnce = true;
    this.maxLimit = Math.min(this.maxLimit, Math.ceil(limit / 2));
    this.keep(Math.min(this.limit, this.maxLimit));
  }

  received(bytes: number, nowMs: number): void {
    const { phase, sample } = this;
    if (phase.type === 'trying' && phase.awaitedReplies > 0) return;
    if (sample === undefined) {
      this.sample = { sinceMs: nowMs, bytes: 0, busyMs: 0 };
      return;
    }
    sample.bytes += bytes;
    const elapsedMs = nowMs - sample.sinceMs;
    const neededMs = Math.max(this.sampleMs(), phase.type === 'steady' ? phase.forMs : 0);
    if (elapsedMs < neededMs || (sample.bytes < SAMPLE.minBytes && elapsedMs < SAMPLE.maxMs)) return;
    // No connection helps a reader that is busy most of the time.
    this.decide(sample.bytes / elapsedMs, sample.busyMs < elapsedMs / 2);
  }

  private decide(bytesPerMs: number, isWaiting: boolean): void {
    const { phase, limit } = this;
    this.bytesPerMs = bytesPerMs;
    if (phase.type === 'trying' && bytesPerMs < phase.toBeat) {
      this.halving = limit > phase.formerLimit && phase.formerLimit > 1;
      this.keep(phase.formerLimit);
    } else if (this.halving && limit > 1) this.try(limit / 2, bytesPerMs * MIN_KEPT);
    else if (isWaiting && limit < this.maxLimit && !this.halving) this.try(limit * 2, bytesPerMs * MIN_GAIN);
    else {
      this.halving = !this.halving && limit > 1;
      this.keep(limit);
    }
  }

  private try(limit: number, toBeat: number): void {
    const awaitedReplies = Math.min(limit, this.limit);
    this.phase = { type: 'trying', toBeat, formerLimit: this.limit, awaitedReplies };
    this.sample = undefined;
    this.limit = limit;
  }

  private keep(limit: number): void {
    this.limit = limit;
    this.steadyMs = Math.min(this.steadyMs * STEADY.growth, STEADY.maxMs);
    this.phase = { type: 'steady', forMs: this.steadyMs };
    this.sample = undefined;
  }

  private idealBytes(): number {
    if (this.bytesPerMs === undefined) return RANGE.usualBytes;
    const bytesPerMs = this.bytesPerMs / this.limit;
    const usual = Math.min(RANGE.usualBytes, bytesPerMs * RANGE.usualMs);
    const worthItsRequest = bytesPerMs * RANGE.latencies * Math.max(this.latencyMs(), RANGE.minLatencyMs);
    return Math.min(Math.max(usual, worthItsRequest), RANGE.maxBytes);
  }

  private latencyMs(): number {
    return this.replies < REPLIES_FOR_LATENCY ? 0 : this.quickestReplyMs;
  }

  private sampleMs(): number {
    return Math.min(Math.max(SAMPLE.latencies * this.quickestReplyMs, SAMPLE.minMs), SAMPLE.maxMs);
  }
}
