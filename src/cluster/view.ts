/** What the swarm's decisions may know of the cluster, and how they speak to it. None of it does I/O. */
import type { Peer } from '../net/address.ts';
import type { Send } from '../net/messages.ts';
import type { Platform } from './platform.ts';

export interface Environment extends Pick<Platform, 'self' | 'clock' | 'random' | 'warn'> {
  readonly send: Send;
}

export interface View {
  readonly memberCount: number;
  /** How long a live member may take to answer, which grows with the cluster. */
  readonly answerMs: number;
  coordinatorOf(key: string): Peer;
  /** The living members, from the key's first holder to its last. */
  holdersFor(key: string): Peer[];
  /** Who would have coordinated the key while this agent was taken for dead, if it lately was. */
  standInFor(key: string): Peer | undefined;
  /** Who would have coordinated the key just before this agent joined, if it lately did. */
  predecessorFor(key: string): Peer | undefined;
  /** When a member that may have coordinated the key was last found dead, or this agent itself was. */
  inheritedAtMs(key: string): number;
  /** Tells the cluster that a member is dead. If it is not, it says so and comes back. False if this is no news. */
  accuse(member: Peer): boolean;
  /** If the member that a peer has named is known to be dead, tells the peer so and returns true. */
  objectTo(member: Peer, namedBy: Peer): boolean;
}
