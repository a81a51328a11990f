/** What the swarm's decisions may know of the cluster, and how they speak to it. None of it does I/O. */
import type { Clock } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';
import type { Send } from '../net/messages.ts';

export interface Environment {
  readonly self: Peer;
  readonly send: Send;
  /** Closes the link to a peer, and drops whatever was still to be sent on it. */
  readonly disconnect: (peer: Peer) => void;
  /** Tells the operator of a verdict on a peer. */
  readonly warn: (peer: Peer, verdict: string) => void;
  readonly clock: Clock;
  /** Uniform in [0, 1). */
  readonly random: () => number;
}

export interface View {
  coordinatorOf(key: string): Peer;
  /** The living members, in the order in which they are offered the key's replicas. */
  holdersFor(key: string): Peer[];
  /** Who would have coordinated the key while this agent was taken for dead, if it ever was. */
  standInFor(key: string): Peer | undefined;
  /** Who would have coordinated the key just before this agent joined. */
  predecessorFor(key: string): Peer | undefined;
  /** When a member that outranked this agent for the key was last found dead, or this agent itself was. */
  inheritedAtMs(key: string): number | undefined;
  /** Tells the cluster that a member is dead. If it is not, it says so and comes back. False if this is no news. */
  accuse(member: Peer): boolean;
  /** If the member that a peer has named is known to be dead, tells the peer so and returns true. */
  objectTo(member: Peer, namedBy: Peer): boolean;
}

export function pick<T>(items: readonly T[], random: () => number): T | undefined {
  return items[Math.floor(random() * items.length)];
}
