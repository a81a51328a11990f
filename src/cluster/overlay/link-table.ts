/** This agent's control links: gathers what is posted to each, and knows which are open, silent or idle. */
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { Post } from '../link-messages.ts';
import type { Roster } from '../membership/member-list.ts';
import type { Platform } from '../platform.ts';

/** A write costs as much as a dozen posts, so a busy link gets one only this often. */
const BATCH_MS = 2;
/** The larger a job, the longer all of its coordinator's links are busy at once. */
const BATCH_MS_PER_MEMBER = 0.002;
/** Every post is answered this soon, if only by `heard`. */
const ANSWER_MS = 50;
/** A peer that has owed an answer for this long is not chosen as a relay. */
const OVERDUE_MS = 250;
/** Counting beats instead of time keeps an agent that was itself paused from probing its peers. */
const MAX_SILENT_BEATS = 1;
const MAX_IDLE_BEATS = 3;

interface Link {
  readonly peer: Peer;
  readonly writing: Alarm;
  readonly answering: Alarm;
  unsent: Post[];
  writtenAtMs: number;
  /** Set if something has come over it, and it has not broken since. */
  opening: object | undefined;
  /** When the first post that the peer has yet to answer was written. */
  owedSinceMs: number | undefined;
  silentBeats: number;
  idleBeats: number;
}

export class LinkTable {
  private readonly links = new Map<string, Link>();

  constructor(
    private readonly platform: Platform,
    private readonly roster: Roster,
  ) {}

  post(to: Peer, post: Post): void {
    const link = this.use(to);
    const nowMs = this.platform.clock.nowMs();
    link.unsent.push(post);
    link.owedSinceMs ??= nowMs;
    const batchMs = BATCH_MS + BATCH_MS_PER_MEMBER * this.roster.living.size;
    link.writing.ensure(link.writtenAtMs + batchMs - nowMs, () => this.write(link));
  }

  heard(from: Peer, post: Post): void {
    const link = this.use(from);
    link.opening ??= {};
    link.owedSinceMs = link.unsent.length > 0 ? this.platform.clock.nowMs() : undefined;
    link.silentBeats = 0;
    if (post.type !== 'heard') link.answering.ensure(ANSWER_MS, () => this.write(link));
  }

  isOpen(id: string): boolean {
    return this.openTo(id) !== undefined;
  }

  /** Stands for the open link, and is another object once that has broken. */
  openTo(id: string): object | undefined {
    return this.links.get(id)?.opening;
  }

  isOverdue(id: string): boolean {
    return this.platform.clock.nowMs() - (this.links.get(id)?.owedSinceMs ?? Infinity) > OVERDUE_MS;
  }

  /** It has owed an answer for a whole beat, or has refused a dial. */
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
    link.opening = undefined;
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
      if (link.owedSinceMs !== undefined) {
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
      answering: new Alarm(clock),
      unsent: [],
      writtenAtMs: -Infinity,
      opening: undefined,
      owedSinceMs: undefined,
      silentBeats: 0,
      idleBeats: 0,
    };
    this.links.set(peer.id, link);
    link.idleBeats = 0;
    return link;
  }

  private write(link: Link): void {
    const posts: Post[] = link.unsent.length > 0 ? link.unsent : [{ type: 'heard' }];
    link.unsent = [];
    link.writtenAtMs = this.platform.clock.nowMs();
    link.writing.clear();
    link.answering.clear();
    this.platform.transmit(link.peer, posts);
  }

  private forget(id: string): void {
    this.links.get(id)?.writing.clear();
    this.links.get(id)?.answering.clear();
    this.links.delete(id);
  }
}
