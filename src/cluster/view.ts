/** What the swarm's decisions may know of the cluster, and how they speak to it. None of it does I/O. */
import type { Clock } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';
import type { Send } from '../net/messages.ts';

export interface Environment {
  readonly self: Peer;
  readonly send: Send;
  readonly clock: Clock;
  /** Uniform in [0, 1). */
  readonly random: () => number;
}

export interface View {
  coordinatorOf(key: string): Peer;
  /** Who would have coordinated the key just before this agent joined. */
  predecessorFor(key: string): Peer | undefined;
  /** When a member that outranked this agent for the key was last found dead. */
  inheritedAtMs(key: string): number | undefined;
  /** Tells the cluster that a member is dead. If it is not, it says so and comes back. False if this is no news. */
  accuse(member: Peer): boolean;
}

export function pick<T>(items: readonly T[], random: () => number): T | undefined {
  return items[Math.floor(random() * items.length)];
}
