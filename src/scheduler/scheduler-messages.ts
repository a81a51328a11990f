/** The messages by which nodes and coordinators plan transfers and keep replicas. All travel in envelopes. */
import * as v from 'valibot';
import type { ErrorCode } from '../api/errors.ts';
import type { Mesh } from '../cluster/mesh.ts';
import { amount, contentSchema, count, errorCode, message, peer, runLength, token } from '../cluster/message-fields.ts';
import type { Platform, Send } from '../cluster/platform.ts';
import { MessageParser } from '../cluster/protocol.ts';
import type { Rpc } from './rpc.ts';

/** A store remembers far fewer keys for one file. */
const MAX_KEYS_OF_A_FILE = 1024;
/** No queue has this many jobs waiting for one file. */
const MAX_LOCKS_OF_A_FILE = 20_000;
export const MAX_REASON_LENGTH = 1000;

const copy = v.object({
  key: token,
  content: contentSchema,
  /** Asks the coordinator to see that there are enough copies, and says why. */
  checkReplicas: v.optional(v.picklist(['fetch', 'loss'])),
  /** How many are enough, if that is more than `--replicas`. */
  wantedCopies: v.optional(count),
  /** The key's other holders have content that its origin has since replaced. */
  supersedes: v.optional(v.boolean()),
});

const latency = v.object({
  /** How long an edge keeps its child waiting, for each block that the parent sends, and for each that the child takes. */
  parentMs: amount,
  childMs: amount,
  /** The child spends much of its time waiting for this edge, and not for anything further up. */
  isLimiting: v.boolean(),
  /** The parent says that it was waiting for its disk, or not running, for most of the time. */
  isParentStalled: v.boolean(),
});

/** The bound is the latest time that a `Date` can hold. */
const expiresAtMs = v.pipe(count, v.maxValue(8.64e15));
const lock = v.object({ id: token, expiresAtMs, copies: count });

const takeRequest = v.object({
  content: contentSchema,
  keys: v.pipe(v.array(token), v.maxLength(MAX_KEYS_OF_A_FILE)),
  /** A node may decline a replica. A `later` one yields to tasks on the links. */
  replica: v.optional(v.picklist(['now', 'later'])),
  /** The replica is promised to these locks. */
  locks: v.optional(v.pipe(v.array(lock), v.maxLength(MAX_LOCKS_OF_A_FILE))),
  /** The sender is stopping, and counts on the receiver's copy in place of its own. */
  isLeaving: v.optional(v.boolean()),
  unpack: v.optional(v.picklist(['archive', 'pack'])),
});

/** A request is answered by a `reply` with the same id. RESULTS has what each reply carries. */
export const requestId = count;

const toCoordinator = [
  message('join', {
    key: token,
    blocks: count,
    reading: v.boolean(),
    sizeBytes: v.optional(count),
    /** The sender has enough of its job's other files to read, and is not to be this one's first reader. */
    busy: v.optional(v.boolean()),
    /** How many large files of that job are on their way to the sender. */
    jobFiles: v.optional(count),
  }),
  /** The sender joined as `busy`, and will now read. */
  message('offer', { key: token, jobFiles: count }),
  /** The sender has been found slow in other files of its job, and is to feed nobody this one either. */
  message('demote', { key: token }),
  /** The head of a cohort is so far ahead that newcomers should not hold it back. */
  message('closeCohort', { key: token }),
  message('parentFailed', { key: token, parent: token, damaged: v.boolean() }),
  /** Answers `check`. */
  message('present', { key: token }),
  message('latency', { key: token, edges: v.array(v.object({ parent: token, latency })) }),
  message('readFailed', { key: token, code: errorCode }),
  message('have', { copies: v.array(copy) }),
  /** The sender neither has nor wants these any more. A lost copy is replaced, and an evicted one is not. */
  message('leave', { keys: v.array(token), isLoss: v.optional(v.boolean()) }),
  /** The sender is coordinating a transfer of a key that has since become the receiver's. */
  message('coordinating', { key: token }),
  message('findCoordinator', { requestId, key: token }),
  message('findHolders', { requestId, key: token, limit: count }),
] as const;

const orders = [
  /** The coordinator has the join, and has no order yet. */
  message('wait', { key: token }),
  message('redirect', { key: token, to: peer }),
  message('read', { key: token }),
  message('follow', {
    key: token,
    parents: v.tuple([peer, peer]),
    run: runLength,
    leadsCohort: v.boolean(),
    content: v.optional(contentSchema),
  }),
  /** The receiver has been found slow. Its new order comes separately. */
  message('demoted', { key: token }),
  message('notInPlan', { key: token }),
  message('abort', { key: token, code: errorCode }),
] as const;

const toHolder = [
  /** Asks whether the receiver still has or wants the key. It answers with `present` or `leave`. */
  message('check', { key: token }),
  /** The receiver has sent a damaged block, and is to rehash its copy. */
  message('verify', { key: token }),
  /** The key no longer stands for this CID. */
  message('stale', { key: token, cid: token }),
  /** Too few nodes have the key, and the receiver is to have others take it. */
  message('replicate', { key: token }),
] as const;

const betweenMembers = [
  message('take', { requestId, file: takeRequest }),
  message('releaseLock', { requestId, id: token, expiresAtMs }),
  /** With `dialBack`, the receiver first tries the sender's ports. */
  message('status', { requestId, dialBack: v.boolean() }),
  message('temporaryVersion', { requestId, key: token }),
  /** A reply has no result if the request could not be parsed. */
  message('reply', { requestId, result: v.optional(v.unknown()) }),
] as const;

const figures = v.object({
  usedBytes: count,
  quotaBytes: count,
  entryCount: count,
  transferCount: count,
  originBytes: count,
  savedBytes: count,
});

export const RESULTS = {
  findCoordinator: v.object({ coordinator: v.optional(peer) }),
  findHolders: v.object({ holders: v.array(peer) }),
  take: v.object({
    failure: v.optional(errorCode),
    reason: v.optional(v.pipe(v.string(), v.maxLength(MAX_REASON_LENGTH))),
  }),
  releaseLock: v.object({ fileCount: count }),
  status: v.object({
    figures: v.optional(figures),
    reached: v.optional(v.object({ control: v.boolean(), blocks: v.boolean() })),
  }),
  temporaryVersion: v.object({ version: token }),
};

const schemas = [...toCoordinator, ...orders, ...toHolder, ...betweenMembers] as const;
export const schedulerMessages = new MessageParser(schemas);

export type Message = v.InferOutput<(typeof schemas)[number]>;
export type MessageOf<Type extends Message['type']> = Extract<Message, { type: Type }>;
export type CoordinatorMessage = v.InferOutput<(typeof toCoordinator)[number]>;
export type Order = v.InferOutput<(typeof orders)[number]>;
export type RequestType = keyof typeof RESULTS;
export type ResultOf<Type extends RequestType> = v.InferOutput<(typeof RESULTS)[Type]>;
export type Copy = v.InferOutput<typeof copy>;
export type BlockLatency = v.InferOutput<typeof latency>;
export type Lock = v.InferOutput<typeof lock>;
export type TakeRequest = v.InferOutput<typeof takeRequest>;
/** `reason` says more than the code does, and holds no URI. */
export type TakeDone = (failure?: ErrorCode, reason?: string) => void;

/** What every part of the scheduler is given. */
export interface Environment extends Pick<Platform, 'self' | 'clock' | 'random' | 'warn' | 'skipped'> {
  readonly send: Send<Message>;
  readonly mesh: Mesh;
  readonly rpc: Rpc;
}
