/** Every message that one member sends another. None has room for a URI: peers see only keys, CIDs and addresses. */
import * as v from 'valibot';
import { ERROR_CODES } from '../model/errors.ts';
import type { Peer } from './address.ts';

export const PROTOCOL_VERSION = 1;
/** Several times as many as a store remembers for one file. */
const MAX_ERRAND_KEYS = 1024;

export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
/** A key, a CID or a peer's id. These reach paths and terminals, so they are letters and digits only. */
const token = v.pipe(v.string(), v.regex(/^[\da-zA-Z]{1,100}$/));
export const host = v.pipe(v.string(), v.regex(/^[\w.:-]{1,253}$/));
export const port = v.pipe(count, v.minValue(1), v.maxValue(65_534));
export const peer = v.object({ id: token, host, port, zone: v.optional(v.pipe(host, v.maxLength(63))) });
export const member = v.object({ ...peer.entries, incarnation: count, alive: v.boolean() });
export const contentSchema = v.object({ cid: token, sizeBytes: count });

/** `recount` asks the coordinator to see that there are enough copies, and says why. */
const copy = v.object({ key: token, content: contentSchema, recount: v.optional(v.picklist(['fetch', 'loss'])) });
const durationMs = v.pipe(v.number(), v.finite(), v.minValue(0));
/**
 * How long an edge takes over a block: on average, and at the least if that is holding the child back. `transfers` is how
 * many were sharing the child's link.
 */
const pace = v.object({ meanMs: durationMs, dragMs: durationMs, transfers: count });

export function message<const Type extends string, Entries extends v.ObjectEntries>(type: Type, entries: Entries) {
  return v.object({ type: v.literal(type), ...entries });
}

/** As `v.variant`, which would try each type in turn, and describe each miss. */
export function oneOf<const Options extends readonly ReturnType<typeof message<string, v.ObjectEntries>>[]>(
  options: Options,
) {
  const byType = new Map<unknown, Options[number]>(options.map((option) => [option.entries.type.literal, option]));
  const unknown = v.never('an unknown type of message');
  return v.lazy((input) => byType.get((input as { type?: unknown } | null)?.type) ?? unknown);
}

export const news = message('news', { members: v.array(member) });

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
  /** The sender neither has nor wants these any more. */
  message('leave', { keys: v.array(token), damaged: v.optional(v.boolean()) }),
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

const errand = v.object({
  content: contentSchema,
  keys: v.pipe(v.array(token), v.maxLength(MAX_ERRAND_KEYS)),
  /** Set for a replica, which a node may decline. A `later` one gives way to tasks. */
  replica: v.optional(v.picklist(['now', 'later'])),
  unpack: v.optional(v.picklist(['archive', 'pack'])),
});
const errands = [
  message('errand', { ticket: token, errand }),
  message('errandDone', { ticket: token, failure: v.optional(v.picklist(ERROR_CODES)) }),
] as const;

const figures = v.object({
  usedBytes: count,
  quotaBytes: count,
  entryCount: count,
  transferCount: count,
  originBytes: count,
  savedBytes: count,
});
const inquiries = [
  message('inquiry', { ticket: token, dialBack: v.boolean() }),
  message('report', {
    ticket: token,
    figures: v.optional(figures),
    reached: v.optional(v.object({ control: v.boolean(), blocks: v.boolean() })),
  }),
] as const;

export const messageSchema = oneOf([
  news,
  ...toCoordinator,
  ...toParticipant,
  ...toHolder,
  ...succession,
  ...rounds,
  ...errands,
  ...inquiries,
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
export type Errand = v.InferOutput<typeof errand>;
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
