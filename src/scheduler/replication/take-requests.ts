/** Asks another member to take a file, and answers such requests. A request has the CID and the keys, and never the URI. */
import type { ErrorCode } from '../../api/errors.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Rpc } from '../rpc.ts';
import type { MessageOf, TakeRequest } from '../scheduler-messages.ts';

/** This is far more than all the members that choose one node send it at a time. Past this, the node declines. */
const MAX_RUNNING = 4096;

/** `reason` says more than the code does, and holds no URI. */
export type TakeDone = (failure?: ErrorCode, reason?: string) => void;

export class TakeRequests {
  private running = 0;

  constructor(
    private readonly rpc: Rpc,
    private readonly take: (from: Peer, file: TakeRequest, done: TakeDone) => void,
  ) {}

  /** This needs no timeout, since the peer's own work has one, and the membership notices if the peer dies. */
  send(peer: Peer, file: TakeRequest, done: TakeDone): void {
    this.rpc.call(peer, { type: 'take', file }, (result) =>
      done(result ? result.failure : 'PEER_FAILED', result?.reason),
    );
  }

  receive(from: Peer, request: MessageOf<'take'>): void {
    const done: TakeDone = (failure, reason) => {
      this.running--;
      this.rpc.replier(from, request)({ failure, reason });
    };
    if (++this.running > MAX_RUNNING) done('PEER_FAILED', 'it has too many files to take already');
    else this.take(from, request.file, done);
  }
}
