/** What crosses one control link. A letter carries a message between any two members, and the rest keeps up the mesh. */
import * as v from 'valibot';
import { count, host, member, message, oneOf, peer, port } from './message-fields.ts';
import { messageSchema, news } from './messages.ts';

/** The first thing in each direction. An agent that does not know its own address learns it from `seenAs`. */
export const helloSchema = v.object({ version: count, host: v.optional(host), port, seenAs: host });

/** Sums up a list of members, so that two agents can tell whether theirs are the same. */
const digest = count;

const letterWith = <Contents extends v.GenericSchema>(contents: Contents) =>
  message('letter', {
    from: member,
    to: peer,
    /** The serial of the last letter that the sender has had from `to`. */
    got: count,
    /** Unset in a mere receipt. `after` is the serial of the letter that must be read first, or 0. */
    body: v.optional(v.object({ serial: count, after: count, message: contents })),
    isResent: v.optional(v.boolean()),
    /** The last relay cannot reach `to`, and the receiver is to hand the letter over itself. */
    isDetoured: v.optional(v.boolean()),
  });

/** A letter whose message does not parse is passed on empty, so that it does not hold up those that follow it. */
export const emptiedLetterSchema = letterWith(v.fallback(v.undefined(), undefined));

export const postSchema = oneOf([
  letterWith(v.optional(messageSchema)),
  /** Answers any other post, if there is nothing else to say. */
  message('heard', {}),
  message('heartbeat', { digest: v.optional(digest) }),
  /** Makes the two agents neighbours. */
  message('pair', { member, digest }),
  news,
  /** The whole member list. A seed answers `greet` with `welcome`, and a neighbour answers `swap` with `answer`. */
  message('members', {
    intent: v.picklist(['greet', 'welcome', 'swap', 'answer']),
    hasJoined: v.boolean(),
    members: v.array(member),
  }),
  /** Members on the receiver's list that the sender has buried. */
  message('doubts', { members: v.array(member) }),
]);

/** Each post is parsed by itself, so that a bad one costs no other. */
export const batchSchema = v.array(v.unknown());

export type Hello = v.InferOutput<typeof helloSchema>;
export type Post = v.InferOutput<typeof postSchema>;
export type PostOf<Type extends Post['type']> = Extract<Post, { type: Type }>;
export type Letter = PostOf<'letter'>;
