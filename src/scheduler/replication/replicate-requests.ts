/** Asking another member to take a file. It is told the CID and the keys, and never the URI. */

import type { ErrorCode } from '../../api/errors.ts';
import type { Peer } from '../../cluster/address.ts';
import type { TakeRequest } from '../../cluster/member-requests.ts';
import type { MessageOf } from '../../cluster/messages.ts';
import { Requests } from '../../cluster/rpc.ts';
import type { Environment } from '../../cluster/view.ts';

/** Far more than all the members that choose one node at a time send it. Past this, it declines. */
const MAX_RUNNING_ERRANDS = 4096;

/** `reason` says more than the code does, and holds no URI. */
export type ErrandDone = (failure?: ErrorCode, reason?: string) => void;

export class Errands {
  /** They need no deadline: the peer's own work has them, and membership notices if the peer dies. */
  readonly requests: Requests<MessageOf<'errandDone'>>;
  private running = 0;

  constructor(
    private readonly env: Environment,
    private readonly run: (from: Peer, errand: TakeRequest, done: ErrandDone) => void,
  ) {
    this.requests = new Requests(env);
  }

  send(peer: Peer, errand: TakeRequest, done: ErrandDone): void {
    this.requests.send(
      peer,
      (ticket) => ({ type: 'errand', ticket, errand }),
      (reply) => (reply ? done(reply.failure, reply.reason) : done('PEER_FAILED')),
    );
  }

  receive(from: Peer, { ticket, errand }: MessageOf<'errand'>): void {
    const answer: ErrandDone = (failure, reason) => {
      this.running--;
      this.env.send(from, { type: 'errandDone', ticket, failure, reason });
    };
    if (++this.running > MAX_RUNNING_ERRANDS) answer('PEER_FAILED', 'it has too many files to take already');
    else this.run(from, errand, answer);
  }
}
