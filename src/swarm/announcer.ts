/** Keeps each key's coordinator told that this node has it, through restarts and changes of the ring. */
import { first, type Seat, seatOf } from '../cluster/ring.ts';
import type { Environment, View } from '../cluster/view.ts';
import type { Content } from '../content/manifest.ts';
import { Alarm } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';
import type { Copy } from '../net/messages.ts';

/** Gathers changes into few messages, and keeps new connections out of the way of a transfer's last moments. */
const ANNOUNCE_DELAY_MS = 500;
/** A dead coordinator's heir collects reports only briefly before it names a reader. */
const REPORT_DELAY_MS = 50;
/** A copy that children could not get is offered again after this long, since the fault may have passed. */
const OFFER_AGAIN_MS = 10_000;
/** About 36 KB a message. */
const KEYS_PER_MESSAGE = 200;

interface Holding {
  readonly content: Content;
  toldTo?: Peer;
  /** The last coordinator died, and with it whatever it knew of lost copies. */
  orphaned?: boolean;
  /** It must be told again, even to the same coordinator. */
  unsure?: boolean;
}

export class Announcer {
  private readonly holdings = new Map<string, Holding>();
  /** Keys whose coordinator may not be the one that was told. */
  private readonly doubtful = new Set<string>();
  /** Members that have come since the last announcement. */
  private readonly arrivals: Seat[] = [];
  private readonly routine: Alarm;
  private readonly urgent: Alarm;

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {
    this.routine = new Alarm(env.clock);
    this.urgent = new Alarm(env.clock);
  }

  contentOf(key: string): Content | undefined {
    return this.holdings.get(key)?.content;
  }

  /** The latest first. */
  keys(): string[] {
    return [...this.holdings.keys()].reverse();
  }

  add(key: string, content: Content): void {
    if (this.contentOf(key)?.cid === content.cid) return;
    this.holdings.set(key, { content });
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
    this.routine.ensure(ANNOUNCE_DELAY_MS, () => this.announce());
  }

  memberDied(member: Peer): void {
    for (const holding of this.holdings.values()) holding.orphaned ||= holding.toldTo?.id === member.id;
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

  announce(): void {
    const batches = new Map<string, { to: Peer; copies: Copy[] }>();
    this.doubtKeysOfArrivals();
    for (const key of this.doubtful) {
      const holding = this.holdings.get(key);
      if (!holding) continue;
      const to = this.view.coordinatorOf(key);
      if (!holding.unsure && to.id === holding.toldTo?.id) continue;
      const batch = batches.get(to.id) ?? { to, copies: [] };
      batches.set(to.id, batch);
      batch.copies.push({ key, content: holding.content, recount: holding.orphaned ? 'loss' : undefined });
      Object.assign(holding, { toldTo: to, orphaned: false, unsure: false });
    }
    this.doubtful.clear();
    for (const { to, copies } of batches.values()) {
      while (copies.length > 0) this.env.send(to, { type: 'have', copies: copies.splice(0, KEYS_PER_MESSAGE) });
    }
  }

  stop(): void {
    this.routine.clear();
    this.urgent.clear();
  }

  /** Only a newcomer can outrank a key's coordinator, which spares ranking all members for all keys. */
  private doubtKeysOfArrivals(): void {
    const arrivals = this.arrivals.splice(0);
    const seats = new Map<string, Seat>();
    for (const [key, { toldTo }] of arrivals.length > 0 ? this.holdings : []) {
      if (!toldTo) continue;
      const seat = seats.get(toldTo.id) ?? seatOf(toldTo);
      seats.set(toldTo.id, seat);
      if (first(key, [seat, ...arrivals]) !== seat.peer) this.doubtful.add(key);
    }
  }

  private doubt(key: string): void {
    this.doubtful.add(key);
    this.routine.ensure(ANNOUNCE_DELAY_MS, () => this.announce());
  }
}
