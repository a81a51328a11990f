/** One file on its way to this node: carries out the coordinator's orders, and publishes the result. */
import type { Logger } from 'pino';
import { classify, DcacheError, describeCode, type ErrorCode, messageOf } from '../api/errors.ts';
import { every, systemClock } from '../async/clock.ts';
import { unlessAborted } from '../async/waiting.ts';
import { blockAddress, formatAddress, type Peer } from '../cluster/address.ts';
import type { TakeRequest } from '../cluster/member-requests.ts';
import type { MessageOf } from '../cluster/messages.ts';
import { type Block, type BlockPool, cutIntoBlocks } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import type { OriginFile } from '../origin/origin.ts';
import type { ControlPlane } from '../scheduler/control-plane.ts';
import { isCidKey } from '../scheduler/keys.ts';
import type { Participant, Worker } from '../scheduler/node/participant.ts';
import { ArrivingFile } from '../store/downloads/arriving-file.ts';
import type { Staging } from '../store/downloads/staging.ts';
import { contentOf } from '../store/entries/catalog.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { PinSet } from '../store/retention/pins.ts';
import type { Store } from '../store/store.ts';
import { type BlockClient, DamagedBlock } from '../transport/blocks/block-client.ts';
import type { RightOfWay } from '../transport/blocks/link-priority.ts';
import { Subscriptions } from './subscriptions.ts';

const CHECK_MS = 1000;
/** A transfer that no caller and no child wants ends after this long. A caller that retries at once finds it running. */
const MAX_UNWANTED_MS = 3000;
/** The last resort. Every known way to stall, a reader's retries included, has a shorter deadline of its own. */
const NO_PROGRESS_TIMEOUT_MS = 5 * 60_000;
/** Long enough for a write that first waits for a large eviction. */
const WRITE_TIMEOUT_MS = 2 * 60_000;
/** A hung disk must not keep the failure from its callers. */
const CLEAN_UP_WAIT_MS = 5000;

export interface FileRequest {
  readonly key: string;
  /** Names the file in errors. */
  readonly label: string;
  readonly fileName: string;
  /** Unset for a CID. */
  readonly origin?: OriginFile;
  /** For a CID, if it is known. */
  readonly sizeBytes?: number;
  /** Set for a replica, which never takes a task's room. A `later` one also gives way on the links. */
  readonly replica?: TakeRequest['replica'];
}

export interface TransferContext {
  readonly control: ControlPlane;
  readonly store: Store;
  readonly pool: BlockPool;
  /** Unset on an agent that has no peers. */
  readonly client: BlockClient | undefined;
  readonly downlink: RightOfWay;
  readonly log: Logger;
  /** Called in the same step in which the transfer leaves the plan. */
  ended(): void;
}

/** What a transfer has brought. A request keeps thousands of these to its end, so they refer to nothing else. */
export interface TransferStats {
  doneBytes: number;
  sizeBytes: number | undefined;
  /** Bytes taken from "origin" and from each peer's address. */
  readonly bytesFrom: Record<string, number>;
  /** The bytes turned out to be here already, under another key. */
  wasNeedless: boolean;
}

export class Transfer implements Worker {
  readonly file: ArrivingFile;
  readonly stats: TransferStats;
  readonly result: Promise<Entry>;
  private readonly staging: Staging;
  private readonly participant: Participant;
  private readonly subscriptions: Subscriptions | undefined;
  private readonly pins: PinSet;
  private readonly beganAtMs = performance.now();
  /** Settles if the transfer turns out to be needless, or fails. */
  private readonly cutShort = Promise.withResolvers<Entry>();
  private reading: AbortController | undefined;
  /** The order that is being followed. */
  private order: MessageOf<'follow'> | undefined;
  /** Set while this transfer has the right of way. */
  private releaseDownlink: (() => void) | undefined;
  /** Every block is here, or none is needed any more. */
  private isDecided = false;
  /** A child was sent a damaged block, so the digests may not be those of the bytes on disk. */
  private isSuspect = false;
  private lastLoss = 'none could be reached';
  private callerCount = 0;
  private unwantedMs = 0;
  private stalledMs = 0;

  constructor(
    readonly request: FileRequest,
    private readonly context: TransferContext,
  ) {
    const { store, control, client, pool } = context;
    const sizeBytes = request.origin?.sizeBytes ?? request.sizeBytes;
    this.pins = store.pins.open(request.replica ? 'peer' : 'task');
    this.staging = store.stage(request.fileName, request.label, sizeBytes, request.key);
    this.staging.reservation.revoked.addEventListener('abort', () =>
      this.fail(this.staging.reservation.revoked.reason),
    );
    this.file = new ArrivingFile(this.staging, pool);
    this.stats = { doneBytes: this.file.receivedBytes, sizeBytes, bytesFrom: {}, wasNeedless: false };
    this.subscriptions =
      client &&
      new Subscriptions(client, this.file, {
        block: (parent, block) => this.acceptFromPeer(parent, block),
        trickled: () => this.trickled(),
        timed: (parent, sample) => this.releaseDownlink && this.participant.timed(parent, sample),
        ended: (content) => this.expect(content),
        failed: (parent, error) => this.lostParent(parent, error),
      });
    this.staging.reservation.setYielding(request.replica !== undefined);
    if (request.replica !== 'later') this.hurry();
    this.participant = control.participate(request.key, this);
    this.result = this.run();
    this.result.catch(() => {}); // Callers see it through `wait`, and there may be none left.
  }

  get sizeBytes(): number | undefined {
    return this.stats.sizeBytes;
  }

  get blocks(): number {
    return this.file.prefixBlocks;
  }

  get isReading(): boolean {
    return this.reading !== undefined;
  }

  /** "origin", or its parents' addresses. */
  get parents(): string[] {
    return this.reading ? ['origin'] : [...new Set(this.order?.parents.map(formatAddress))];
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

  /** A task here wants the file too, so its room is no longer a replica's. */
  claimForTask(): void {
    this.staging.reservation.setYielding(false);
  }

  /** Somebody is waiting for these blocks, here or further down, so they no longer give way on the links. */
  hurry(): void {
    if (this.releaseDownlink || this.isDecided) return;
    this.releaseDownlink = this.context.downlink.claim();
    this.subscriptions?.close();
    if (this.order) this.follow(this.order);
  }

  suspect(): void {
    this.isSuspect = true;
  }

  /** Ends the transfer if the store has a sound copy under the key. Resolves with whether it has ended. */
  async useStored(key: string): Promise<boolean> {
    try {
      const entry = !this.isDecided && (await this.context.store.files.find(key, this.pins));
      if (entry) this.cutShort.resolve(entry);
      return Boolean(entry) || this.isDecided;
    } catch (error) {
      this.fail(error);
      return true;
    }
  }

  read(): void {
    if (this.reading || this.isDecided || !this.request.origin) return;
    this.order = undefined;
    this.subscriptions?.close();
    const reading = new AbortController();
    this.reading = reading;
    this.readOrigin(this.request.origin, reading.signal).catch((error) => {
      if (!reading.signal.aborted) this.fail(error);
    });
  }

  follow(order: MessageOf<'follow'>): void {
    if (this.isDecided) return;
    this.stopReading();
    this.order = order;
    const { content } = order;
    this.stats.sizeBytes ??= content?.sizeBytes;
    if (!content || !this.context.store.catalog.entries.has(content.cid)) {
      this.subscriptions?.follow(order, this.stats.sizeBytes, !this.releaseDownlink);
      return;
    }
    // The same bytes are here already, under another URI.
    void this.useStored(content.cid).then((ended) => !ended && this.order === order && this.follow(order));
  }

  abort(code: ErrorCode): void {
    const { key, label } = this.request;
    if (code === 'PEER_FAILED') this.fail(new DcacheError(code, `cannot get ${label} from any peer: ${this.lastLoss}`));
    else if (isCidKey(key)) this.fail(nobodyHas(this.request));
    else if (code === 'CHANGED') this.fail(new DcacheError(code, `${label} changed while it was being read`));
    else this.fail(new DcacheError(code, `other nodes tried to read ${label}, and failed: ${describeCode(code)}`));
  }

  fail(error: unknown): void {
    this.cutShort.reject(error);
  }

  private async run(): Promise<Entry> {
    const { store, control } = this.context;
    const stopChecking = every(systemClock, CHECK_MS, () => this.check());
    try {
      const outcome = await Promise.race([this.file.complete(), this.cutShort.promise]);
      this.isDecided = true;
      const entry = 'names' in outcome ? outcome : await this.publish(outcome);
      this.stats.wasNeedless = entry === outcome;
      store.catalog.addKey(entry, this.request.key);
      control.finish(this.participant, contentOf(entry), this.request.replica !== undefined);
      this.end();
      if (this.stats.wasNeedless) await this.discard(new Error('the file is here already'));
      return entry;
    } catch (cause) {
      const error = classify(cause, `cannot store ${this.request.label}`);
      control.giveUp(this.participant, this.isReading && this.unwantedMs === 0 ? error.code : undefined);
      this.end();
      await unlessAborted(this.discard(error), AbortSignal.timeout(CLEAN_UP_WAIT_MS)).catch(() => {});
      throw error;
    } finally {
      stopChecking();
      // By then each caller has pinned the entry for itself.
      setImmediate(this.pins.release);
    }
  }

  private async publish(content: Content): Promise<Entry> {
    const { key, label } = this.request;
    if (isCidKey(key) && content.cid !== key)
      throw new DcacheError('PEER_FAILED', `peers sent other bytes for ${label}`);
    const { files } = this.context.store;
    const entry = await files.publish(this.staging, content, this.file.manifest, this.pins);
    if (!this.isSuspect || (await files.rehash(entry))) return entry;
    throw new DcacheError('DISK', `${label} was damaged on this node's disk while it arrived`);
  }

  private end(): void {
    this.isDecided = true;
    this.releaseDownlink?.();
    this.stopReading();
    this.subscriptions?.close();
    this.context.ended();
  }

  private async discard(reason: Error): Promise<void> {
    await this.file.fail(reason);
    await this.staging.end(false);
  }

  /** Goes on from the blocks that are here, so taking over from another reader repeats little. */
  private async readOrigin(origin: OriginFile, signal: AbortSignal): Promise<void> {
    if (origin.version === undefined && this.file.receivedBytes > 0) {
      throw new DcacheError(
        'CHANGED',
        `${this.request.label} has no version, so an interrupted read cannot be resumed`,
      );
    }
    // Finding that there is no room must cost the origin nothing.
    await this.staging.writer(0);
    const chunks = origin.read(this.file.prefixBytes, signal);
    for await (const block of cutIntoBlocks(chunks, this.file.prefixBlocks, this.context.pool)) {
      signal.throwIfAborted();
      await this.accept('origin', block);
    }
    this.stats.bytesFrom.origin ??= 0;
    await this.file.seal();
  }

  private stopReading(): void {
    this.reading?.abort('the read is no longer wanted');
    this.reading = undefined;
  }

  private acceptFromPeer(parent: Peer, block: Block): Promise<void> | undefined {
    const backlog = this.accept(formatAddress(parent), block);
    return this.releaseDownlink ? backlog : (backlog ?? this.context.downlink.giveWay());
  }

  private accept(source: string, block: Block): Promise<void> | undefined {
    this.stats.bytesFrom[source] = (this.stats.bytesFrom[source] ?? 0) + block.lengthBytes;
    this.stalledMs = 0;
    const backlog = this.file.put(block);
    this.stats.doneBytes = this.file.receivedBytes;
    this.participant.progressed(block.lengthBytes);
    return backlog;
  }

  /** A block that is still trickling in is progress too. */
  private trickled(): void {
    this.stalledMs = 0;
  }

  private expect(content: Content): void {
    try {
      this.file.expect(content);
    } catch (error) {
      this.fail(error);
    }
  }

  private lostParent(parent: Peer, error: unknown): void {
    if (this.isDecided) return;
    this.lastLoss = `no blocks from ${formatAddress(blockAddress(parent))}: ${messageOf(error)}`;
    this.context.log.warn({ key: this.request.key }, this.lastLoss);
    this.participant.lostParent(parent, error instanceof DamagedBlock);
  }

  private check(): void {
    this.unwantedMs = this.callerCount > 0 || this.file.hasReaders ? 0 : this.unwantedMs + CHECK_MS;
    this.stalledMs = this.isReading ? 0 : this.stalledMs + CHECK_MS;
    const { label } = this.request;
    if (this.unwantedMs > MAX_UNWANTED_MS) this.fail(new DcacheError('TIMEOUT', `nobody was waiting for ${label}`));
    if (this.file.writingMs > WRITE_TIMEOUT_MS)
      this.fail(new DcacheError('DISK', `the cache's disk has hung on ${label}`));
    if (this.stalledMs > NO_PROGRESS_TIMEOUT_MS) {
      const coordinator = formatAddress(this.participant.coordinator);
      this.fail(
        new DcacheError('TIMEOUT', `peers sent nothing of ${label} for 5 minutes; its coordinator is ${coordinator}`),
      );
    }
  }
}

export function nobodyHas({ label }: FileRequest): DcacheError {
  return new DcacheError('NOT_FOUND', `no node in the cluster has ${label}`);
}
