/**
 * All the I/O that the cluster and the scheduler need. The agent implements it with sockets and the system's clock, and
 * the simulator with its models of them.
 */
import type { Clock } from '../async/clock.ts';
import type { Address, Peer } from './address.ts';
import type { LinkMessage } from './link-messages.ts';
import type { Skip } from './protocol.ts';

/** Sends in order and never blocks. A message is lost only if one end marks the other dead. */
export type Send<Message> = (to: Peer, message: Message) => void;

/** The callback comes later, never at once. An error's message says what is likely to be wrong. */
export type Outcome<T> = (outcome: T | Error) => void;

/** An agent of this cluster seems to be at the address, and has no time to answer. */
export class Busy extends Error {}
/** An agent is at the address, and has another cluster key. */
export class WrongKey extends Error {}

export interface Platform {
  readonly self: Peer;
  readonly clock: Clock;
  /** Returns a number that is uniform in [0, 1). */
  readonly random: () => number;
  /** Tells the operator what has been decided about a member, or about the cluster. */
  readonly warn: (subject: Address | undefined, text: string) => void;
  /** Counts and logs a message that could not be parsed. */
  readonly skipped: (from: Address, skip: Skip) => void;
  /** Writes to the link, which is dialled if need be. Messages keep their order, and are lost only if it breaks. */
  readonly transmit: (to: Peer, messages: readonly LinkMessage[]) => void;
  /** Closes the link to a peer, and drops whatever was still to be sent on it. */
  readonly disconnect: (peer: Peer) => void;
  /** Finds out who is at an address, which may be this agent. */
  readonly dial: (address: Address, done: Outcome<Peer>) => void;
  /** Finds all the addresses of a host name. */
  readonly resolve: (name: string, done: Outcome<string[]>) => void;
}
