/** One job as the main thread sees it: tells its threads what has arrived and what room they have, and deals out work. */

import { classify, DcacheError } from '../api/errors.ts';
import type { Thread } from '../async/thread-pool.ts';
import { Condition } from '../async/waiting.ts';
import { type Compression, type Format, formatOf, HEAD_BYTES } from './format.ts';
import type { ArrivingFile } from './input/byte-reader.ts';
import { readAt } from './input/read-at.ts';
import type { Ring } from './input/ring-buffer.ts';
import { newGauge, raise } from './input/watermark.ts';
import type { Destination, Tasks } from './tasks.ts';
import { combine } from './tree/tree-checksum.ts';
import type { Written } from './tree/tree-writer.ts';

/** About 200 Mbit/s. One thread easily keeps up with a slower or smaller tgz, and takes less CPU and memory than two. */
const BRISK = { bytes: 2 * 2 ** 20, withinMs: 80 };

export interface ArchiveSource {
  /** Read at explicit positions, and never closed here. */
  readonly fd: number;
  /** Resolves once the file has more than `bytes` verified bytes or is complete; rejects if the download fails. */
  waitBeyond(bytes: number, signal: AbortSignal): Promise<{ availableBytes: number; complete: boolean }>;
}

/**
 * Reads a tar through without writing, and resolves with the room that its whole tree needs. It gives up at the first
 * total above `maxBytes` and resolves with that, after which `reserve` must fail.
 */
export type Measure = (maxBytes: number) => Promise<number>;

export interface UnpackJob {
  readonly source: ArchiveSource;
  readonly format: 'archive' | 'pack';
  /** An empty directory. It is removed if the job fails. */
  readonly treeDir: string;
  /** What messages call the archive. */
  readonly label: string;
  /** Awaited, one call at a time, with the tree's running total before that much is written. It is final unless `measure` is set. */
  reserve(totalBytes: number, measure?: Measure): Promise<void>;
  /** For a pack: by CID, the files to hard-link into the tree. */
  readonly storedPaths?: Record<string, string> | undefined;
  readonly signal: AbortSignal;
}

export class Unpacking {
  /** Aborts with the caller's own error: that of the job's signal, its download or its `reserve`. */
  readonly signal: AbortSignal;
  readonly #stop = new AbortController();
  readonly #file: ArrivingFile;
  readonly #to: Destination;
  readonly #arrived = new Condition();
  #availableBytes = 0;
  #complete = false;
  #reserving = Promise.resolve();
  /** Once this is set, the job's threads are being ended, and it may take no more. */
  #hasFailed = false;

  constructor(
    private readonly job: UnpackJob,
    closing: AbortSignal,
  ) {
    this.signal = AbortSignal.any([job.signal, closing, this.#stop.signal]);
    this.#file = { fd: job.source.fd, available: newGauge() };
    this.#to = { treeDir: job.treeDir, granted: newGauge() };
  }

  get complete(): boolean {
    return this.#complete;
  }

  async detectFormat(): Promise<Format> {
    await this.download(HEAD_BYTES);
    if (this.job.format === 'pack') return 'pack';
    return formatOf(await readAt(this.#file.fd, 0, Math.min(HEAD_BYTES, this.#availableBytes)));
  }

  /** Follows the download until it has `bytes`, or to its end. */
  async download(bytes = Number.POSITIVE_INFINITY): Promise<void> {
    try {
      while (!this.#complete && this.#availableBytes < bytes) {
        this.signal.throwIfAborted();
        const { availableBytes, complete } = await this.job.source.waitBeyond(this.#availableBytes, this.signal);
        this.#availableBytes = availableBytes;
        this.#complete = complete;
        raise(this.#file.available, availableBytes, complete);
        this.#arrived.notify();
      }
    } catch (error) {
      this.#stop.abort(error);
      this.signal.throwIfAborted();
    }
  }

  async write(format: Format, take: () => Thread<Tasks>, takeRing: () => Ring): Promise<Written> {
    try {
      const [written] = await Promise.all([this.#deal(format, take, takeRing), this.download()]);
      await this.#reserving;
      return written;
    } catch (error) {
      this.#hasFailed = true;
      throw error;
    }
  }

  /** Ends the wait for the download. No call of `reserve` is under way or to come once this resolves. */
  async stop(): Promise<void> {
    this.#stop.abort();
    await this.#reserving;
  }

  async #deal(format: Format, take: () => Thread<Tasks>, takeRing: () => Ring): Promise<Written> {
    const writer = take();
    writer.onTotal = (totalBytes) => this.#reserve(totalBytes);
    if (format === 'zip') return this.#writeZip(writer, take);
    if (format === 'pack') return writer.run('unpackPack', this.#file, this.#to, this.job.storedPaths ?? {});
    const measure: Measure = (maxBytes) => this.#measure(format, maxBytes, take, takeRing);
    writer.onTotal = (totalBytes) => this.#reserve(totalBytes, measure);
    if (format === 'tar') return writer.run('unpackTar', this.#file, this.#to);
    if (format === 'gzip' && (await this.#isSlowOrSmall())) return writer.run('unpackTgz', this.#file, this.#to);
    const ring = takeRing();
    const decompressing = take().run('decompress', format, this.#file, ring);
    const [written] = await Promise.all([writer.run('unpackTar', ring, this.#to), decompressing]);
    return written;
  }

  #measure(
    format: Compression | 'tar',
    maxBytes: number,
    take: () => Thread<Tasks>,
    takeRing: () => Ring,
  ): Promise<number> {
    return new Promise((resolve, reject) => {
      const sizer = take();
      sizer.onTotal = resolve;
      const ring = format === 'tar' ? undefined : takeRing();
      Promise.all([
        sizer.run('measureTar', ring ?? this.#file, maxBytes),
        ring && format !== 'tar' && take().run('decompress', format, this.#file, ring),
      ]).then(
        ([diskBytes]) => resolve(diskBytes),
        (error) => reject(labelled(error, this.job)),
      );
    });
  }

  async #isSlowOrSmall(): Promise<boolean> {
    const isBrisk = () => this.#availableBytes >= BRISK.bytes;
    // Only the timeout rejects this. An aborted job has its threads ended, and fails at their next use.
    await this.#arrived.until(() => this.#complete || isBrisk(), AbortSignal.timeout(BRISK.withinMs)).catch(() => {});
    return !isBrisk();
  }

  async #writeZip(first: Thread<Tasks>, take: () => Thread<Tasks>): Promise<Written> {
    const { treeDir } = this.job;
    const file = { fd: this.#file.fd, sizeBytes: this.#availableBytes };
    const { work, directories, diskBytes } = await first.run('planZip', file, this.#to);
    const threads = work.batches.length > 1 ? [first, take()] : [first];
    const tallies = await Promise.all(threads.map((thread) => thread.run('writeZip', work, treeDir)));
    return { diskBytes, tally: combine([...tallies, await first.run('seal', treeDir, directories)]) };
  }

  #reserve(totalBytes: number, measure?: Measure): void {
    this.#reserving = this.#reserving
      .then(async () => {
        if (this.signal.aborted || this.#hasFailed) return;
        await this.job.reserve(totalBytes, measure);
        raise(this.#to.granted, totalBytes);
      })
      .catch((error) => this.#stop.abort(error));
  }
}

export function labelled(error: unknown, { label }: UnpackJob): DcacheError {
  const { code, message, cause } = classify(error);
  return new DcacheError(code, `cannot unpack ${label}: ${message}`, { cause });
}
