/**
 * Decides how many connections a read uses, and how long its ranges are. It does no I/O.
 *
 * It measures the total rate at a steady limit, then tries twice the limit, and keeps that only if the rate rose. A
 * briefly slow origin makes a trial look like a gain, so every other trial halves the limit. On a full link, later
 * ranges delay the first one, and peers that forward at the link's rate never catch up. So ranges and trials are short.
 */

import { BLOCK_BYTES } from '../../content/block.ts';

const KiB = 1024;
const MiB = 1024 * KiB;

/** This many connections fill 10 Gbit/s from S3. */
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
 * A range has the usual size, or lasts the usual time if that is less. It grows if the request's latency would be a
 * noticeable part of its time, but several must still fit the read-ahead budget.
 */
const RANGE = { minBytes: 128 * KiB, usualBytes: MiB, usualMs: 90, latencies: 8, minLatencyMs: 1, maxBytes: 8 * MiB };
/**
 * Threads take over a read from this rate on. They tell of whole blocks, which would be too coarse a measure of a slower one.
 * Their ranges are held in no buffer, so there can be more of them.
 */
const THREADS = { minBytesPerMs: 32_000, maxLimit: 64, sampleBlocks: 8 };
/** A request costs as much CPU as a megabyte does, so one is made only this often, unless a range would then last too long. */
const THREAD_RANGE = { betweenMs: 60, usualMs: 240, minBytes: 4 * MiB, maxBytes: 64 * MiB };
/** The first reply waits for a connection and cold caches, and the next few queue behind a trial. */
const REPLIES_FOR_LATENCY = 5;

type Phase =
  { type: 'steady'; forMs: number } | { type: 'trying'; toBeat: number; formerLimit: number; awaitedReplies: number };

export class ConcurrencyControl {
  /** How many ranges should be in flight. */
  limit = 1;
  private halving = false;
  private refusedOnce = false;
  private phase: Phase = { type: 'steady', forMs: 0 };
  private steadyMs = SAMPLE.minMs;
  private replies = 0;
  private quickestReplyMs = Infinity;
  private bytesPerMs: number | undefined;
  private sample: { sinceMs: number; bytes: number; busyMs: number } | undefined;

  constructor(
    private readonly hasThreads = false,
    private allowedLimit = Infinity,
  ) {}

  get wantsThreads(): boolean {
    return this.hasThreads && (this.bytesPerMs ?? 0) >= THREADS.minBytesPerMs;
  }

  rangeBytes(remainingBytes: number): number {
    // The last ranges are shorter, so that all connections end together.
    const shareBytes = Math.max(remainingBytes / this.limit, this.wantsThreads ? THREAD_RANGE.minBytes : 0);
    const bytes = Math.max(Math.ceil(Math.min(this.idealBytes(), shareBytes)), RANGE.minBytes);
    return remainingBytes - bytes < RANGE.minBytes ? remainingBytes : bytes;
  }

  /** The next range is requested when this much of one is left, so that the link does not idle. */
  get leadBytes(): number {
    if (this.refusedOnce) return 0;
    return ((this.bytesPerMs ?? 0) / this.limit) * this.latencyMs() + (this.wantsThreads ? BLOCK_BYTES + 1 : 0);
  }

  answered(latencyMs: number): void {
    this.replies++;
    this.quickestReplyMs = Math.min(this.quickestReplyMs, latencyMs);
    if (this.phase.type === 'trying') this.phase.awaitedReplies--;
  }

  /** The consumer spent this long on a chunk. */
  busy(ms: number): void {
    if (this.sample !== undefined) this.sample.busyMs += ms;
  }

  /** The origin refused a connection that was opened under this limit. */
  refused(limit: number): void {
    this.refusedOnce = true;
    this.allowedLimit = Math.min(this.allowedLimit, Math.ceil(limit / 2));
    this.keep(Math.min(this.limit, this.allowedLimit));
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
    const neededBytes = this.wantsThreads ? THREADS.sampleBlocks * this.limit * BLOCK_BYTES : SAMPLE.minBytes;
    if (elapsedMs < neededMs || (sample.bytes < neededBytes && elapsedMs < SAMPLE.maxMs)) return;
    // More connections cannot help a consumer that is busy most of the time.
    this.decide(sample.bytes / elapsedMs, sample.busyMs < elapsedMs / 2);
  }

  private decide(bytesPerMs: number, isWaiting: boolean): void {
    const { phase, limit } = this;
    this.bytesPerMs = bytesPerMs;
    const maxLimit = Math.min(this.allowedLimit, this.wantsThreads ? THREADS.maxLimit : MAX_LIMIT);
    if (phase.type === 'trying' && bytesPerMs < phase.toBeat) {
      this.halving = limit > phase.formerLimit && phase.formerLimit > 1;
      this.keep(phase.formerLimit);
    } else if (this.halving && limit > 1) this.try(limit / 2, bytesPerMs * MIN_KEPT);
    else if (isWaiting && 2 * limit <= maxLimit && !this.halving) this.try(limit * 2, bytesPerMs * MIN_GAIN);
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
    if (!this.wantsThreads) return Math.min(Math.max(usual, worthItsRequest), RANGE.maxBytes);
    const { betweenMs, usualMs, maxBytes } = THREAD_RANGE;
    const fewEnough = Math.min(this.bytesPerMs * betweenMs, bytesPerMs * usualMs);
    return Math.min(Math.max(fewEnough, worthItsRequest), maxBytes);
  }

  private latencyMs(): number {
    return this.replies < REPLIES_FOR_LATENCY ? 0 : this.quickestReplyMs;
  }

  private sampleMs(): number {
    return Math.min(Math.max(SAMPLE.latencies * this.quickestReplyMs, SAMPLE.minMs), SAMPLE.maxMs);
  }
}
