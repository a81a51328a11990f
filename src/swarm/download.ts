/** The agent's data plane for one file. It carries out a transfer's commands on the origin, the block port and the store. */
import type { Logger } from 'pino';
import { classify, DcacheError, messageOf } from '../api/errors.ts';
import { type Cancel, every, systemClock } from '../async/clock.ts';
import { unlessAborted } from '../async/waiting.ts';
import { blockAddress, formatAddress } from '../cluster/address.ts';
import { type Block, type BlockPool, cutIntoBlocks } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import type { OriginFile } from '../origin/origin.ts';
import type { ControlPlane } from '../scheduler/control-plane.ts';
import { ArrivingFile } from '../store/downloads/arriving-file.ts';
import type { Staging } from '../store/downloads/staging.ts';
import { contentOf } from '../store/entries/catalog.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { PinSet } from '../store/retention/pins.ts';
import type { Store } from '../store/store.ts';
import { type Command, type DataPlane, type Failure, type Subscribe, TICK_MS } from '../transfer/data-plane.ts';
import { Transfer, type TransferSpec } from '../transfer/transfer.ts';
import type { BlockClient } from '../transport/blocks/block-client.ts';
import type { LinkPriority } from '../transport/blocks/link-priority.ts';
import { type OnSample, sinkFor } from './block-sink.ts';
import type { DataThreads } from './threads/data-threads.ts';
import { ThreadedFile } from './threads/threaded-file.ts';

/** A hung disk must not keep a failure from the callers. */
const CLEAN_UP_WAIT_MS = 5000;

export interface FileRequest extends Omit<TransferSpec, 'origin' | 'resumedBlocks'> {
  readonly fileName: string;
  readonly origin?: OriginFile;
}

export interface DownloadContext {
  readonly control: ControlPlane;
  readonly store: Store;
  readonly pool: BlockPool;
  /** An agent that has no peers has no client. */
  readonly client: BlockClient | undefined;
  readonly downlink: LinkPriority;
  readonly threads: DataThreads;
  readonly log: Logger;
  /** This is called in the same step in which the transfer leaves the plan. */
  ended(): void;
}

/** What a transfer has brought. A request keeps thousands of these to its end, so they refer to nothing else. */
export interface TransferStats {
  doneBytes: number;
  sizeBytes: number | undefined;
  /** The bytes taken from "origin" and from each peer's address. */
  readonly bytesFrom: Record<string, number>;
  /** The bytes turned out to be here already, under another key. */
  wasNeedless: boolean;
}

export class Download implements DataPlane {
  readonly transfer: Transfer;
  readonly file: ArrivingFile;
  readonly stats: TransferStats;
  private readonly outcome = Promise.withResolvers<Entry>();
  readonly result = this.outcome.promise;
  private readonly staging: Staging;
  private readonly pins: PinSet;
  /** The read and the subscriptions that are running, by id. */
  private readonly sources = new Map<number, AbortController>();
  private readonly stopTicking: Cancel;
  private readonly beganAtMs = performance.now();
  private entry: Entry | undefined;
  /** This is set while background copies yield the link to this file. */
  private endTask: (() => void) | undefined;
  private releaseThreads: (() => void) | undefined;
  private callerCount = 0;
  /** The file is being published or the transfer has ended, so no other copy is of use. */
  private isDecided = false;
  private needsRehash = false;

  constructor(
    readonly request: FileRequest,
    private readonly context: DownloadContext,
  ) {
    const { store, control, pool } = context;
    const sizeBytes = request.origin?.sizeBytes ?? request.sizeBytes;
    this.pins = store.pin(request.replica ? 'peer' : 'task');
    this.staging = store.stage(request.fileName, request.label, sizeBytes, request.key);
    const { reservation } = this.staging;
    reservation.revoked.addEventListener('abort', () => this.fail(reservation.revoked.reason));
    reservation.setYielding(request.replica !== undefined);
    this.file = new ArrivingFile(this.staging, pool);
    this.stats = { doneBytes: this.file.receivedBytes, sizeBytes, bytesFrom: {}, wasNeedless: false };
    this.useThreads();
    this.transfer = new Transfer({ ...request, sizeBytes, resumedBlocks: this.file.prefixBlocks }, control, this);
    this.file.complete().then((content) => this.transfer.handle({ type: 'complete', content }), this.fail);
    this.stopTicking = every(systemClock, TICK_MS, () => {
      const isWanted = this.callerCount > 0 || this.file.hasReaders;
      this.transfer.handle({ type: 'tick', isWanted, writingMs: this.file.writingMs });
    });
    this.result.catch(() => {}); // Callers see a failure through `wait`, and there may be none left.
  }

  get bytesPerSecond(): number {
    const bytes = Object.values(this.stats.bytesFrom).reduce((sum, part) => sum + part, 0);
    return Math.round((1000 * bytes) / Math.max(1, performance.now() - this.beganAtMs));
  }

  /** Pins the entry for the caller. A caller that gives up stops nothing that others need. */
  async wait(pins: PinSet, signal: AbortSignal): Promise<Entry> {
    this.callerCount++;
    try {
      const entry = await unlessAborted(this.result, signal);
      pins.add(entry.cid);
      return entry;
    } finally {
      this.callerCount--;
    }
  }

  /** A task here wants the file too, so its room no longer yields as a replica's does. */
  reserveForTask(): void {
    this.staging.reservation.setYielding(false);
  }

  /** A child was sent a damaged block, so the digests may not be those of the bytes on disk. */
  distrustDisk(): void {
    this.needsRehash = true;
  }

  readonly fail = (error: unknown): void => this.transfer.handle({ type: 'failed', failure: this.failureOf(error) });

  send(command: Command): void {
    switch (command.type) {
      case 'read':
        this.start(command.id, (signal) => this.read(command.maxConnections, signal), this.fail);
        break;
      case 'subscribe':
        this.stats.sizeBytes = this.transfer.sizeBytes;
        this.useThreads();
        this.start(
          command.id,
          (signal) => this.subscribe(command, signal),
          (error) => this.parentFailed(command, error),
        );
        break;
      case 'cancel':
        this.cancel(command.id);
        break;
      case 'promote':
        this.endTask = this.context.downlink.beginTask();
        break;
      case 'lookUp':
        this.stats.sizeBytes = this.transfer.sizeBytes;
        this.lookUp(command.key).catch(this.fail);
        break;
      case 'publish':
        this.publish(command.content).catch((error) =>
          this.transfer.handle({ type: 'publishFailed', failure: this.failureOf(error) }),
        );
        break;
      case 'close':
        void this.close(command.failure);
        break;
    }
  }

  private start(id: number, run: (signal: AbortSignal) => Promise<void>, failed: (error: unknown) => void): void {
    const source = new AbortController();
    this.sources.set(id, source);
    run(source.signal).then(
      () => this.sources.delete(id),
      (error) => source.signal.aborted || failed(error),
    );
  }

  private cancel(id: number): void {
    this.sources.get(id)?.abort('the blocks are no longer wanted');
    this.sources.delete(id);
  }

  /** A read goes on from the blocks that are here, so taking over from another reader repeats little. */
  private async read(maxConnections: number | undefined, signal: AbortSignal): Promise<void> {
    // Finding that there is no room must cost the origin nothing.
    await this.staging.writer(0);
    const threaded = await this.onThreads('origin');
    const options = { maxConnections, offload: threaded?.request };
    const { prefixBytes, prefixBlocks } = this.file;
    const chunks = (this.request.origin as OriginFile).read(prefixBytes, signal, options);
    if (threaded) await threaded.store(chunks, prefixBlocks);
    else {
      for await (const block of cutIntoBlocks(chunks as AsyncIterable<Uint8Array>, prefixBlocks, this.context.pool)) {
        signal.throwIfAborted();
        await this.accept('origin', block);
      }
    }
    this.stats.bytesFrom.origin ??= 0;
    await this.file.seal();
  }

  private async subscribe(command: Subscribe, signal: AbortSignal): Promise<void> {
    const { id, parent, stripe, step, run, cid, isBackground, isSmall } = command;
    const { client, downlink, threads } = this.context;
    const address = formatAddress(parent);
    const subscription = { key: this.request.key, cid, first: stripe * run, step, run, background: isBackground };
    const onSample: OnSample = (sample) =>
      sample ? this.transfer.handle({ type: 'timed', id, sample }) : this.reportProgress(0);
    const threaded = await this.onThreads(address);
    signal.throwIfAborted();
    if (threaded) return threaded.subscribe(parent, subscription, threads.movingBytes, onSample, this.expect, signal);
    const put = (block: Block) => this.accept(address, block);
    const sink = { ...sinkFor(put, this.file, onSample, isBackground ? downlink : undefined), isSmall };
    this.expect(await (client as BlockClient).subscribe(parent, this.file.restOf(subscription), sink, signal));
  }

  private readonly expect = (content: Content): void => {
    try {
      this.file.expect(content);
    } catch (error) {
      this.fail(error);
    }
  };

  private parentFailed({ id, parent }: Subscribe, error: unknown): void {
    const reason = messageOf(error);
    this.context.log.warn(
      { key: this.request.key },
      `no blocks from ${formatAddress(blockAddress(parent))}: ${reason}`,
    );
    this.transfer.handle({ type: 'parentFailed', id, reason, damaged: (error as Error).name === 'DamagedBlock' });
  }

  /** If the disk is behind, returns a promise of its catching up. */
  private accept(source: string, block: Block): Promise<void> | undefined {
    const { lengthBytes } = block;
    const backlog = this.file.put(block);
    this.count(source, lengthBytes);
    return backlog;
  }

  private count(source: string, lengthBytes: number): void {
    this.stats.bytesFrom[source] = (this.stats.bytesFrom[source] ?? 0) + lengthBytes;
    this.stats.doneBytes = this.file.receivedBytes;
    this.reportProgress(lengthBytes);
  }

  /** Threads start as soon as the size is known, while the node is still finding its place in the plan. */
  private useThreads(): void {
    const { sizeBytes } = this.stats;
    if (sizeBytes !== undefined) this.releaseThreads ??= this.context.threads.use(this.request.key, sizeBytes);
  }

  private async onThreads(source: string): Promise<ThreadedFile | undefined> {
    const { sizeBytes = 0 } = this.stats;
    const group = await this.context.threads.groupFor(this.request.key);
    if (!group || sizeBytes === 0) return undefined;
    // A thread cannot make room, and to find none is no parent's fault.
    await this.staging.writer(sizeBytes).catch(this.fail);
    return new ThreadedFile(group, this.file, sizeBytes, (lengthBytes) => this.count(source, lengthBytes));
  }

  private reportProgress(bytes: number): void {
    const { prefixBlocks, scatteredBlocks } = this.file;
    this.transfer.handle({ type: 'progress', bytes, prefixBlocks, scatteredBlocks });
  }

  private async lookUp(key: string): Promise<void> {
    const entry = await this.context.store.files.find(key, this.pins);
    if (this.isDecided) return;
    this.stats.wasNeedless = entry !== undefined;
    if (entry) this.stored(entry);
    else this.transfer.handle({ type: 'notFound' });
  }

  private async publish(content: Content): Promise<void> {
    const { files } = this.context.store;
    this.isDecided = true;
    const entry = await files.publish(this.staging, content, this.file.manifest, this.pins);
    // Any task can take the entry once it has its key, so the rehash must come first.
    if (this.needsRehash && !(await files.rehash(entry)))
      throw new DcacheError('DISK', `${this.request.label} was damaged on this node's disk while it arrived`);
    this.stored(entry);
  }

  private stored(entry: Entry): void {
    this.entry = entry;
    this.context.store.catalog.addKey(entry, this.request.key);
    this.transfer.handle({ type: 'stored', content: contentOf(entry) });
  }

  private async close(failure: Failure | undefined): Promise<void> {
    this.isDecided = true;
    this.stopTicking();
    this.endTask?.();
    this.releaseThreads?.();
    for (const id of this.sources.keys()) this.cancel(id);
    this.context.ended();
    const error =
      failure && (failure instanceof DcacheError ? failure : new DcacheError(failure.code, failure.message));
    if (error || this.stats.wasNeedless) {
      const discarded = this.file
        .fail(error ?? new Error('the file is here already'))
        .then(() => this.staging.end(false));
      await unlessAborted(discarded, AbortSignal.timeout(CLEAN_UP_WAIT_MS)).catch((err) =>
        this.context.log.warn({ err, key: this.request.key }, 'cannot remove a partial download'),
      );
    }
    if (error) this.outcome.reject(error);
    else this.outcome.resolve(this.entry as Entry);
    // By then each caller has pinned the entry for itself.
    setImmediate(this.pins.release);
  }

  private failureOf(error: unknown): DcacheError {
    return classify(error, `cannot store ${this.request.label}`);
  }
}
