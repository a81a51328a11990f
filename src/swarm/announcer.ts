/** Keeps each key's coordinator told that this node has it, through restarts and changes of the ring. */
import type { Environment, View } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import { Alarm } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';

/** Gathers changes into few messages, and keeps new connections out of the way of a transfer's last moments. */
const ANNOUNCE_DELAY_MS = 500;
/** A copy that a child could not get is offered again after this long, since the fault may have been the child's. */
const OFFER_AGAIN_MS = 10_000;
/** About 160 KB a message. */
const KEYS_PER_MESSAGE = 1000;

export class Announcer {
  private readonly copies = new Map<string, { content: Content; toldTo: Peer | undefined }>();
  /** Keys whose coordinator may not be the one that was told. */
  private readonly doubtful = new Set<string>();
  private ringChanged = false;
  private readonly alarm: Alarm;

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {
    this.alarm = new Alarm(env.clock);
  }

  /** `tellNow` is the coordinator of the transfer that has just brought the copy. */
  add(key: string, content: Content, tellNow?: Peer): void {
    if (!tellNow && this.copies.has(key)) return;
    this.copies.set(key, { content, toldTo: tellNow });
    if (tellNow) this.env.send(tellNow, { type: 'have', copies: [{ key, content }] });
    this.doubt(key);
  }

  remove(key: string): void {
    const toldTo = this.copies.get(key)?.toldTo;
    this.copies.delete(key);
    if (toldTo) this.env.send(toldTo, { type: 'leave', keys: [key] });
  }

  dropped(key: string): void {
    this.env.clock.after(OFFER_AGAIN_MS, () => {
      const copy = this.copies.get(key);
      if (!copy) return;
      copy.toldTo = undefined;
      this.doubt(key);
    });
  }

  membersChanged(): void {
    this.ringChanged = true;
    this.alarm.ensure(ANNOUNCE_DELAY_MS, () => this.announce());
  }

  memberDied(member: Peer): void {
    for (const copy of this.copies.values()) if (copy.toldTo?.id === member.id) copy.toldTo = undefined;
    this.membersChanged();
  }

  retellAll(): void {
    for (const copy of this.copies.values()) copy.toldTo = undefined;
    this.membersChanged();
  }

  announce(): void {
    const have = new Batches();
    for (const key of this.ringChanged ? this.copies.keys() : this.doubtful) {
      const copy = this.copies.get(key);
      const coordinator = copy && this.view.coordinatorOf(key);
      if (!coordinator || coordinator.id === copy.toldTo?.id) continue;
      have.add(coordinator, key);
      copy.toldTo = coordinator;
    }
    this.doubtful.clear();
    this.ringChanged = false;
    for (const [to, keys] of have) {
      const copies = keys.map((key) => ({ key, content: this.copies.get(key)?.content as Content }));
      this.env.send(to, { type: 'have', copies });
    }
  }

  stop(): void {
    this.alarm.clear();
  }

  private doubt(key: string): void {
    this.doubtful.add(key);
    this.alarm.ensure(ANNOUNCE_DELAY_MS, () => this.announce());
  }
}

/** Keys grouped by the peer that they go to, in lists that each fit a message. */
class Batches {
  private readonly byPeer = new Map<string, { peer: Peer; keys: string[] }>();

  add(peer: Peer, key: string): void {
    const batch = this.byPeer.get(peer.id) ?? { peer, keys: [] };
    this.byPeer.set(peer.id, batch);
    batch.keys.push(key);
  }

  *[Symbol.iterator](): Generator<[Peer, string[]]> {
    for (const { peer, keys } of this.byPeer.values()) {
      for (let first = 0; first < keys.length; first += KEYS_PER_MESSAGE) {
        yield [peer, keys.slice(first, first + KEYS_PER_MESSAGE)];
      }
    }
  }
}
