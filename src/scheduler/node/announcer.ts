/** Tells each key's coordinator that this node has the key, and again after restarts and changes of members. */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import { type HashedPeer, hashPeer, topRanked } from '../../cluster/rendezvous.ts';
import type { Content } from '../../content/manifest.ts';
import { isCidKey } from '../keys.ts';
import type { Copy, Environment } from '../scheduler-messages.ts';
import { ANNOUNCE_DELAY_MS, REANNOUNCE_DELAY_MS } from '../timing.ts';

/** A copy that children could not get is offered again after this long, since the fault may have passed. */
const OFFER_AGAIN_MS = 10_000;
/** A full message is about 36 KB. */
const KEYS_PER_MESSAGE = 200;
/** A slice takes a few milliseconds, after which heartbeats and hits get their turn. */
const RANKINGS_PER_SLICE = 250_000;
/** Hashing a key takes as long as ranking this many members for it. */
const RANKINGS_PER_KEY = 200;

/** `checkReplicas` and `supersedes` are sent only once. */
type Details = Omit<Copy, 'key' | 'content'>;

interface Announcement extends Details {
  readonly content: Content;
  coordinator?: Peer;
  /** The key must be announced again, even to the same coordinator. */
  mustResend?: boolean;
}

export class Announcer {
  private readonly announcements = new Map<string, Announcement>();
  /** Keys whose coordinator may not be the one that was told. */
  private readonly dirty = new Set<string>();
  /** Members that have come since the last announcement. */
  private readonly arrivals: HashedPeer[] = [];
  /** The keys that each coordinator is about to be told, by its id. */
  private readonly batches = new Map<string, { to: Peer; keys: string[] }>();
  /** An announcement that is under way. Each step yields how many members it has ranked. */
  private steps: Iterator<number> | undefined;
  private readonly resuming: Alarm;
  private readonly routine: Alarm;
  private readonly urgent: Alarm;

  constructor(private readonly env: Environment) {
    this.resuming = new Alarm(env.clock);
    this.routine = new Alarm(env.clock);
    this.urgent = new Alarm(env.clock);
  }

  contentOf(key: string): Content | undefined {
    return this.announcements.get(key)?.content;
  }

  /** The latest comes first. */
  cids(): string[] {
    return [...this.announcements.keys()].filter(isCidKey).reverse();
  }

  add(key: string, content: Content, details: Details = {}): void {
    const known = this.announcements.get(key);
    const isKnown = known?.content.cid === content.cid && known.wantedCopies === details.wantedCopies;
    if (isKnown && !details.supersedes) return;
    this.announcements.set(key, { content, coordinator: known?.coordinator, mustResend: true, ...details });
    this.markDirty(key);
  }

  /** Tells the coordinator of the transfer that has just brought the copy, which need not be the key's owner. */
  addNow(copy: Copy, coordinator: Peer): void {
    this.announcements.set(copy.key, { content: copy.content, coordinator });
    this.env.send(coordinator, { type: 'have', copies: [copy] });
    this.markDirty(copy.key);
  }

  remove(key: string, isLoss?: boolean): void {
    const coordinator = this.announcements.get(key)?.coordinator;
    this.announcements.delete(key);
    if (coordinator) this.env.send(coordinator, { type: 'leave', keys: [key], isLoss });
  }

  offerAgainLater(key: string): void {
    this.env.clock.after(OFFER_AGAIN_MS, () => {
      const announcement = this.announcements.get(key);
      if (!announcement) return;
      announcement.mustResend = true;
      this.markDirty(key);
    });
  }

  memberArrived(member: Peer): void {
    this.arrivals.push(hashPeer(member));
    this.announceSoon();
  }

  memberFailed(member: Peer): void {
    // What that coordinator knew of lost copies has gone with it.
    for (const announcement of this.announcements.values())
      if (announcement.coordinator?.id === member.id) announcement.checkReplicas = 'loss';
    this.resend(member);
  }

  /** That peer, or every peer if none is given, may have missed or forgotten what it was told. */
  resend(peer?: Peer): void {
    for (const [key, announcement] of this.announcements) {
      if (peer && announcement.coordinator?.id !== peer.id) continue;
      announcement.mustResend = true;
      this.dirty.add(key);
      this.urgent.ensure(REANNOUNCE_DELAY_MS, () => this.announce());
    }
  }

  /** Begins now, and goes on in slices if there is much to tell. */
  announce(): void {
    this.steps ??= this.announceInSteps();
    for (let rankings = 0; rankings < RANKINGS_PER_SLICE; ) {
      const step = this.steps.next();
      if (step.done) {
        this.steps = undefined;
        if (this.arrivals.length > 0) this.announceSoon();
        return;
      }
      rankings += RANKINGS_PER_KEY + step.value;
    }
    this.resuming.ensure(0, () => this.announce());
  }

  /** Announces without delay the keys that somebody is about to count on. */
  announceNow(keys: readonly string[]): void {
    for (const key of keys) {
      const to = this.addToBatch(key);
      if (to) this.sendBatch(to.id);
    }
  }

  stop(): void {
    for (const alarm of [this.routine, this.urgent, this.resuming]) alarm.clear();
  }

  private *announceInSteps(): Generator<number> {
    yield* this.markKeysOfArrivals();
    for (const key of this.dirty) {
      this.addToBatch(key);
      yield this.env.mesh.memberCount;
    }
    for (const id of this.batches.keys()) this.sendBatch(id);
  }

  /** Only a newcomer can outrank a key's coordinator, which spares ranking all members for all keys. */
  private *markKeysOfArrivals(): Generator<number> {
    const arrivals = this.arrivals.splice(0);
    const hashedById = new Map<string, HashedPeer>();
    for (const [key, { coordinator }] of arrivals.length > 0 ? this.announcements : []) {
      if (!coordinator) continue;
      const hashed = hashedById.get(coordinator.id) ?? hashPeer(coordinator);
      hashedById.set(coordinator.id, hashed);
      if (topRanked(key, [hashed, ...arrivals]) !== hashed.peer) this.dirty.add(key);
      yield arrivals.length;
    }
  }

  /** Returns the key's coordinator. */
  private addToBatch(key: string): Peer | undefined {
    const announcement = this.announcements.get(key);
    if (!this.dirty.delete(key) || !announcement) return announcement?.coordinator;
    const to = this.env.mesh.coordinatorOf(key);
    if (!announcement.mustResend && to.id === announcement.coordinator?.id) return to;
    announcement.coordinator = to;
    announcement.mustResend = false;
    const batch = this.batches.get(to.id) ?? { to, keys: [] };
    this.batches.set(to.id, batch);
    if (batch.keys.push(key) === KEYS_PER_MESSAGE) this.sendBatch(to.id);
    return to;
  }

  private sendBatch(coordinatorId: string): void {
    const batch = this.batches.get(coordinatorId);
    if (!batch) return;
    this.batches.delete(coordinatorId);
    const copies = batch.keys.flatMap((key): Copy[] => {
      const announcement = this.announcements.get(key);
      if (announcement?.coordinator?.id !== coordinatorId || announcement.mustResend) return [];
      const { content, wantedCopies, checkReplicas, supersedes } = announcement;
      announcement.checkReplicas = announcement.supersedes = undefined;
      return [{ key, content, wantedCopies, checkReplicas, supersedes }];
    });
    if (copies.length > 0) this.env.send(batch.to, { type: 'have', copies });
  }

  private announceSoon(): void {
    this.routine.ensure(ANNOUNCE_DELAY_MS, () => this.announce());
  }

  private markDirty(key: string): void {
    this.dirty.add(key);
    this.announceSoon();
  }
}
