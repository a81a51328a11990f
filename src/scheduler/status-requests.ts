/** Asking a member how it is, for `status --cluster` and `doctor`. No decision of the swarm depends on the answer. */

import type { Peer } from '../cluster/address.ts';
import type { MessageOf } from '../cluster/messages.ts';
import { Requests } from '../cluster/rpc.ts';
import type { Environment } from '../cluster/view.ts';

/** Longer than the dial, and the two dials back. */
const ANSWER_TIMEOUT_MS = 12_000;

export type Report = Omit<MessageOf<'report'>, 'type' | 'ticket'>;

export class Inquiries {
  readonly requests: Requests<MessageOf<'report'>>;

  constructor(
    private readonly env: Environment,
    private readonly report: (toReach: Peer | undefined, done: (report: Report) => void) => void,
  ) {
    this.requests = new Requests(env, ANSWER_TIMEOUT_MS);
  }

  /** Calls back with nothing if no answer comes. With `dialBack`, the peer first tries this agent's ports. */
  ask(peer: Peer, dialBack: boolean, done: (report?: Report) => void): void {
    this.requests.send(peer, (ticket) => ({ type: 'inquiry', ticket, dialBack }), done);
  }

  receive(from: Peer, { ticket, dialBack }: MessageOf<'inquiry'>): void {
    this.report(dialBack ? from : undefined, (report) => this.env.send(from, { type: 'report', ticket, ...report }));
  }
}
