/**
 * Decides how many connections a read uses, and how long its ranges are. It does no I/O, and is told the time.
 *
 * It holds a width and measures the total rate, then tries twice the width, and keeps that only if the rate rose.
 * On a full link a byte that arrives early delays the bytes before it, and peers that forward at the link's rate never
 * make that up. So ranges that run side by side are short, and so is a trial.
 */

const KiB = 1024;
const MiB = 1024 * KiB;

/** Fills 10 Gbit/s from S3. */
export const MAX_WIDTH = 16;
/** On a full link, doubling changes the rate only by noise, which is less than this. */
const MIN_GAIN = 1.25;
/** A sample spans several bursts of packets, and several waits for a reply. */
const SAMPLE = { minMs: 30, maxMs: 1_000, latencies: 4, minBytes: 256 * KiB };
/** Each failed trial puts off the next by this factor, up to the limit. */
const HOLD = { growth: 4, maxMs: 5_000 };
/** Less is not worth a request, and more at each width would not fit the memory for reading ahead. */
const RANGE = { minBytes: 128 * KiB, firstBytes: MiB, maxParallelBytes: 8 * MiB };

type Phase = { type: 'holding'; forMs: number } | { type: 'trying'; toBeat: number; awaitedReplies: number };

export class Pace {
  /** How many ranges should be on their way. */
  width = 1;
  private maxWidth = MAX_WIDTH;
  private phase: Phase = { type: 'holding', forMs: 0 };
  private holdMs = SAMPLE.minMs;
  private latencyMs = Infinity;
  private bytesPerMs: number | undefined;
  private receivedBytes = 0;
  private sample: { sinceMs: number; bytes: number; starvedMs: number } | undefined;

  /** The length of the next range. */
  rangeBytes(remainingBytes: number): number {
    const bytes = Math.max(Math.ceil(Math.min(this.idealBytes(), remainingBytes / this.width)), RANGE.minBytes);
    return remainingBytes - bytes < RANGE.minBytes ? remainingBytes : bytes;
  }

  /** A reply began, this long after its request. */
  answered(latencyMs: number): void {
    this.latencyMs = Math.min(this.latencyMs, latencyMs);
    if (this.phase.type === 'trying') this.phase.awaitedReplies--;
  }

  /** The reader had nothing to do for this long. */
  starved(ms: number): void {
    if (this.sample !== undefined) this.sample.starvedMs += ms;
  }

  /** The origin turned down an extra connection that was opened at this width. */
  refused(width: number): void {
    this.maxWidth = Math.min(this.maxWidth, Math.ceil(width / 2));
    this.hold(Math.min(this.width, this.maxWidth));
  }

  received(bytes: number, nowMs: number): void {
    this.receivedBytes += bytes;
    const { phase, sample } = this;
    if (phase.type === 'trying' && phase.awaitedReplies > 0) return;
    if (sample === undefined) {
      this.sample = { sinceMs: nowMs, bytes: 0, starvedMs: 0 };
      return;
    }
    sample.bytes += bytes;
    const elapsedMs = nowMs - sample.sinceMs;
    const neededMs = Math.max(this.sampleMs(), phase.type === 'holding' ? phase.forMs : 0);
    if (elapsedMs < neededMs || (sample.bytes < SAMPLE.minBytes && elapsedMs < SAMPLE.maxMs)) return;
    // No connection helps a reader that is busy most of the time.
    this.decide(sample.bytes / elapsedMs, sample.starvedMs > elapsedMs / 2);
  }

  private decide(bytesPerMs: number, hungry: boolean): void {
    this.bytesPerMs = bytesPerMs;
    if (this.phase.type === 'trying' && bytesPerMs < this.phase.toBeat * MIN_GAIN) this.hold(this.width / 2);
    else if (!hungry || this.width === this.maxWidth) this.hold(this.width);
    else {
      this.phase = { type: 'trying', toBeat: bytesPerMs, awaitedReplies: this.width };
      this.sample = undefined;
      this.width *= 2;
    }
  }

  private hold(width: number): void {
    this.width = width;
    this.holdMs = Math.min(this.holdMs * HOLD.growth, HOLD.maxMs);
    this.phase = { type: 'holding', forMs: this.holdMs };
    this.sample = undefined;
  }

  private idealBytes(): number {
    if (this.bytesPerMs === undefined) return Math.max(RANGE.firstBytes, this.receivedBytes);
    // A lone range is not held in memory, and the link idles between two of them, so it lasts until the next trial.
    if (this.width === 1) return this.bytesPerMs * Math.max(this.holdMs, 4 * this.sampleMs());
    return Math.min((this.bytesPerMs / this.width) * 3 * this.sampleMs(), RANGE.maxParallelBytes);
  }

  private sampleMs(): number {
    return Math.min(Math.max(SAMPLE.latencies * this.latencyMs, SAMPLE.minMs), SAMPLE.maxMs);
  }
}
