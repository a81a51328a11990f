/** Spreads the work on one arriving file over the data threads. The main thread sees only their reports. */
import { allowManyListeners } from '../../async/waiting.ts';
import type { Chunk } from '../../content/block.ts';
import type { Content } from '../../content/manifest.ts';
import { splitStride } from '../../content/stride.ts';
import type { Offload } from '../../origin/network/thread-request.ts';
import type { Sample } from '../../scheduler/node/block-latency.ts';
import type { ArrivingFile } from '../../store/downloads/arriving-file.ts';
import type { OnReport, WritableFile } from '../../store/downloads/thread-writer.ts';
import type { Subscription } from '../../transport/blocks/block-channel.ts';
import type { Parent } from '../../transport/blocks/block-client.ts';
import type { OnSample } from '../block-sink.ts';
import { inBatches } from './batches.ts';
import type { ThreadGroup } from './thread-group.ts';

/** A lane that carries less is over before its connection has paid for itself. */
const MIN_LANE_BYTES = 32 * 1024 * 1024;
/** Files end at different times, so together they get more lanes than there are threads. */
const LANES_PER_THREAD = 2;

export class ThreadedFile {
  /** `onReceived` is told of the bytes that the threads take, which may be none while they wait for the disk. */
  constructor(
    private readonly threads: ThreadGroup,
    private readonly file: ArrivingFile,
    private readonly sizeBytes: number,
    private readonly onReceived: (lengthBytes: number) => void,
  ) {}

  readonly request: Offload = (...request) => this.lend((...file) => this.threads.call('request', ...file, ...request));

  /** Has the threads hash and write whatever bytes the main thread was given. */
  store(chunks: AsyncIterable<Chunk>, firstIndex: number): Promise<void> {
    return inBatches(chunks, firstIndex, this.threads.count, (...batch) =>
      this.lend((...file) => this.threads.call('store', ...file, ...batch)),
    );
  }

  /**
   * Splits a stripe into lanes, each with its own connection and thread. The file gets its share of the threads, by its
   * part of `movingBytes`. If one lane fails, all do.
   */
  async subscribe(
    parent: Parent,
    stripe: Subscription,
    movingBytes: number,
    onSample: OnSample,
    onEnd: (content: Content) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const share = Math.min(1, (LANES_PER_THREAD * this.sizeBytes) / movingBytes);
    const lanesInAll = Math.min(share * this.threads.count, this.sizeBytes / MIN_LANE_BYTES);
    const count = Math.ceil(lanesInAll / stripe.step);
    const onLaneSample: OnSample = (sample) => onSample(sample && partOf(sample, count));
    const failed = new AbortController();
    const stop = allowManyListeners(AbortSignal.any([signal, failed.signal]));
    const follow = (lane: Subscription) =>
      this.lend((...file) =>
        this.threads.call('subscribe', ...file, parent, this.file.restOf(lane), onLaneSample, stop),
      ).then(onEnd);
    await Promise.all(splitStride(stripe, count).map(follow)).finally(() => failed.abort());
  }

  private lend<T>(use: (file: WritableFile, onReport: OnReport) => Promise<T>): Promise<T> {
    return this.file.lend(this.sizeBytes, (file, onReport) =>
      use(file, (report) => {
        const backlog = onReport(report);
        if (report.receivedBytes + report.written.length > 0) this.onReceived(report.receivedBytes);
        return backlog;
      }),
    );
  }
}

/** Lanes run side by side, so their blocks add up, and all else is averaged. */
function partOf(sample: Sample, laneCount: number): Sample {
  const parts = Object.entries(sample).map(([field, value]) => [field, value / laneCount]);
  return { ...Object.fromEntries(parts), blocks: sample.blocks, laneCount };
}
