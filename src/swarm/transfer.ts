/** One file on its way to this node: carries out the coordinator's orders, and publishes the result. */
import type { Logger } from 'pino';
import { type Block, type BlockPool, cutIntoBlocks } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import { every, systemClock } from '../model/clock.ts';
import { classify, DcacheError, type ErrorCode, messageOf } from '../model/errors.ts';
import { unlessAborted } from '../model/waiting.ts';
import { blockAddress, formatAddress, type Peer } from '../net/address.ts';
import type { BlockClient } from '../net/block-client.ts';
import type { MessageOf } from '../net/messages.ts';
import type { OriginFile } from '../origin/origin.ts';
import { ArrivingFile } from '../store/arriving-file.ts';
import { contentOf } from '../store/catalog.ts';
import type { Entry } from '../store/entry.ts';
import type { Hold } from '../store/pins.ts';
import type { Staging } from '../store/staging.ts';
import type { Store } from '../store/store.ts';
import type { ControlPlane } from './control-plane.ts';
import { isCidKey } from './keys.ts';
import type { Participant, Worker } from './participant.ts';
import { Subscriptions } from './subscriptions.ts';

const CHECK_MS = 1000;
/** A transfer that no caller and no child wants ends after this long. A caller that retries at once finds it running. */
const MAX_UNWANTED_MS = 3000;
/** The last resort. Every known way to stall, a reader's retries included, has a shorter deadline of its own. */
const NO_PROGRESS_TIMEOUT_MS = 5 * 60_000;
/** After this many parents in a row gave nothing, the fault is likely to be this node's or the network's. */
const MAX_USELESS_PARENTS = 6;

export interface Wanted {
  readonly key: string;
  /** Names the file in errors. */
  readonly label: string;
  readonly fileName: string;
  /** Unset for a CID. */
  readonly origin?: OriginFile;
  /** For a CID, if it is known. */
  readonly sizeBytes?: number;
}

export interface TransferContext {
  readonly control: ControlPlane;
  readonly store: Store;
  readonly pool: BlockPool;
  /** Unset on an agent that has no peers. */
  readonly client: BlockClient | undefined;
  readonly log: Logger;
  /** Called in the same step in which the transfer leaves the plan. */
  ended(): void;
}

export class Transfer implements Worker {
  readonly file: ArrivingFile;
  /** Bytes taken from "origin" and from each peer's address. */
  readonly bytesFrom: Record<string, number> = {};
  readonly result: Promise<Entry>;
  sizeBytes: number | undefined;
  /** The bytes turned out to be here already, under another key. */
  wasNeedless = false;
  private readonly staging: Staging;
  private readonly participant: Participant;
  private readonly subscriptions: Subscriptions | undefined;
  private readonly hold: Hold;
  /** Settles if the transfer turns out to be needless, or fails. */
  private readonly cutShort = Promise.withResolvers<Entry>();
  private reading: AbortController | undefined;
  private hasEnded = false;
  private callerCount = 0;
  private uselessParents = 0;
  private unwantedMs = 0;
  private stalledMs = 0;

  constructor(
    readonly wanted: Wanted,
    private readonly context: TransferContext,
  ) {
    const { store, control, client, pool } = context;
    this.sizeBytes = wanted.origin?.sizeBytes ?? wanted.sizeBytes;
    this.hold = store.pins.hold();
    this.staging = store.stage(wanted.fileName, wanted.label, this.sizeBytes);
    this.staging.claim.revoked.addEventListener('abort', () => this.fail(this.staging.claim.revoked.reason));
    this.file = new ArrivingFile(this.staging, pool);
    this.subscriptions =
      client &&
      new Subscriptions(client, this.file, {
        block: (parent, block) => this.acceptFromPeer(parent, block),
        ended: (content) => this.expect(content),
        failed: (parent, error) => this.lostParent(parent, error),
      });
    this.participant = control.participate(wanted.key, this);
    this.result = this.run();
    this.result.catch(() => {}); // Callers see it through `wait`, and there may be none left.
  }

  get blocks(): number {
    return this.file.prefixBlocks;
  }

  get isReading(): boolean {
    return this.reading !== undefined;
  }

  /** Pins the entry for the caller. A caller that gives up stops nothing that others need. */
  async wait(hold: Hold, signal: AbortSignal): Promise<Entry> {
    this.callerCount++;
    try {
      const entry = await unlessAborted(this.result, signal);
      hold.add(entry.cid);
      return entry;
    } finally {
      this.callerCount--;
    }
  }

  read(): void {
    if (this.reading || !this.wanted.origin) return;
    this.subscriptions?.close();
    const reading = new AbortController();
    this.reading = reading;
    this.readOrigin(this.wanted.origin, reading.signal).catch((error) => {
      if (!reading.signal.aborted) this.fail(error);
    });
  }

  follow(order: MessageOf<'follow'>): void {
    this.stopReading();
    const { content } = order;
    this.sizeBytes ??= content?.sizeBytes;
    if (!content || !this.context.store.catalog.entries.has(content.cid)) {
      this.subscriptions?.follow(order);
      return;
    }
    // The same bytes are here already, under another URI.
    this.context.store.files.find(content.cid, this.hold).then(
      (entry) => (entry ? this.cutShort.resolve(entry) : this.hasEnded || this.follow(order)),
      (error) => this.fail(error),
    );
  }

  abort(code: ErrorCode): void {
    const { key, label } = this.wanted;
    if (isCidKey(key)) this.fail(new DcacheError('NOT_FOUND', `no node in the cluster has ${label}`));
    else if (code === 'CHANGED') this.fail(new DcacheError(code, `${label} changed while it was being read`));
    else
      this.fail(
        new DcacheError(code, `other nodes tried to read ${label} and failed with ${code}; their logs say why`),
      );
  }

  fail(error: unknown): void {
    this.cutShort.reject(error);
  }

  private async run(): Promise<Entry> {
    const { store, control } = this.context;
    const stopChecking = every(systemClock, CHECK_MS, () => this.check());
    try {
      const outcome = await Promise.race([this.file.complete(), this.cutShort.promise]);
      const entry = 'names' in outcome ? outcome : await this.publish(outcome);
      this.wasNeedless = entry === outcome;
      store.catalog.addKey(entry, this.wanted.key);
      control.finish(this.participant, contentOf(entry));
      this.end();
      if (this.wasNeedless) await this.discard(new Error('the file is here already'));
      return entry;
    } catch (cause) {
      const error = classify(cause, `cannot store ${this.wanted.label}`);
      control.giveUp(this.participant, this.isReading && this.unwantedMs === 0 ? error.code : undefined);
      this.end();
      await this.discard(error);
      throw error;
    } finally {
      stopChecking();
      // By then each caller has pinned the entry for itself.
      setImmediate(this.hold.release);
    }
  }

  private publish(content: Content): Promise<Entry> {
    const { key, label } = this.wanted;
    if (isCidKey(key) && content.cid !== key)
      throw new DcacheError('PEER_FAILED', `peers sent other bytes for ${label}`);
    return this.context.store.files.publish(this.staging, content, this.file.manifest, this.hold);
  }

  private end(): void {
    this.hasEnded = true;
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
    // Finding that there is no room must cost the origin nothing.
    await this.staging.writer(0);
    const chunks = origin.read(this.file.prefixBytes, signal);
    for await (const block of cutIntoBlocks(chunks, this.file.prefixBlocks, this.context.pool)) {
      signal.throwIfAborted();
      await this.accept('origin', block);
    }
    this.bytesFrom.origin ??= 0;
    await this.file.seal();
  }

  private stopReading(): void {
    this.reading?.abort();
    this.reading = undefined;
  }

  private acceptFromPeer(parent: Peer, block: Block): Promise<void> | undefined {
    this.uselessParents = 0;
    return this.accept(formatAddress(parent), block);
  }

  private accept(source: string, block: Block): Promise<void> | undefined {
    this.bytesFrom[source] = (this.bytesFrom[source] ?? 0) + block.lengthBytes;
    this.stalledMs = 0;
    const backlog = this.file.put(block);
    this.participant.progressed();
    return backlog;
  }

  private expect(content: Content): void {
    try {
      this.file.expect(content);
    } catch (error) {
      this.fail(error);
    }
  }

  private lostParent(parent: Peer, error: unknown): void {
    const reason = `no blocks from ${formatAddress(blockAddress(parent))}: ${messageOf(error)}`;
    this.context.log.warn({ key: this.wanted.key }, reason);
    if (++this.uselessParents < MAX_USELESS_PARENTS) this.participant.lostParent(parent);
    else
      this.fail(
        new DcacheError('PEER_FAILED', `cannot get ${this.wanted.label} from any peer; at the last try, ${reason}`),
      );
  }

  private check(): void {
    this.unwantedMs = this.callerCount > 0 || this.file.hasReaders ? 0 : this.unwantedMs + CHECK_MS;
    this.stalledMs = this.isReading ? 0 : this.stalledMs + CHECK_MS;
    const { label } = this.wanted;
    if (this.unwantedMs > MAX_UNWANTED_MS) this.fail(new DcacheError('TIMEOUT', `nobody was waiting for ${label}`));
    if (this.stalledMs > NO_PROGRESS_TIMEOUT_MS) {
      const coordinator = formatAddress(this.participant.coordinator);
      this.fail(
        new DcacheError('TIMEOUT', `peers sent nothing of ${label} for 5 minutes; its coordinator is ${coordinator}`),
      );
    }
  }
}
