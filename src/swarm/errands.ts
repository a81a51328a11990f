/** Asking another member to take a file now. It is told the CID and the keys, and never the URI. */
import type { Environment } from '../cluster/view.ts';
import { classify, type ErrorCode } from '../model/errors.ts';
import type { Peer } from '../net/address.ts';
import type { Errand, MessageOf } from '../net/messages.ts';

export type RunErrand = (errand: Errand) => Promise<void>;

export class Errands {
  private readonly pending = new Map<string, { peer: Peer; errand: Errand; done: (failure?: ErrorCode) => void }>();
  private tickets = 0;

  constructor(
    private readonly env: Environment,
    private readonly run: RunErrand,
  ) {}

  /** Resolves with the code of the peer's failure, if any. It needs no deadline: the peer's own work has them. */
  send(peer: Peer, errand: Errand): Promise<ErrorCode | undefined> {
    const ticket = `${++this.tickets}`;
    this.env.send(peer, { type: 'errand', ticket, errand });
    return new Promise((done) => this.pending.set(ticket, { peer, errand, done }));
  }

  receive(from: Peer, message: MessageOf<'errand' | 'errandDone'>): void {
    const { ticket } = message;
    if (message.type === 'errandDone') {
      if (this.pending.get(ticket)?.peer.id === from.id) this.conclude(ticket, message.failure);
      return;
    }
    const answer = (failure?: ErrorCode) => this.env.send(from, { type: 'errandDone', ticket, failure });
    this.run(message.errand).then(
      () => answer(),
      (error) => answer(classify(error).code),
    );
  }

  memberDied(member: Peer): void {
    for (const [ticket, { peer }] of this.pending) if (peer.id === member.id) this.conclude(ticket, 'PEER_FAILED');
  }

  /** The errand or its answer may have been lost, and doing one twice is harmless. */
  linkBroke({ id }: Peer): void {
    for (const [ticket, { peer, errand }] of this.pending) {
      if (peer.id === id) this.env.send(peer, { type: 'errand', ticket, errand });
    }
  }

  private conclude(ticket: string, failure: ErrorCode | undefined): void {
    this.pending.get(ticket)?.done(failure);
    this.pending.delete(ticket);
  }
}
