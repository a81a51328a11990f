/** Carries on one node's exchange with a key's coordinator, from joining to leaving. It hands the orders to a transfer. */

import type { ErrorCode } from '../../api/errors.ts';
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import { BLOCK_BYTES } from '../../content/block.ts';
import { cohortLeadBlocks } from '../coordinator/plan.ts';
import { isCidKey } from '../keys.ts';
import type { BlockLatency, CoordinatorMessage, Environment, MessageOf, Order } from '../scheduler-messages.ts';
import { COORDINATOR_TIMEOUT_MS, RESTART_MS } from '../timing.ts';
import { LatencyMeter, reportSpreadMs, type Sample } from './block-latency.ts';
import type { Departures } from './departures.ts';
import type { JobFile, JobReads, Jobs } from './job-reads.ts';

/** While a CID that nobody has may yet turn up, the coordinator is asked this often. */
const ASK_AGAIN_MS = 500;
/** Agents whose member lists differ can send a node back and forth until the lists agree. */
const REDIRECT_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;

export interface OrderHandler {
  readonly sizeBytes: number | undefined;
  /** Names the job, if the file is one of several that this node asked for together. It never leaves the node. */
  readonly job: string | undefined;
  /** How many blocks from the start it has. */
  readonly blocks: number;
  readonly isReading: boolean;
  read(): void;
  follow(order: MessageOf<'follow'>): void;
  /** The coordinator has given the transfer up. */
  abort(code: ErrorCode): void;
}

export class Participant {
  /** Until this agent has joined the cluster, it is its own coordinator. */
  coordinator: Peer;
  private readonly alarm: Alarm;
  /** Both maps are by the parent's id. */
  private readonly meters = new Map<string, LatencyMeter>();
  private readonly unreported = new Map<string, BlockLatency>();
  private readonly reporting: Alarm;
  private readonly file: JobFile;
  private readonly job: JobReads | undefined;
  /** What this node has taken of other files meanwhile. */
  private otherBlocks = 0;
  private redirects = 0;
  private isJoining = true;
  private leadsOpenCohort = false;
  /** When this node was first told that nobody has the file. */
  private notFoundAtMs: number | undefined;

  constructor(
    readonly key: string,
    private readonly handler: OrderHandler,
    private readonly env: Environment,
    private readonly departures: Departures,
    private readonly participants: ReadonlyMap<string, Participant>,
    jobs: Jobs,
  ) {
    this.alarm = new Alarm(env.clock);
    this.reporting = new Alarm(env.clock);
    this.coordinator = env.self;
    this.file = {
      sizeBytes: handler.sizeBytes ?? 0,
      doneBytes: () => handler.blocks * BLOCK_BYTES,
      offer: () => env.send(this.coordinator, { type: 'offer', key, jobFiles: this.job?.fileCount ?? 0 }),
      demote: () => env.send(this.coordinator, { type: 'demote', key }),
    };
    this.job = handler.job === undefined ? undefined : jobs.add(handler.job, this.file);
  }

  get maxConnections(): number | undefined {
    return this.job?.maxConnectionsFor(this.file);
  }

  /** The file waits for this node's other reads, unless another node offers to read it. */
  get isDeferred(): boolean {
    return this.job?.isDeferred(this.file) ?? false;
  }

  join(coordinator = this.env.mesh.coordinatorOf(this.key)): void {
    this.coordinator = coordinator;
    this.isJoining = true;
    this.meters.clear();
    const { blocks, sizeBytes, isReading: reading } = this.handler;
    const job = this.job && { busy: this.isDeferred, jobFiles: this.job.fileCount };
    this.request({ type: 'join', key: this.key, blocks, reading, sizeBytes, ...job });
  }

  receive(from: Peer, message: Order): void {
    if (from.id !== this.coordinator.id) {
      // Two coordinators that each counted on the other's nodes could make them wait for each other.
      if (message.type === 'read' || message.type === 'follow')
        this.env.send(from, { type: 'leave', keys: [this.key] });
      return;
    }
    // This answers no request, so it ends no wait for an answer.
    if (message.type === 'demoted') {
      this.job?.demoted(this.file);
      return;
    }
    this.alarm.clear();
    this.isJoining = message.type === 'redirect';
    switch (message.type) {
      case 'wait':
        break;
      case 'redirect':
        if (!this.env.mesh.reportIfFailed(message.to, from)) this.coordinator = message.to;
        this.alarm.set(Math.min(MAX_BACKOFF_MS, REDIRECT_BACKOFF_MS * this.redirects++), () =>
          this.join(this.coordinator),
        );
        break;
      case 'notInPlan':
        this.join(this.coordinator);
        break;
      case 'read':
        this.leadsOpenCohort = true;
        this.job?.ordered(this.file, 'read');
        this.handler.read();
        break;
      case 'follow':
        this.notFoundAtMs = undefined;
        this.leadsOpenCohort = message.leadsCohort;
        for (const parent of this.meters.keys())
          if (!message.parents.some(({ id }) => id === parent)) this.meters.delete(parent);
        this.job?.ordered(this.file, 'follow');
        this.handler.follow(message);
        break;
      case 'abort':
        if (message.code === 'NOT_FOUND' && this.mayYetBeFound()) this.alarm.set(ASK_AGAIN_MS, () => this.join());
        else this.handler.abort(message.code);
        break;
    }
  }

  progressed(bytes: number): void {
    this.job?.progressed(this.file, bytes);
    for (const other of this.participants.values()) if (other !== this) other.otherBlocks += bytes / BLOCK_BYTES;
    if (!this.leadsOpenCohort || this.handler.blocks < cohortLeadBlocks(this.handler.sizeBytes)) return;
    this.leadsOpenCohort = false;
    this.env.send(this.coordinator, { type: 'closeCohort', key: this.key });
  }

  timed(parent: Peer, sample: Sample): void {
    if (!this.meters.has(parent.id)) this.meters.set(parent.id, new LatencyMeter(this.otherBlocks));
    const { memberCount } = this.env.mesh;
    const load = { transfers: this.participants.size, otherBlocks: this.otherBlocks, memberCount };
    const latency = this.meters.get(parent.id)?.add(sample, this.env.clock.nowMs(), load);
    if (!latency) return;
    this.unreported.set(parent.id, latency);
    this.reporting.ensure(this.env.random() * reportSpreadMs(memberCount), () => this.report());
  }

  /** A node never turns to the origin by itself, since one death would then become N reads. */
  parentFailed(parent: Peer, damaged: boolean): void {
    const report = { type: 'parentFailed', key: this.key, parent: parent.id, damaged } as const;
    // A coordinator that has yet to answer a join may be slow for good reasons, and its order will mend this too.
    if (this.isJoining) this.env.send(this.coordinator, report);
    else this.request(report);
    this.env.mesh.probe(this.coordinator);
  }

  memberFailed(member: Peer): void {
    if (member.id === this.coordinator.id) this.join();
  }

  end(message?: CoordinatorMessage): void {
    this.alarm.clear();
    this.reporting.clear();
    this.job?.remove(this.file);
    if (message) this.env.send(this.coordinator, message);
  }

  /** A CID's holder may be restarting or paused. Members that go later did not have the file, so the wait is bounded. */
  private mayYetBeFound(): boolean {
    const nowMs = this.env.clock.nowMs();
    this.notFoundAtMs ??= nowMs;
    const isUnstable = this.env.mesh.hasSuspects || !this.departures.isStable;
    return isCidKey(this.key) && isUnstable && nowMs - this.notFoundAtMs < RESTART_MS;
  }

  private report(): void {
    const edges = Array.from(this.unreported, ([parent, latency]) => ({ parent, latency }));
    this.unreported.clear();
    this.env.send(this.coordinator, { type: 'latency', key: this.key, edges });
  }

  private request(message: CoordinatorMessage): void {
    const { coordinator } = this;
    this.env.send(coordinator, message);
    this.alarm.set(COORDINATOR_TIMEOUT_MS, () => {
      // A new suspicion starts the next join by itself.
      if (!this.env.mesh.suspect(coordinator)) this.join();
    });
  }
}
