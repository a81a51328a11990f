/** Asking a member how it is, for `status --cluster` and `doctor`. No decision of the swarm depends on the answer. */
import type { Environment } from '../cluster/view.ts';
import type { Peer } from '../net/address.ts';
import type { MessageOf } from '../net/messages.ts';

/** Longer than the dial, and the two dials back. */
const ANSWER_TIMEOUT_MS = 12_000;

export type Report = Omit<MessageOf<'report'>, 'type' | 'ticket'>;

export class Inquiries {
  private readonly pending = new Map<string, { peer: Peer; answer: (report?: Report) => void }>();
  private tickets = 0;

  constructor(
    private readonly env: Environment,
    private readonly report: (toReach: Peer | undefined, done: (report: Report) => void) => void,
  ) {}

  /** Calls back with nothing if no answer comes. With `dialBack`, the peer first tries this agent's ports. */
  ask(peer: Peer, dialBack: boolean, done: (report?: Report) => void): void {
    const ticket = `${++this.tickets}`;
    const answer = (report?: Report) => {
      cancel();
      this.pending.delete(ticket);
      done(report);
    };
    const cancel = this.env.clock.after(ANSWER_TIMEOUT_MS, answer);
    this.pending.set(ticket, { peer, answer });
    this.env.send(peer, { type: 'inquiry', ticket, dialBack });
  }

  receive(from: Peer, message: MessageOf<'inquiry' | 'report'>): void {
    const { ticket } = message;
    if (message.type === 'inquiry') {
      this.report(message.dialBack ? from : undefined, (report) =>
        this.env.send(from, { type: 'report', ticket, ...report }),
      );
    } else if (this.pending.get(ticket)?.peer.id === from.id) this.pending.get(ticket)?.answer(message);
  }

  memberDied({ id }: Peer): void {
    for (const { peer, answer } of this.pending.values()) if (peer.id === id) answer();
  }
}
