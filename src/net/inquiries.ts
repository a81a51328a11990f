/** Asking a member how it is, for `status --cluster` and `doctor`. No decision of the swarm depends on the answer. */
import type { NodeFigures } from '../model/api.ts';
import type { Peer } from './address.ts';
import type { MessageOf, Send } from './messages.ts';

/** Longer than the dial, and the two dials back. */
const ANSWER_TIMEOUT_MS = 12_000;

export type Report = Omit<MessageOf<'report'>, 'type' | 'ticket'>;

export interface Answers {
  figures(): NodeFigures | undefined;
  /** Whether each of the peer's ports can be reached from here, at the address that it advertises. */
  reach(peer: Peer): Promise<NonNullable<Report['reached']>>;
}

export class Inquiries {
  private readonly pending = new Map<string, { peer: Peer; answer: (report?: Report) => void }>();
  private tickets = 0;

  constructor(
    private readonly send: Send,
    private readonly answers: Answers,
  ) {}

  /** Resolves with undefined if no answer comes. With `dialBack`, the peer first tries this agent's ports. */
  ask(peer: Peer, dialBack = false): Promise<Report | undefined> {
    const ticket = `${++this.tickets}`;
    return new Promise((resolve) => {
      const answer = (report?: Report) => {
        clearTimeout(timer);
        this.pending.delete(ticket);
        resolve(report);
      };
      const timer = setTimeout(answer, ANSWER_TIMEOUT_MS);
      this.pending.set(ticket, { peer, answer });
      this.send(peer, { type: 'inquiry', ticket, dialBack });
    });
  }

  async receive(from: Peer, message: MessageOf<'inquiry' | 'report'>): Promise<void> {
    const { ticket } = message;
    if (message.type === 'inquiry') {
      const reached = message.dialBack ? await this.answers.reach(from) : undefined;
      this.send(from, { type: 'report', ticket, figures: this.answers.figures(), reached });
    } else if (this.pending.get(ticket)?.peer.id === from.id) this.pending.get(ticket)?.answer(message);
  }

  unreachable({ id }: Peer): void {
    for (const { peer, answer } of this.pending.values()) if (peer.id === id) answer();
  }
}
