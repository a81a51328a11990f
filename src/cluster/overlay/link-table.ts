/** Batches the messages for each of this agent's control links, and knows which links are open, silent or idle. */
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { LinkMessage } from '../link-messages.ts';
import type { MemberList } from '../membership/member-list.ts';
import type { Platform } from '../platform.ts';

/** A write costs as much as a dozen messages, so a busy link gets one only this often. */
const BATCH_MS = 2;
/** The larger a job, the longer all of its coordinator's links are busy at once. */
const BATCH_MS_PER_MEMBER = 0.002;
/** Every message is answered this soon, if only by an `ack`. */
const ACK_DELAY_MS = 50;
/** A peer that has owed an answer for this long is not chosen as a relay. */
const OVERDUE_MS = 250;
/** Counting beats instead of time keeps an agent that was itself paused from probing its peers. */
const MAX_SILENT_BEATS = 1;
const MAX_IDLE_BEATS = 3;

interface Link {
  readonly peer: Peer;
  readonly writing: Alarm;
  readonly acking: Alarm;
  unsent: LinkMessage[];
  writtenAtMs: number;
  /** This is set if something has come over the link, and the link has not broken since. */
  connection: object | undefined;
  /** When the first message that the peer has yet to answer was written. */
  unackedSinceMs: number | undefined;
  silentBeats: number;
  idleBeats: number;
}

export class LinkTable {
  private readonly links = new Map<string, Link>();

  constructor(
    private readonly platform: Platform,
    private readonly memberList: MemberList,
  ) {}

  send(to: Peer, message: LinkMessage): void {
    const link = this.use(to);
    const nowMs = this.platform.clock.nowMs();
    link.unsent.push(message);
    link.unackedSinceMs ??= nowMs;
    const batchMs = BATCH_MS + BATCH_MS_PER_MEMBER * this.memberList.living.size;
    link.writing.ensure(link.writtenAtMs + batchMs - nowMs, () => this.write(link));
  }

  received(from: Peer, message: LinkMessage): void {
    const link = this.use(from);
    link.connection ??= {};
    link.unackedSinceMs = link.unsent.length > 0 ? this.platform.clock.nowMs() : undefined;
    link.silentBeats = 0;
    if (message.type !== 'ack') link.acking.ensure(ACK_DELAY_MS, () => this.write(link));
  }

  isOpen(id: string): boolean {
    return this.connectionTo(id) !== undefined;
  }

  /** Returns an object that identifies the open connection. It is another object after the link has broken. */
  connectionTo(id: string): object | undefined {
    return this.links.get(id)?.connection;
  }

  isOverdue(id: string): boolean {
    return this.platform.clock.nowMs() - (this.links.get(id)?.unackedSinceMs ?? Infinity) > OVERDUE_MS;
  }

  /** Whether the peer has owed an answer for a whole beat, or has refused a dial. */
  isSilent(id: string): boolean {
    return (this.links.get(id)?.silentBeats ?? 0) > MAX_SILENT_BEATS;
  }

  refused({ id }: Peer): void {
    const link = this.links.get(id);
    if (link) link.silentBeats = Infinity;
  }

  /** What was written may be lost. What was not goes out on a new link. */
  broke({ id }: Peer): void {
    const link = this.links.get(id);
    if (!link) return;
    link.connection = undefined;
    if (link.unsent.length === 0) this.forget(id);
  }

  close(peer: Peer): void {
    this.forget(peer.id);
    this.platform.disconnect(peer);
  }

  /** Closes the idle links that are not to be kept, and returns the peers that have been silent for too long. */
  beat(keeps: (peer: Peer) => boolean): Peer[] {
    const silent: Peer[] = [];
    for (const link of this.links.values()) {
      if (link.unackedSinceMs !== undefined) {
        if (++link.silentBeats > MAX_SILENT_BEATS) silent.push(link.peer);
      } else if (++link.idleBeats > MAX_IDLE_BEATS && !keeps(link.peer)) this.close(link.peer);
    }
    return silent;
  }

  /** Writes what is waiting, and no more after that. */
  stop(): void {
    for (const [id, link] of this.links) {
      if (link.unsent.length > 0) this.write(link);
      this.forget(id);
    }
  }

  private use(peer: Peer): Link {
    const { clock } = this.platform;
    const link = this.links.get(peer.id) ?? {
      peer,
      writing: new Alarm(clock),
      acking: new Alarm(clock),
      unsent: [],
      writtenAtMs: -Infinity,
      connection: undefined,
      unackedSinceMs: undefined,
      silentBeats: 0,
      idleBeats: 0,
    };
    this.links.set(peer.id, link);
    link.idleBeats = 0;
    return link;
  }

  private write(link: Link): void {
    const messages: LinkMessage[] = link.unsent.length > 0 ? link.unsent : [{ type: 'ack' }];
    link.unsent = [];
    link.writtenAtMs = this.platform.clock.nowMs();
    link.writing.clear();
    link.acking.clear();
    this.platform.transmit(link.peer, messages);
  }

  private forget(id: string): void {
    this.links.get(id)?.writing.clear();
    this.links.get(id)?.acking.clear();
    this.links.delete(id);
  }
}
