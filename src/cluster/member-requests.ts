/** What any member may ask of any other, with no coordinator between them. */
import * as v from 'valibot';
import { ERROR_CODES } from '../api/errors.ts';
import { contentSchema, count, message, token } from './message-fields.ts';

/** Several times as many as a store remembers for one file. */
const MAX_ERRAND_KEYS = 1024;
/** More jobs than wait in any queue for one file. */
const MAX_ERRAND_LOCKS = 20_000;
export const MAX_REASON_LENGTH = 1000;

/** The latest time that a `Date` can hold. */
const expiresAtMs = v.pipe(count, v.maxValue(8.64e15));
const lock = v.object({ id: token, expiresAtMs, copies: count });

const errand = v.object({
  content: contentSchema,
  keys: v.pipe(v.array(token), v.maxLength(MAX_ERRAND_KEYS)),
  /** Set for a replica, which a node may decline. A `later` one gives way to tasks. */
  replica: v.optional(v.picklist(['now', 'later'])),
  /** The replica is to be kept for these. */
  locks: v.optional(v.pipe(v.array(lock), v.maxLength(MAX_ERRAND_LOCKS))),
  /** The sender is stopping, and counts on the receiver's copy in place of its own. */
  isLeaving: v.optional(v.boolean()),
  unpack: v.optional(v.picklist(['archive', 'pack'])),
});
const errands = [
  message('errand', { ticket: token, errand }),
  message('errandDone', {
    ticket: token,
    failure: v.optional(v.picklist(ERROR_CODES)),
    reason: v.optional(v.pipe(v.string(), v.maxLength(MAX_REASON_LENGTH))),
  }),
  message('releaseLock', { ticket: token, id: token, expiresAtMs }),
  message('lockReleased', { ticket: token, fileCount: count }),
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

export const memberRequests = [...errands, ...inquiries] as const;

export type TakeRequest = v.InferOutput<typeof errand>;
