/**
 * Carries messages between any two members, once and in order, for as long as neither takes the other for dead. They travel as
 * letters over the links that neighbours keep open, in batches. So thousands of nodes can write to one coordinator at
 * once, and none of them dials it.
 */
import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../address.ts';
import type { Letter } from '../link-messages.ts';
import { MAX_MEMBERS, type Roster } from '../membership/member-list.ts';
import type { Member, Message } from '../messages.ts';
import type { Platform } from '../platform.ts';
import type { LinkTable } from './link-table.ts';
import type { Neighbours } from './neighbours.ts';

/** How long a letter waits for its receipt at first. Longer than a silent relay takes to be passed over. */
const RESEND_MS = 300;
/** The receiver may have a letter from every member to get through. */
const RESEND_MS_PER_MEMBER = 0.1;
/** After this many tries through relays, the sender dials. */
const RELAYED_TRIES = 3;
/** In a larger cluster nobody does, since all may be writing to one member that is frozen. */
const MAX_DIALLERS = 128;
/** Each try waits twice as long as the last, up to this one. Tries go on until the receiver is dead. */
const SLOWEST_TRY = 5;
/** A reply that leaves sooner carries the receipt. */
const RECEIPT_MS = 50;
/** Letters on their way to one member. That many of the largest still fit a link's buffer. */
const WINDOW = 128;

type Body = NonNullable<Letter['body']>;

interface Outbox {
  readonly to: Peer;
  /** Those that have no receipt yet, oldest first. */
  readonly unconfirmed: Omit<Body, 'after'>[];
  readonly resending: Alarm;
  tries: number;
  /** The one link to the receiver that has carried them all. While it lasts, none of them is lost. */
  carrier: object | undefined;
}

interface Inbox {
  got: number;
  /** Letters that overtook others, by the serial that each waits for. */
  early?: Map<number, Body>;
  readonly confirming: Alarm;
}

export interface CourierEvents {
  /** This agent's own record, as it is now. */
  sender(): Member;
  delivered(from: Peer, message: Message): void;
  /** No relay has brought a receipt. */
  silent(peer: Peer): void;
}

export class Courier {
  private readonly outboxes = new Map<string, Outbox>();
  private readonly inboxes = new Map<string, Inbox>();
  private serial = 0;

  constructor(
    private readonly platform: Platform,
    private readonly roster: Roster,
    private readonly links: LinkTable,
    private readonly neighbours: Neighbours,
    private readonly events: CourierEvents,
  ) {}

  get resendMs(): number {
    return RESEND_MS + RESEND_MS_PER_MEMBER * this.roster.living.size;
  }

  send(to: Peer, message: Message): void {
    const { self, clock } = this.platform;
    if (to.id === self.id) {
      clock.after(0, () => this.events.delivered(self, message));
      return;
    }
    const outbox = this.outboxes.get(to.id) ?? {
      to,
      unconfirmed: [],
      resending: new Alarm(clock),
      tries: 1,
      carrier: undefined,
    };
    this.outboxes.set(to.id, outbox);
    outbox.unconfirmed.push({ serial: ++this.serial, message });
    this.dispatch(outbox, outbox.unconfirmed.length - 1);
  }

  /** A letter for this agent. */
  receive({ from, got, body }: Letter): void {
    this.confirmed(from, got);
    if (!body) return;
    const inbox = this.inboxes.get(from.id) ?? { got: 0, confirming: new Alarm(this.platform.clock) };
    this.inboxes.set(from.id, inbox);
    if (this.inboxes.size > 2 * MAX_MEMBERS) this.inboxes.delete(this.inboxes.keys().next().value as string);
    inbox.confirming.ensure(RECEIPT_MS, () => this.route(this.letterTo(from)));
    if (body.after > inbox.got) {
      inbox.early ??= new Map();
      if (inbox.early.size < WINDOW) inbox.early.set(body.after, body);
      return;
    }
    for (let next: Body | undefined = body; next && next.serial > inbox.got; next = inbox.early?.get(inbox.got)) {
      inbox.got = next.serial;
      if (next.message) this.events.delivered(from, next.message);
    }
    for (const after of inbox.early?.keys() ?? []) if (after < inbox.got) inbox.early?.delete(after);
  }

  /** A letter for another member. If it is lost, its sender tries again. */
  relay(letter: Letter): void {
    if (this.roster.buried(letter.to.id)) return;
    if (letter.isDetoured) this.links.post(letter.to, letter);
    else this.route(letter);
  }

  /** What it has delivered is remembered, so that none of it is delivered twice if it lives. */
  forget({ id }: Pick<Peer, 'id'>): void {
    this.outboxes.get(id)?.resending.clear();
    this.inboxes.get(id)?.confirming.clear();
    this.outboxes.delete(id);
  }

  /** Those that knew this agent as suspect or dead have dropped its letters. */
  revived(): void {
    for (const { to } of this.outboxes.values()) this.resend(to);
  }

  /** Letters that could not get through to the member have a new chance. */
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

  /** Posts the window's letters from the given one on. */
  private dispatch(outbox: Outbox, firstIndex: number): void {
    const { to, unconfirmed, tries } = outbox;
    const link = this.links.isOverdue(to.id) ? undefined : this.links.openTo(to.id);
    const dials = tries > RELAYED_TRIES && this.mayDial && !this.neighbours.detours.has(to.id);
    outbox.carrier = firstIndex === 0 || link === outbox.carrier ? link : undefined;
    for (const [offset, { serial, message }] of unconfirmed.slice(firstIndex, WINDOW).entries()) {
      const body = { serial, after: unconfirmed[firstIndex + offset - 1]?.serial ?? 0, message };
      const letter = this.letterTo(to, body, tries > 1 || undefined);
      // Relays would drop a letter for the dead, and only a dial can show whether they are.
      if (dials || this.roster.buried(to.id)) this.links.post(to, letter);
      else this.route(letter);
    }
    outbox.resending.ensure(this.resendMs * 2 ** (Math.min(tries, SLOWEST_TRY) - 1), () => {
      // If no letter can be lost, the receipt may be, and one letter is enough to draw another.
      const isCarried = outbox.tries < RELAYED_TRIES && outbox.carrier && outbox.carrier === this.links.openTo(to.id);
      outbox.tries++;
      this.dispatch(outbox, isCarried ? Math.min(WINDOW, unconfirmed.length) - 1 : 0);
      if (outbox.tries > (this.roster.isLiving(to.id) ? RELAYED_TRIES : SLOWEST_TRY)) this.events.silent(to);
    });
  }

  private confirmed({ id }: Peer, got: number): void {
    const outbox = this.outboxes.get(id);
    const firstUnconfirmed = outbox?.unconfirmed.findIndex(({ serial }) => serial > got);
    if (!outbox || !firstUnconfirmed) return;
    outbox.resending.clear();
    if (firstUnconfirmed < 0) {
      this.outboxes.delete(id);
      return;
    }
    outbox.unconfirmed.splice(0, firstUnconfirmed);
    outbox.tries = 1;
    this.dispatch(outbox, Math.max(0, WINDOW - firstUnconfirmed));
  }

  private letterTo(to: Peer, body?: Body, isResent?: boolean): Letter {
    const inbox = this.inboxes.get(to.id);
    inbox?.confirming.clear();
    return { type: 'letter', from: this.events.sender(), to, got: inbox?.got ?? 0, body, isResent };
  }

  /** A relay that is overdue or still being dialled is mostly just busy, and better than a dial until a letter is lost. */
  private route(letter: Letter): void {
    const { links, neighbours } = this;
    const { to, isResent } = letter;
    const isPrompt = (id: string) => links.isOpen(id) && !links.isOverdue(id) && this.roster.isResponsive(id);
    const detour = neighbours.detours.get(to.id);
    if (isPrompt(to.id)) links.post(to, letter);
    else if (detour) links.post(detour, { ...letter, isDetoured: true });
    else {
      const waitsForRelay = !links.isOpen(to.id) && !(isResent && this.mayDial);
      const isWorthWaitingFor = (id: string) => waitsForRelay && !links.isSilent(id);
      links.post(neighbours.relayTo(to, isPrompt) ?? neighbours.relayTo(to, isWorthWaitingFor) ?? to, letter);
    }
  }

  private get mayDial(): boolean {
    return this.roster.living.size <= MAX_DIALLERS;
  }
}
