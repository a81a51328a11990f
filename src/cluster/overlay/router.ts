/**
 * Carries messages between any two members, once and in order, for as long as neither marks the other dead. They travel as
 * envelopes over the links that neighbours keep open, in batches. So thousands of nodes can write to one coordinator at
 * once, and none of them dials it.
 */
import { boundedMap } from '../../async/bounded-map.ts';
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { Envelope } from '../link-messages.ts';
import { MAX_MEMBERS, type MemberList } from '../membership/member-list.ts';
import type { Member } from '../message-fields.ts';
import type { Platform } from '../platform.ts';
import type { LinkTable } from './link-table.ts';
import type { Neighbours } from './neighbours.ts';

/** How long an envelope waits for its ack at first. A silent relay has been passed over by then. */
const RESEND_MS = 300;
/** The receiver may have an envelope from every member to get through. */
const RESEND_MS_PER_MEMBER = 0.1;
/**
 * A member whose acks have lately been slow is waited for longer, up to this. Resending to one that is only overloaded
 * would slow its acks further, until it was taken for dead.
 */
const MAX_RESEND_MS = 3000;
/** A slow ack counts for half as much after this time. */
const ROUND_TRIP_HALF_LIFE_MS = 3000;
/** After this many tries through relays, the sender dials. */
const RELAYED_TRIES = 3;
/** In a larger cluster nobody dials, since all may be writing to one member that is frozen. */
const MAX_DIALLERS = 128;
/** Each try waits twice as long as the last, up to the try with this number. Tries go on until the receiver is dead. */
const SLOWEST_TRY = 5;
/** A reply that leaves sooner carries the ack. */
const ACK_DELAY_MS = 50;
/** This many envelopes may be on their way to one member. That many of the largest still fit a link's buffer. */
const WINDOW = 128;

type Body = NonNullable<Envelope['body']>;

interface Outbox {
  readonly to: Peer;
  /** The messages that have no ack yet, oldest first. */
  readonly unacked: { serial: number; message: object; sentAtMs: number }[];
  readonly resending: Alarm;
  tries: number;
  /** The one link to the receiver that has carried them all. While it lasts, none of them is lost. */
  connection: object | undefined;
}

interface Inbox {
  lastDelivered: number;
  /** Envelopes that overtook others, by the serial that each waits for. */
  early?: Map<number, Body>;
  readonly acking: Alarm;
}

export interface RouterEvents {
  /** This agent's own record, as it is now. */
  sender(): Member;
  delivered(from: Peer, message: unknown): void;
  /** No relay has brought an ack. */
  silent(peer: Peer): void;
}

export class Router {
  private readonly outboxes = new Map<string, Outbox>();
  private readonly inboxes = boundedMap<string, Inbox>(2 * MAX_MEMBERS);
  private readonly roundTrips = boundedMap<string, { ms: number; atMs: number }>(MAX_MEMBERS);
  private serial = 0;

  constructor(
    private readonly platform: Platform,
    private readonly memberList: MemberList,
    private readonly links: LinkTable,
    private readonly neighbours: Neighbours,
    private readonly events: RouterEvents,
  ) {}

  get resendMs(): number {
    return RESEND_MS + RESEND_MS_PER_MEMBER * this.memberList.living.size;
  }

  send(to: Peer, message: object): void {
    const { self, clock } = this.platform;
    if (to.id === self.id) {
      clock.after(0, () => this.events.delivered(self, message));
      return;
    }
    const outbox = this.outboxes.get(to.id) ?? {
      to,
      unacked: [],
      resending: new Alarm(clock),
      tries: 1,
      connection: undefined,
    };
    this.outboxes.set(to.id, outbox);
    outbox.unacked.push({ serial: ++this.serial, message, sentAtMs: clock.nowMs() });
    this.dispatch(outbox, outbox.unacked.length - 1);
  }

  receive({ from, ack, body }: Envelope): void {
    this.acked(from, ack);
    if (!body) return;
    const inbox = this.inboxes.get(from.id) ?? { lastDelivered: 0, acking: new Alarm(this.platform.clock) };
    this.inboxes.set(from.id, inbox);
    inbox.acking.ensure(ACK_DELAY_MS, () => this.route(this.envelopeTo(from)));
    if (body.after > inbox.lastDelivered) {
      inbox.early ??= new Map();
      if (inbox.early.size < WINDOW) inbox.early.set(body.after, body);
      return;
    }
    for (
      let next: Body | undefined = body;
      next && next.serial > inbox.lastDelivered;
      next = inbox.early?.get(inbox.lastDelivered)
    ) {
      inbox.lastDelivered = next.serial;
      this.events.delivered(from, next.message);
    }
    for (const after of inbox.early?.keys() ?? []) if (after < inbox.lastDelivered) inbox.early?.delete(after);
  }

  /** Passes on an envelope for another member. If it is lost, its sender tries again. */
  relay(envelope: Envelope): void {
    if (this.memberList.tombstoneOf(envelope.to.id)) return;
    if (envelope.isDetoured) this.links.send(envelope.to, envelope);
    else this.route(envelope);
  }

  /** The member's inbox stays, so that no message is delivered twice if it turns out to be alive. */
  forget({ id }: Pick<Peer, 'id'>): void {
    this.outboxes.get(id)?.resending.clear();
    this.inboxes.get(id)?.acking.clear();
    this.outboxes.delete(id);
  }

  /** Those that knew this agent as suspect or dead have dropped its envelopes. */
  resendAll(): void {
    for (const { to } of this.outboxes.values()) this.resend(to);
  }

  /** Envelopes that could not get through to the member have a new chance. */
  resend({ id }: Peer): void {
    const outbox = this.outboxes.get(id);
    if (!outbox) return;
    outbox.tries = 1;
    outbox.resending.clear();
    this.dispatch(outbox, 0);
  }

  stop(): void {
    for (const id of [...this.outboxes.keys(), ...this.inboxes.keys()]) this.forget({ id });
  }

  /** Sends the window's envelopes from the given one on. */
  private dispatch(outbox: Outbox, firstIndex: number): void {
    const { to, unacked, tries } = outbox;
    const link = this.links.isOverdue(to.id) ? undefined : this.links.connectionTo(to.id);
    const dials = tries > RELAYED_TRIES && this.mayDial && !this.neighbours.detours.has(to.id);
    outbox.connection = firstIndex === 0 || link === outbox.connection ? link : undefined;
    for (const [offset, { serial, message }] of unacked.slice(firstIndex, WINDOW).entries()) {
      const body = { serial, after: unacked[firstIndex + offset - 1]?.serial ?? 0, message };
      const envelope = this.envelopeTo(to, body, tries > 1 || undefined);
      // Relays would drop an envelope for the dead, and only a dial can show whether they are.
      if (dials || this.memberList.tombstoneOf(to.id)) this.links.send(to, envelope);
      else this.route(envelope);
    }
    const backOffMs = this.resendMs * 2 ** (Math.min(tries, SLOWEST_TRY) - 1);
    outbox.resending.ensure(Math.max(backOffMs, Math.min(MAX_RESEND_MS, 3 * this.roundTripMs(to.id))), () => {
      // If no envelope can be lost, the ack may be, and resending one envelope is enough to get another ack.
      const isCarried =
        outbox.tries < RELAYED_TRIES && outbox.connection && outbox.connection === this.links.connectionTo(to.id);
      outbox.tries++;
      this.dispatch(outbox, isCarried ? Math.min(WINDOW, unacked.length) - 1 : 0);
      if (outbox.tries > (this.memberList.isLiving(to.id) ? RELAYED_TRIES : SLOWEST_TRY)) this.events.silent(to);
    });
  }

  private acked({ id }: Peer, ack: number): void {
    const outbox = this.outboxes.get(id);
    const firstUnacked = outbox?.unacked.findIndex(({ serial }) => serial > ack);
    if (!outbox?.unacked[0] || !firstUnacked) return;
    const atMs = this.platform.clock.nowMs();
    this.roundTrips.set(id, { ms: Math.max(atMs - outbox.unacked[0].sentAtMs, this.roundTripMs(id)), atMs });
    outbox.resending.clear();
    if (firstUnacked < 0) {
      this.outboxes.delete(id);
      return;
    }
    outbox.unacked.splice(0, firstUnacked);
    outbox.tries = 1;
    this.dispatch(outbox, Math.max(0, WINDOW - firstUnacked));
  }

  private roundTripMs(id: string): number {
    const slowest = this.roundTrips.get(id);
    return slowest ? slowest.ms / 2 ** ((this.platform.clock.nowMs() - slowest.atMs) / ROUND_TRIP_HALF_LIFE_MS) : 0;
  }

  private envelopeTo(to: Peer, body?: Body, isResent?: boolean): Envelope {
    const inbox = this.inboxes.get(to.id);
    inbox?.acking.clear();
    return { type: 'envelope', from: this.events.sender(), to, ack: inbox?.lastDelivered ?? 0, body, isResent };
  }

  /** A relay that is overdue or still being dialled is mostly just busy, and better than a dial until an envelope is lost. */
  private route(envelope: Envelope): void {
    const { links, neighbours } = this;
    const { to, isResent } = envelope;
    const isPrompt = (id: string) => links.isOpen(id) && !links.isOverdue(id) && this.memberList.isResponsive(id);
    const detour = neighbours.detours.get(to.id);
    if (isPrompt(to.id)) links.send(to, envelope);
    else if (detour) links.send(detour, { ...envelope, isDetoured: true });
    else {
      const waitsForRelay = !links.isOpen(to.id) && !(isResent && this.mayDial);
      const isWorthWaitingFor = (id: string) => waitsForRelay && !links.isSilent(id);
      links.send(neighbours.relayTo(to, isPrompt) ?? neighbours.relayTo(to, isWorthWaitingFor) ?? to, envelope);
    }
  }

  private get mayDial(): boolean {
    return this.memberList.living.size <= MAX_DIALLERS;
  }
}
