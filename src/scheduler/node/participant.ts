/** One node's dealings with a key's coordinator, from joining to leaving. The bytes are somebody else's job. */

import type { ErrorCode } from '../../api/errors.ts';
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { CoordinatorMessage, MessageOf, Pace, ParticipantMessage } from '../../cluster/messages.ts';
import type { Environment, View } from '../../cluster/view.ts';
import { BLOCK_BYTES } from '../../content/block.ts';
import { waveLeadBlocks } from '../coordinator/plan.ts';
import { PaceMeter, reportSpreadMs, type Sample } from './block-latency.ts';

/** Long enough for a coordinator that is still joining the cluster. */
const ANSWER_TIMEOUT_MS = 10_000;
/** Agents whose member lists differ can send a node back and forth until the news has spread. */
const REDIRECT_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;

/** What a participant directs. */
export interface Worker {
  readonly sizeBytes: number | undefined;
  /** How many blocks from the start it has. */
  readonly blocks: number;
  readonly isReading: boolean;
  read(): void;
  follow(order: MessageOf<'follow'>): void;
  /** The coordinator has given the transfer up. */
  abort(code: ErrorCode): void;
}

export class Participant {
  /** This agent itself, until it has joined. */
  coordinator: Peer;
  private readonly alarm: Alarm;
  /** By parent. */
  private readonly meters = new Map<string, PaceMeter>();
  private readonly unreported = new Map<string, Pace>();
  private readonly reporting: Alarm;
  /** What this node has taken of other files meanwhile. */
  private otherBlocks = 0;
  private redirects = 0;
  private isJoining = true;
  private leadsOpenWave = false;

  constructor(
    readonly key: string,
    private readonly worker: Worker,
    private readonly env: Environment,
    private readonly view: View,
    /** All of this node's, by key. */
    private readonly participants: ReadonlyMap<string, Participant>,
  ) {
    this.alarm = new Alarm(env.clock);
    this.reporting = new Alarm(env.clock);
    this.coordinator = env.self;
  }

  join(coordinator = this.view.coordinatorOf(this.key)): void {
    this.coordinator = coordinator;
    this.isJoining = true;
    this.meters.clear();
    const { blocks, sizeBytes, isReading: reading } = this.worker;
    this.request({ type: 'join', key: this.key, blocks, reading, sizeBytes });
  }

  receive(from: Peer, message: ParticipantMessage): void {
    if (from.id !== this.coordinator.id) {
      // Two coordinators that each counted on the other's nodes could make them wait for each other.
      if (message.type === 'read' || message.type === 'follow')
        this.env.send(from, { type: 'leave', keys: [this.key] });
      return;
    }
    this.alarm.clear();
    this.isJoining = message.type === 'moved';
    switch (message.type) {
      case 'wait':
        break;
      case 'moved':
        if (!this.view.objectTo(message.to, from)) this.coordinator = message.to;
        this.alarm.set(Math.min(MAX_BACKOFF_MS, REDIRECT_BACKOFF_MS * this.redirects++), () =>
          this.join(this.coordinator),
        );
        break;
      case 'dropped':
        this.join(this.coordinator);
        break;
      case 'read':
        this.leadsOpenWave = true;
        this.worker.read();
        break;
      case 'follow':
        this.leadsOpenWave = message.leadsWave;
        for (const parent of this.meters.keys())
          if (!message.parents.some(({ id }) => id === parent)) this.meters.delete(parent);
        this.worker.follow(message);
        break;
      case 'abort':
        this.worker.abort(message.code);
        break;
    }
  }

  progressed(bytes: number): void {
    for (const other of this.participants.values()) if (other !== this) other.otherBlocks += bytes / BLOCK_BYTES;
    if (!this.leadsOpenWave || this.worker.blocks < waveLeadBlocks(this.worker.sizeBytes)) return;
    this.leadsOpenWave = false;
    this.env.send(this.coordinator, { type: 'ahead', key: this.key });
  }

  timed(parent: Peer, sample: Sample): void {
    if (!this.meters.has(parent.id)) this.meters.set(parent.id, new PaceMeter(this.otherBlocks));
    const load = { transfers: this.participants.size, otherBlocks: this.otherBlocks };
    const pace = this.meters.get(parent.id)?.add(sample, this.env.clock.nowMs(), load);
    if (!pace) return;
    this.unreported.set(parent.id, pace);
    this.reporting.ensure(this.env.random() * reportSpreadMs(this.view.memberCount), () => this.report());
  }

  /** Asks for another parent. A node never turns to the origin by itself: that would make N reads of one death. */
  lostParent(parent: Peer, damaged: boolean): void {
    const lost = { type: 'lost', key: this.key, parent: parent.id, damaged } as const;
    // A coordinator that has yet to answer a join may be slow for good reasons, and its order will mend this too.
    if (this.isJoining) this.env.send(this.coordinator, lost);
    else this.request(lost);
    this.view.probe(this.coordinator);
  }

  memberDied(member: Peer): void {
    if (member.id === this.coordinator.id) this.join();
  }

  /** Ends the participation with a last word. */
  end(message?: CoordinatorMessage): void {
    this.alarm.clear();
    this.reporting.clear();
    if (message) this.env.send(this.coordinator, message);
  }

  private report(): void {
    const edges = Array.from(this.unreported, ([parent, pace]) => ({ parent, pace }));
    this.unreported.clear();
    this.env.send(this.coordinator, { type: 'pace', key: this.key, edges });
  }

  private request(message: CoordinatorMessage): void {
    const { coordinator } = this;
    this.env.send(coordinator, message);
    this.alarm.set(ANSWER_TIMEOUT_MS, () => {
      // A suspicion that is news starts the next join by itself.
      if (!this.view.suspect(coordinator)) this.join();
    });
  }
}
