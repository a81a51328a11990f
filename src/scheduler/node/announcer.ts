/** Keeps each key's coordinator told that this node has it, through restarts and changes of the ring. */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Copy } from '../../cluster/messages.ts';
import { first, type Seat, seatOf } from '../../cluster/rendezvous.ts';
import type { Environment, View } from '../../cluster/view.ts';
import type { Content } from '../../content/manifest.ts';
import { isCidKey } from '../keys.ts';

/** Gathers changes into few messages, and keeps new connections out of the way of a transfer's last moments. */
const ANNOUNCE_DELAY_MS = 500;
/** A dead coordinator's heir collects reports only briefly before it names a reader. */
const REPORT_DELAY_MS = 50;
/** A copy that children could not get is offered again after this long, since the fault may have passed. */
const OFFER_AGAIN_MS = 10_000;
/** About 36 KB a message. */
const KEYS_PER_MESSAGE = 200;
/** A few milliseconds of ranking members for keys, after which heartbeats and hits get their turn. */
const RANKINGS_PER_SLICE = 250_000;
/** Hashing a key takes as long as ranking this many members for it. */
const RANKINGS_PER_KEY = 200;

/** `recount` and `supersedes` are said once. */
type Details = Omit<Copy, 'key' | 'content'>;

interface Holding extends Details {
  readonly content: Content;
  toldTo?: Peer;
  /** It must be told again, even to the same coordinator. */
  unsure?: boolean;
}

export class Announcer {
  private readonly holdings = new Map<string, Holding>();
  /** Keys whose coordinator may not be the one that was told. */
  private readonly doubtful = new Set<string>();
  /** Members that have come since the last announcement. */
  private readonly arrivals: Seat[] = [];
  /** The keys that each coordinator is about to be told, by its id. */
  private readonly batches = new Map<string, { to: Peer; keys: string[] }>();
  /** An announcement that is under way. Each step yields how many members it has ranked. */
  private steps: Iterator<number> | undefined;
  private readonly resuming: Alarm;
  private readonly routine: Alarm;
  private readonly urgent: Alarm;

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {
    this.resuming = new Alarm(env.clock);
    this.routine = new Alarm(env.clock);
    this.urgent = new Alarm(env.clock);
  }

  contentOf(key: string): Content | undefined {
    return this.holdings.get(key)?.content;
  }

  /** The latest first. */
  cids(): string[] {
    return [...this.holdings.keys()].filter(isCidKey).reverse();
  }

  add(key: string, content: Content, details: Details = {}): void {
    const known = this.holdings.get(key);
    const isKnown = known?.content.cid === content.cid && known.wantedCopies === details.wantedCopies;
    if (isKnown && !details.supersedes) return;
    this.holdings.set(key, { content, toldTo: known?.toldTo, unsure: true, ...details });
    this.doubt(key);
  }

  /** Tells the coordinator of the transfer that has just brought the copy, which need not be the ring's choice. */
  addNow(copy: Copy, coordinator: Peer): void {
    this.holdings.set(copy.key, { content: copy.content, toldTo: coordinator });
    this.env.send(coordinator, { type: 'have', copies: [copy] });
    this.doubt(copy.key);
  }

  /** A loss is made up for, as an eviction is not. */
  remove(key: string, isLoss?: boolean): void {
    const toldTo = this.holdings.get(key)?.toldTo;
    this.holdings.delete(key);
    if (toldTo) this.env.send(toldTo, { type: 'leave', keys: [key], isLoss });
  }

  dropped(key: string): void {
    this.env.clock.after(OFFER_AGAIN_MS, () => {
      const holding = this.holdings.get(key);
      if (!holding) return;
      holding.unsure = true;
      this.doubt(key);
    });
  }

  memberArrived(member: Peer): void {
    this.arrivals.push(seatOf(member));
    this.announceSoon();
  }

  memberDied(member: Peer): void {
    // Whatever it knew of lost copies has gone with it.
    for (const holding of this.holdings.values()) if (holding.toldTo?.id === member.id) holding.recount = 'loss';
    this.retell(member);
  }

  /** That peer, or any, may have missed or forgotten what it was told. */
  retell(peer?: Peer): void {
    for (const [key, holding] of this.holdings) {
      if (peer && holding.toldTo?.id !== peer.id) continue;
      holding.unsure = true;
      this.doubtful.add(key);
      this.urgent.ensure(REPORT_DELAY_MS, () => this.announce());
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

  /** For keys that somebody is about to count on. */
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
    yield* this.doubtKeysOfArrivals();
    for (const key of this.doubtful) {
      this.addToBatch(key);
      yield this.view.memberCount;
    }
    for (const id of this.batches.keys()) this.sendBatch(id);
  }

  /** Only a newcomer can outrank a key's coordinator, which spares ranking all members for all keys. */
  private *doubtKeysOfArrivals(): Generator<number> {
    const arrivals = this.arrivals.splice(0);
    const seats = new Map<string, Seat>();
    for (const [key, { toldTo }] of arrivals.length > 0 ? this.holdings : []) {
      if (!toldTo) continue;
      const seat = seats.get(toldTo.id) ?? seatOf(toldTo);
      seats.set(toldTo.id, seat);
      if (first(key, [seat, ...arrivals]) !== seat.peer) this.doubtful.add(key);
      yield arrivals.length;
    }
  }

  /** Returns the key's coordinator. */
  private addToBatch(key: string): Peer | undefined {
    const holding = this.holdings.get(key);
    if (!this.doubtful.delete(key) || !holding) return holding?.toldTo;
    const to = this.view.coordinatorOf(key);
    if (!holding.unsure && to.id === holding.toldTo?.id) return to;
    Object.assign(holding, { toldTo: to, unsure: false });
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
      const holding = this.holdings.get(key);
      if (holding?.toldTo?.id !== coordinatorId || holding.unsure) return [];
      const { content, wantedCopies, recount, supersedes } = holding;
      Object.assign(holding, { recount: undefined, supersedes: undefined });
      return [{ key, content, wantedCopies, recount, supersedes }];
    });
    if (copies.length > 0) this.env.send(batch.to, { type: 'have', copies });
  }

  private announceSoon(): void {
    this.routine.ensure(ANNOUNCE_DELAY_MS, () => this.announce());
  }

  private doubt(key: string): void {
    this.doubtful.add(key);
    this.announceSoon();
  }
}
