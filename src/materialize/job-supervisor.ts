/** Runs one job from the main thread: assigns work, and tells the threads what has arrived and is reserved. */

import { classify, DcacheError } from '../api/errors.ts';
import type { Thread } from '../async/thread.ts';
import { Condition } from '../async/waiting.ts';
import type { GrowingFile } from '../store/downloads/arriving-file.ts';
import { type Compression, type Format, formatOf, HEAD_BYTES } from './format.ts';
import type { PartialFile } from './input/byte-stream.ts';
import type { CompleteFile } from './input/file-window.ts';
import { readAt } from './input/read-at.ts';
import type { RingBuffer } from './input/ring-buffer.ts';
import { newWatermark, raise } from './input/watermark.ts';
import { combine } from './tree/tree-checksum.ts';
import type { WrittenTree } from './tree/tree-writer.ts';
import type { Destination, TarInput, WorkerMethods } from './worker-methods.ts';

/** A tgz that is this small, and arrives this soon, unpacks in less time than a second thread takes to start. */
const SMALL_TGZ = { bytes: 2 * 2 ** 20, withinMs: 80 };

interface Pools {
  thread(): Thread<WorkerMethods>;
  ring(): RingBuffer;
}

type TarFormat = Compression | 'tar';

/**
 * Reads a tar through without writing, and resolves with the room that its whole tree needs. It gives up at the first
 * total above `maxBytes` and resolves with that, after which `reserve` must fail.
 */
export type Measure = (maxBytes: number) => Promise<number>;

export interface UnpackJob {
  readonly source: Pick<GrowingFile, 'fd' | 'waitBeyond'>;
  readonly format: 'archive' | 'pack';
  /** This directory must be empty. It is removed if the job fails. */
  readonly treeDir: string;
  /** Messages call the archive by this name. */
  readonly label: string;
  /** Each call is awaited in turn before the tree takes `totalBytes`. That is final unless `measure` is set. */
  reserve(totalBytes: number, measure?: Measure): Promise<void>;
  /** For a pack, this maps CIDs to the files that are hard-linked into the tree. */
  readonly storedPaths?: Record<string, string> | undefined;
  readonly signal: AbortSignal;
}

export class JobSupervisor {
  /** Aborts with the caller's own error: that of the job's signal, its download or its `reserve`. */
  readonly signal: AbortSignal;
  readonly #stop = new AbortController();
  readonly #file: PartialFile;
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
    this.#file = { fd: job.source.fd, available: newWatermark() };
    this.#to = { treeDir: job.treeDir, granted: newWatermark() };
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

  async write(format: Format, pools: Pools): Promise<WrittenTree> {
    try {
      const [written] = await Promise.all([this.#dispatch(format, pools), this.download()]);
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

  async #dispatch(format: Format, pools: Pools): Promise<WrittenTree> {
    const writer = pools.thread();
    if (format === 'zip') return this.#writeZip(writer, pools);
    if (format === 'pack')
      return writer.call('unpackPack', this.#file, this.#to, this.job.storedPaths ?? {}, this.#reserve);
    const reserve = (totalBytes: number) =>
      this.#reserve(totalBytes, (maxBytes) => this.#measure(format, maxBytes, pools));
    if (format === 'gzip' && (await this.#isSmall())) {
      const written = await writer.call('unpackSmallTgz', this.#completeFile, this.#to, reserve);
      if (written) return written;
    }
    return this.#readTar(format, pools, (input) => writer.call('unpackTar', input, this.#to, reserve));
  }

  #measure(format: TarFormat, maxBytes: number, pools: Pools): Promise<number> {
    return new Promise((resolve, reject) => {
      const sizer = pools.thread();
      const measured = this.#readTar(format, pools, (input) => sizer.call('measureTar', input, maxBytes, resolve));
      measured.then(resolve, (error) => reject(labelled(error, this.job)));
    });
  }

  /** If the tar is compressed, this starts a thread that decompresses it while `read` runs. */
  async #readTar<T>(format: TarFormat, pools: Pools, read: (input: TarInput) => Promise<T>): Promise<T> {
    if (format === 'tar') return read(this.#file);
    const ring = pools.ring();
    return (await Promise.all([pools.thread().call('decompress', format, this.#file, ring), read(ring)]))[1];
  }

  async #isSmall(): Promise<boolean> {
    const isLarge = () => this.#availableBytes >= SMALL_TGZ.bytes;
    // Only the timeout rejects this. If the job is aborted, its threads are ended, and it fails at their next use.
    await this.#arrived
      .until(() => this.#complete || isLarge(), AbortSignal.timeout(SMALL_TGZ.withinMs))
      .catch(() => {});
    return this.#complete && !isLarge();
  }

  get #completeFile(): CompleteFile {
    return { fd: this.#file.fd, sizeBytes: this.#availableBytes };
  }

  async #writeZip(first: Thread<WorkerMethods>, pools: Pools): Promise<WrittenTree> {
    const { treeDir } = this.job;
    const { work, directories, diskBytes } = await first.call('planZip', this.#completeFile, this.#to, this.#reserve);
    const threads = work.batches.length > 1 ? [first, pools.thread()] : [first];
    const checksums = await Promise.all(threads.map((thread) => thread.call('writeZip', work, treeDir)));
    return { diskBytes, checksum: combine([...checksums, await first.call('seal', treeDir, directories)]) };
  }

  readonly #reserve = (totalBytes: number, measure?: Measure): void => {
    this.#reserving = this.#reserving
      .then(async () => {
        if (this.signal.aborted || this.#hasFailed) return;
        await this.job.reserve(totalBytes, measure);
        raise(this.#to.granted, totalBytes);
      })
      .catch((error) => this.#stop.abort(error));
  };
}

export function labelled(error: unknown, { label }: UnpackJob): DcacheError {
  const { code, message, cause } = classify(error);
  return new DcacheError(code, `cannot unpack ${label}: ${message}`, { cause });
}
