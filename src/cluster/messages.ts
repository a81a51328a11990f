/** Every message that one member sends another. None has room for a URI: peers see only keys, CIDs and addresses. */
import * as v from 'valibot';
import { ERROR_CODES } from '../api/errors.ts';
import type { Peer } from './address.ts';
import { memberRequests } from './member-requests.ts';
import { amount, contentSchema, count, member, message, oneOf, peer, token } from './message-fields.ts';

export const PROTOCOL_VERSION = 2;

const copy = v.object({
  key: token,
  content: contentSchema,
  /** Asks the coordinator to see that there are enough copies, and says why. */
  recount: v.optional(v.picklist(['fetch', 'loss'])),
  /** How many are enough, if that is more than `--replicas`. */
  wantedCopies: v.optional(count),
  /** The key's other holders have content that its origin has since replaced. */
  supersedes: v.optional(v.boolean()),
});
const pace = v.object({
  /** How long an edge keeps its child waiting, for each block that the parent sends, and that the child takes. */
  parentMs: amount,
  childMs: amount,
  /** The child spends much of its time waiting for this edge, and not for anything further up. */
  isLimiting: v.boolean(),
  /** The parent says that it was waiting for its disk, or not running, for most of the time. */
  isParentStalled: v.boolean(),
});

export const news = message('news', { members: v.array(member) });

const probes = [
  /** Asks the receiver to ping a member that does not answer the sender. */
  message('probe', { member: peer }),
  /** Answers `probe`, unless the member is silent to the sender too. */
  message('probed', { id: token, outcome: v.picklist(['ack', 'gone']) }),
] as const;

const toCoordinator = [
  message('join', { key: token, blocks: count, reading: v.boolean(), sizeBytes: v.optional(count) }),
  /** The head of a wave is so far on that newcomers should not hold it back. */
  message('ahead', { key: token }),
  message('lost', { key: token, parent: token, damaged: v.boolean() }),
  /** Answers `check`. */
  message('here', { key: token }),
  message('pace', { key: token, edges: v.array(v.object({ parent: token, pace })) }),
  message('whoHolds', { key: token, ticket: token, limit: count }),
  message('readFailed', { key: token, code: v.picklist(ERROR_CODES) }),
  message('have', { copies: v.array(copy) }),
  /** The sender neither has nor wants these any more. A loss is made up for, as an eviction is not. */
  message('leave', { keys: v.array(token), isLoss: v.optional(v.boolean()) }),
] as const;

const toParticipant = [
  /** The coordinator has the join, and has no order yet. */
  message('wait', { key: token }),
  message('moved', { key: token, to: peer }),
  message('read', { key: token }),
  message('follow', {
    key: token,
    parents: v.tuple([peer, peer]),
    leadsWave: v.boolean(),
    content: v.optional(contentSchema),
  }),
  /** The receiver is not in the plan, or no longer. */
  message('dropped', { key: token }),
  message('abort', { key: token, code: v.picklist(ERROR_CODES) }),
] as const;

const toHolder = [
  /** Asks whether the receiver still has or wants the key. It answers with `here` or `leave`. */
  message('check', { key: token }),
  /** The receiver has sent a damaged block. */
  message('recheck', { key: token }),
  /** The key no longer stands for this CID. */
  message('stale', { key: token, cid: token }),
  /** Too few nodes have the key, and the receiver is to spread it. */
  message('shortfall', { key: token }),
  /** Answers `whoHolds`. */
  message('heldBy', { ticket: token, holders: v.array(peer) }),
] as const;

const succession = [
  /** The sender is running a transfer of a key that the ring has since given to the receiver. */
  message('claim', { key: token }),
  message('whoCoordinates', { key: token }),
  message('coordinatedBy', { key: token, peer: v.optional(peer) }),
] as const;

const rounds = [
  message('nextRound', { key: token, ticket: token }),
  message('round', { ticket: token, nonce: token }),
] as const;

export const messageSchema = oneOf([
  news,
  ...probes,
  ...toCoordinator,
  ...toParticipant,
  ...toHolder,
  ...succession,
  ...rounds,
  ...memberRequests,
]);

/** Asks for blocks `first`, `first + step`, and so on to the end. */
export const subscriptionSchema = v.object({
  version: count,
  key: token,
  cid: v.optional(token),
  first: count,
  step: v.picklist([1, 2]),
  /** No task is waiting for these blocks. */
  background: v.optional(v.boolean()),
});

export type Member = v.InferOutput<typeof member>;
export type Copy = v.InferOutput<typeof copy>;
export type Pace = v.InferOutput<typeof pace>;
export type Message = v.InferOutput<typeof messageSchema>;
export type MessageOf<Type extends Message['type']> = Extract<Message, { type: Type }>;
export type CoordinatorMessage = v.InferOutput<(typeof toCoordinator)[number]>;
export type SuccessionMessage = v.InferOutput<(typeof succession)[number]>;
export type ParticipantMessage = v.InferOutput<(typeof toParticipant)[number]>;
export type Subscription = Omit<v.InferOutput<typeof subscriptionSchema>, 'version'>;

/** Sends in order and never blocks. A message is lost only if one end takes the other for dead. */
export type Send = (to: Peer, message: Message) => void;

export function decodeJson<Schema extends v.GenericSchema>(schema: Schema, bytes: Uint8Array): v.InferOutput<Schema> {
  return v.parse(schema, JSON.parse(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString()));
}

export function encodeJson(value: object): Buffer {
  return Buffer.from(JSON.stringify(value));
}
