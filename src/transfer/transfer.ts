/** One file on its way to this node. It turns the coordinator's orders into commands for the data plane, and reports back. */
import { describeCode, type ErrorCode } from '../api/errors.ts';
import { blockAddress, formatAddress } from '../cluster/address.ts';
import type { Content } from '../content/manifest.ts';
import type { ControlPlane } from '../scheduler/control-plane.ts';
import { isCidKey } from '../scheduler/keys.ts';
import type { OrderHandler, Participant } from '../scheduler/node/participant.ts';
import type { MessageOf, TakeRequest } from '../scheduler/scheduler-messages.ts';
import { type DataEvent, type DataPlane, type Failure, type Progress, TICK_MS } from './data-plane.ts';
import { Subscriptions } from './subscriptions.ts';

/** A transfer that no caller and no child wants ends after this long. A caller that retries at once finds it running. */
const MAX_UNWANTED_MS = 3000;
/** This is the last resort. Every known way to stall has a shorter deadline of its own, and so have a reader's retries. */
const NO_PROGRESS_TIMEOUT_MS = 5 * 60_000;
/** A write may first have to wait for a large eviction. */
const WRITE_TIMEOUT_MS = 2 * 60_000;

export interface TransferSpec {
  readonly key: string;
  /** Names the file in errors. */
  readonly label: string;
  readonly sizeBytes?: number;
  /** A CID has no origin. A read can be resumed only under a version. */
  readonly origin?: { readonly version?: string };
  /** A `later` replica yields to tasks on the links. */
  readonly replica?: TakeRequest['replica'];
  /** This node offers to read one job's files one by one, and any other file at once. */
  readonly job?: string;
  /** The blocks that an earlier run of the agent left. */
  readonly resumedBlocks: number;
}

export class Transfer implements OrderHandler {
  sizeBytes: number | undefined;
  private phase: 'receiving' | 'publishing' | 'ended' = 'receiving';
  private progress: Progress;
  private readonly participant: Participant;
  private readonly subscriptions: Subscriptions;
  /** The order that is being followed, or the id of the read. At most one of them is set. */
  private order: MessageOf<'follow'> | undefined;
  private readId: number | undefined;
  private lastId = 0;
  private isBackground = true;
  private lastParentFailure = 'none could be reached';
  private unwantedMs = 0;
  private stalledMs = 0;

  constructor(
    private readonly spec: TransferSpec,
    private readonly control: ControlPlane,
    private readonly plane: DataPlane,
  ) {
    this.sizeBytes = spec.sizeBytes;
    this.progress = { prefixBlocks: spec.resumedBlocks, scatteredBlocks: 0 };
    this.subscriptions = new Subscriptions(plane, () => ++this.lastId);
    if (spec.replica !== 'later') this.promote();
    this.participant = control.participate(spec.key, this);
  }

  get job(): string | undefined {
    return this.spec.origin && this.spec.job;
  }

  get blocks(): number {
    return this.progress.prefixBlocks;
  }

  get isReading(): boolean {
    return this.readId !== undefined;
  }

  /** "origin", or its parents' addresses. */
  get parents(): string[] {
    return this.isReading ? ['origin'] : [...new Set(this.order?.parents.map(formatAddress))];
  }

  read(): void {
    const { origin, label } = this.spec;
    if (this.phase !== 'receiving' || this.isReading || !origin) return;
    this.order = undefined;
    this.subscriptions.cancelAll();
    this.readId = ++this.lastId;
    if (origin.version === undefined && this.blocks + this.progress.scatteredBlocks > 0)
      this.fail({ code: 'CHANGED', message: `${label} has no version, so an interrupted read cannot be resumed` });
    else this.plane.send({ type: 'read', id: this.readId, maxConnections: this.participant.maxConnections });
  }

  follow(order: MessageOf<'follow'>): void {
    if (this.phase !== 'receiving') return;
    if (this.readId !== undefined) this.plane.send({ type: 'cancel', id: this.readId });
    this.readId = undefined;
    this.order = order;
    const { content } = order;
    this.sizeBytes ??= content?.sizeBytes;
    // The same bytes may be here already, under another URI.
    if (content && this.control.announcer.contentOf(content.cid)) this.lookUp(content.cid);
    else this.subscribe();
  }

  abort(code: ErrorCode): void {
    const { key, label } = this.spec;
    if (code === 'PEER_FAILED')
      this.fail({ code, message: `cannot get ${label} from any peer: ${this.lastParentFailure}` });
    else if (isCidKey(key)) this.fail(nobodyHas(label));
    else if (code === 'CHANGED') this.fail({ code, message: `${label} changed while it was being read` });
    else this.fail({ code, message: `other nodes tried to read ${label}, and failed: ${describeCode(code)}` });
  }

  /** Somebody is waiting for these blocks, here or further down, so they no longer yield on the links. */
  promote(): void {
    if (this.phase !== 'receiving' || !this.isBackground) return;
    this.isBackground = false;
    this.plane.send({ type: 'promote' });
    this.subscriptions.cancelAll();
    if (this.order) this.follow(this.order);
  }

  /** Ends the transfer if the cache has a sound copy under the key. */
  lookUp(key: string): void {
    if (this.phase === 'receiving') this.plane.send({ type: 'lookUp', key });
  }

  handle(event: DataEvent): void {
    if (this.phase === 'ended') return;
    switch (event.type) {
      case 'progress':
        this.progress = event;
        this.stalledMs = 0;
        this.participant.progressed(event.bytes);
        break;
      case 'timed': {
        const parent = this.subscriptions.parentOf(event.id);
        if (parent && this.phase === 'receiving' && !this.isBackground) this.participant.timed(parent, event.sample);
        break;
      }
      case 'parentFailed':
        this.parentFailed(event);
        break;
      case 'complete':
        this.publish(event.content);
        break;
      case 'stored':
        this.finish(event.content);
        break;
      case 'notFound':
        this.subscribe();
        break;
      case 'failed':
        this.fail(event.failure);
        break;
      case 'publishFailed':
        this.giveUp(event.failure);
        break;
      case 'tick':
        this.checkDeadlines(event);
        break;
    }
  }

  private subscribe(): void {
    if (this.phase !== 'receiving' || !this.order) return;
    this.subscriptions.follow(this.order, this.sizeBytes, this.progress.scatteredBlocks, this.isBackground);
  }

  private parentFailed({ id, reason, damaged }: Extract<DataEvent, { type: 'parentFailed' }>): void {
    const parent = this.subscriptions.parentOf(id);
    if (!parent || this.phase !== 'receiving') return;
    this.subscriptions.cancel(id);
    this.lastParentFailure = `no blocks from ${formatAddress(blockAddress(parent))}: ${reason}`;
    this.participant.parentFailed(parent, damaged);
  }

  private publish(content: Content): void {
    const { key, label } = this.spec;
    if (isCidKey(key) && content.cid !== key)
      this.fail({ code: 'PEER_FAILED', message: `peers sent other bytes for ${label}` });
    if (this.phase !== 'receiving') return;
    this.phase = 'publishing';
    this.plane.send({ type: 'publish', content });
  }

  private finish(content: Content): void {
    this.phase = 'ended';
    this.control.finish(this.participant, content, this.spec.replica !== undefined);
    this.plane.send({ type: 'close' });
  }

  /** A file that is already being published is left to finish. */
  private fail(failure: Failure): void {
    if (this.phase === 'receiving') this.giveUp(failure);
  }

  private giveUp(failure: Failure): void {
    this.phase = 'ended';
    // A read that nobody wants any more says nothing about the origin.
    this.control.giveUp(this.participant, this.isReading && this.unwantedMs === 0 ? failure.code : undefined);
    this.plane.send({ type: 'close', failure });
  }

  private checkDeadlines({ isWanted, writingMs }: Extract<DataEvent, { type: 'tick' }>): void {
    const { label } = this.spec;
    this.unwantedMs = isWanted ? 0 : this.unwantedMs + TICK_MS;
    // A deferred file waits only for reads that make progress.
    this.stalledMs = this.isReading || this.participant.isDeferred ? 0 : this.stalledMs + TICK_MS;
    if (this.unwantedMs > MAX_UNWANTED_MS) this.fail({ code: 'TIMEOUT', message: `nobody was waiting for ${label}` });
    if (writingMs > WRITE_TIMEOUT_MS) this.fail({ code: 'DISK', message: `the cache's disk has hung on ${label}` });
    if (this.stalledMs > NO_PROGRESS_TIMEOUT_MS) {
      const coordinator = formatAddress(this.participant.coordinator);
      this.fail({
        code: 'TIMEOUT',
        message: `peers sent nothing of ${label} for 5 minutes; its coordinator is ${coordinator}`,
      });
    }
  }
}

export function nobodyHas(label: string): Failure {
  return { code: 'NOT_FOUND', message: `no node in the cluster has ${label}` };
}
