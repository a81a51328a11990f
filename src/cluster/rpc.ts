/** Requests to other members that await their replies. */

import { Alarm } from '../async/clock.ts';
import type { Peer } from './address.ts';
import type { Message } from './messages.ts';
import type { Environment } from './view.ts';

interface Pending<Reply> {
  readonly to: Peer;
  readonly request: Message;
  readonly done: (reply?: Reply) => void;
  readonly deadline: Alarm;
}

export class Requests<Reply extends { readonly ticket: string }> {
  private readonly pending = new Map<string, Pending<Reply>>();
  private lastTicket = 0;

  constructor(
    private readonly env: Environment,
    private readonly timeoutMs?: number,
  ) {}

  /** Calls back with nothing if the member dies, or the time is up. */
  send(to: Peer, requestWith: (ticket: string) => Message, done: (reply?: Reply) => void): void {
    const ticket = `${++this.lastTicket}`;
    const pending = { to, request: requestWith(ticket), done, deadline: new Alarm(this.env.clock) };
    this.pending.set(ticket, pending);
    if (this.timeoutMs !== undefined) pending.deadline.set(this.timeoutMs, () => this.conclude(ticket));
    this.env.send(to, pending.request);
  }

  receive(from: Peer, reply: Reply): void {
    if (this.pending.get(reply.ticket)?.to.id === from.id) this.conclude(reply.ticket, reply);
  }

  memberDied({ id }: Peer): void {
    for (const [ticket, { to }] of [...this.pending]) if (to.id === id) this.conclude(ticket);
  }

  /** Requests or their replies may have been lost. Only requests that are harmless to make twice may be repeated. */
  repeat(): void {
    for (const { to, request } of this.pending.values()) this.env.send(to, request);
  }

  private conclude(ticket: string, reply?: Reply): void {
    const pending = this.pending.get(ticket);
    this.pending.delete(ticket);
    pending?.deadline.clear();
    pending?.done(reply);
  }
}
