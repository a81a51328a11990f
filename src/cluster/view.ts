/** What the scheduler may ask of the cluster. */
import type { Peer } from './address.ts';

/** Sends in order and never blocks. A message is lost only if one end marks the other dead. */
export type Send<Message> = (to: Peer, message: Message) => void;

export interface View {
  readonly memberCount: number;
  /** Whether this agent knows of any member that is suspect now. */
  readonly hasSuspects: boolean;
  coordinatorOf(key: string): Peer;
  /** The living members, in the order in which the key ranks them. Suspects come after all others. */
  rankedFor(key: string): Peer[];
  /** If this agent was lately suspect or marked dead, the member that would have coordinated the key meanwhile. */
  interimOwnerOf(key: string): Peer | undefined;
  /** If this agent has lately joined, the member that would have coordinated the key just before. */
  previousOwnerOf(key: string): Peer | undefined;
  /** The last time that a member which may have coordinated the key became suspect or dead. That may be this agent. */
  ownerFailedAtMs(key: string): number;
  /** The member has just been sent a message that cannot wait. It becomes suspect unless it answers someone soon. */
  probe(member: Peer): void;
  /** Gossips that a member is suspect, which a healthy one refutes. Returns false if that was known already. */
  suspect(member: Peer): boolean;
  /** If the member that a peer has named is suspect or dead, tells the peer so and returns true. */
  reportIfFailed(member: Peer, namedBy: Peer): boolean;
}
