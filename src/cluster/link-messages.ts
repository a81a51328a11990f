/** What crosses one control link. An envelope carries a message between any two members, and the rest keep up the membership. */
import * as v from 'valibot';
import { count, member, message, peer, token } from './message-fields.ts';
import { MessageParser } from './protocol.ts';

/** A hash of a member list, by which two agents can tell whether their lists are the same. */
const digest = count;

/** A relay passes on the fields that it does not know, and never looks at the message. */
const envelope = v.looseObject({
  type: v.literal('envelope'),
  from: member,
  to: peer,
  /** The serial number of the last envelope that the sender has had from `to`. */
  ack: count,
  /** An envelope with no body is only an ack. `after` is the serial number of the one to deliver first, or 0. */
  body: v.optional(v.looseObject({ serial: count, after: count, message: v.unknown() })),
  isResent: v.optional(v.boolean()),
  /** The last relay cannot reach `to`, so the receiver is to deliver the envelope directly. */
  isDetoured: v.optional(v.boolean()),
});

const gossip = message('gossip', { members: v.array(member) });

const linkSchemas = [
  envelope,
  gossip,
  /** Answers any other message on the link, if there is nothing else to send. */
  message('ack', {}),
  message('heartbeat', { digest: v.optional(digest) }),
  /** Makes the two agents neighbours. */
  message('pair', { member, digest }),
  /** The whole member list. A seed answers `greet` with `welcome`, and a neighbour answers `sync` with `syncReply`. */
  message('members', {
    intent: v.picklist(['greet', 'welcome', 'sync', 'syncReply']),
    hasJoined: v.boolean(),
    members: v.array(member),
  }),
  /** The members on the receiver's list that the sender has marked dead. */
  message('tombstones', { members: v.array(member) }),
] as const;

/** The membership's messages that travel in envelopes. */
const routedSchemas = [
  gossip,
  /** Asks the receiver to ping a member that does not answer the sender. */
  message('pingRequest', { member: peer }),
  /** Answers `pingRequest`, unless the member is silent to the sender too. */
  message('pingResult', { id: token, outcome: v.picklist(['ack', 'gone']) }),
] as const;

export const linkMessages = new MessageParser(linkSchemas);
export const membershipMessages = new MessageParser(routedSchemas);

export type LinkMessage = v.InferOutput<(typeof linkSchemas)[number]>;
export type LinkMessageOf<Type extends LinkMessage['type']> = Extract<LinkMessage, { type: Type }>;
export type Envelope = v.InferOutput<typeof envelope>;
export type MembershipMessage = v.InferOutput<(typeof routedSchemas)[number]>;
