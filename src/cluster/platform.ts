/** All that the decisions need of the world. The agent gives them sockets and a clock, and the simulator its models. */
import type { Clock } from '../async/clock.ts';
import type { Address, Peer } from './address.ts';
import type { Post } from './link-messages.ts';

/** Calls back later, never at once. An error's message says what is likely to be wrong. */
export type Outcome<T> = (outcome: T | Error) => void;

/** An agent of this cluster seems to be at the address, and has no time to answer. */
export class Busy extends Error {}
/** An agent is at the address, and has another cluster key. */
export class WrongKey extends Error {}

export interface Platform {
  readonly self: Peer;
  readonly clock: Clock;
  /** Uniform in [0, 1). */
  readonly random: () => number;
  /** Tells the operator of a verdict. */
  readonly warn: (subject: Address | undefined, verdict: string) => void;
  /** Writes to the link, which is dialled if need be. Posts keep their order, and are lost only if it breaks. */
  readonly transmit: (to: Peer, posts: readonly Post[]) => void;
  /** Closes the link to a peer, and drops whatever was still to be sent on it. */
  readonly disconnect: (peer: Peer) => void;
  /** Finds out who is at an address, which may be this agent. */
  readonly dial: (address: Address, done: Outcome<Peer>) => void;
  /** Finds all the addresses of a host name. */
  readonly resolve: (name: string, done: Outcome<string[]>) => void;
}
