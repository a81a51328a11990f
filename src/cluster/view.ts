/** What the swarm's decisions may know of the cluster, and how they speak to it. None of it does I/O. */

import type { Peer } from './address.ts';
import type { Send } from './messages.ts';
import type { Platform } from './platform.ts';

export interface Environment extends Pick<Platform, 'self' | 'clock' | 'random' | 'warn'> {
  readonly send: Send;
}

export interface View {
  readonly memberCount: number;
  /** Whether this agent knows of any member that is suspect now. */
  readonly hasSuspects: boolean;
  coordinatorOf(key: string): Peer;
  /** The living members, from the key's first holder to its last. Suspects come after all others. */
  holdersFor(key: string): Peer[];
  /** Who would have coordinated the key while this agent was suspect or taken for dead, if it lately was. */
  standInFor(key: string): Peer | undefined;
  /** Who would have coordinated the key just before this agent joined, if it lately did. */
  predecessorFor(key: string): Peer | undefined;
  /** When a member that may have coordinated the key last became suspect or was found dead, or this agent itself was. */
  inheritedAtMs(key: string): number;
  /** The member has just been sent a message that cannot wait. It becomes suspect unless it answers someone soon. */
  probe(member: Peer): void;
  /** Tells the cluster that a member is suspect. If it is well, it refutes that. False if this is no news. */
  suspect(member: Peer): boolean;
  /** If the member that a peer has named is suspect or dead, tells the peer so and returns true. */
  objectTo(member: Peer, namedBy: Peer): boolean;
}
