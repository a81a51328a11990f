/** Asking another member to take a file. It is told the CID and the keys, and never the URI. */
import type { Environment } from '../cluster/view.ts';
import type { ErrorCode } from '../model/errors.ts';
import type { Peer } from '../net/address.ts';
import type { Errand } from '../net/member-requests.ts';
import type { MessageOf } from '../net/messages.ts';

/** Far more than all the members that choose one node at a time send it. Past this, it declines. */
const MAX_RUNNING_ERRANDS = 4096;

export type ErrandDone = (failure?: ErrorCode) => void;

export class Errands {
  private readonly pending = new Map<string, { peer: Peer; errand: Errand; done: ErrandDone }>();
  private tickets = 0;
  private running = 0;

  constructor(
    private readonly env: Environment,
    private readonly run: (errand: Errand, done: ErrandDone) => void,
  ) {}

  /** It needs no deadline: the peer's own work has them, and membership notices if the peer dies. */
  send(peer: Peer, errand: Errand, done: ErrandDone): void {
    const ticket = `${++this.tickets}`;
    this.pending.set(ticket, { peer, errand, done });
    this.env.send(peer, { type: 'errand', ticket, errand });
  }

  receive(from: Peer, message: MessageOf<'errand' | 'errandDone'>): void {
    const { ticket } = message;
    if (message.type === 'errandDone') {
      if (this.pending.get(ticket)?.peer.id === from.id) this.conclude(ticket, message.failure);
      return;
    }
    const answer: ErrandDone = (failure) => {
      this.running--;
      this.env.send(from, { type: 'errandDone', ticket, failure });
    };
    if (++this.running > MAX_RUNNING_ERRANDS) answer('PEER_FAILED');
    else this.run(message.errand, answer);
  }

  memberDied(member: Peer): void {
    for (const [ticket, { peer }] of [...this.pending]) if (peer.id === member.id) this.conclude(ticket, 'PEER_FAILED');
  }

  /** An errand or its answer may have been lost, and doing one twice is harmless. */
  repeat(): void {
    for (const [ticket, { peer, errand }] of this.pending) this.env.send(peer, { type: 'errand', ticket, errand });
  }

  private conclude(ticket: string, failure: ErrorCode | undefined): void {
    const pending = this.pending.get(ticket);
    this.pending.delete(ticket);
    pending?.done(failure);
  }
}
