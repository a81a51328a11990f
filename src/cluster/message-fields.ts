/** The fields that messages are made of. None has room for a URI: peers see only keys, CIDs and addresses. */
import * as v from 'valibot';
import { ERROR_CODES } from '../api/errors.ts';
import { MAX_RUN_BLOCKS } from '../content/stride.ts';
import type { Peer } from './address.ts';

export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const runLength = v.pipe(count, v.minValue(1), v.maxValue(MAX_RUN_BLOCKS));
export const amount = v.pipe(v.number(), v.finite(), v.minValue(0));
/** A key, a CID or a peer's id. These reach paths and terminals, so they are letters and digits only. */
export const token = v.pipe(v.string(), v.regex(/^[\da-zA-Z]{1,100}$/));
export const host = v.pipe(v.string(), v.regex(/^[\w.:-]{1,253}$/));
export const port = v.pipe(count, v.minValue(1), v.maxValue(65_534));
export const contentSchema = v.object({ cid: token, sizeBytes: count });
/** A code that only a later release knows is read as a peer's failure. */
export const errorCode = v.fallback(v.picklist(ERROR_CODES), 'PEER_FAILED');

const MAX_MEMBER_FIELDS = 24;
/** Agents pass each other's records on, so they keep the short fields that a later release may add to them. */
const laterField = v.fallback(v.optional(v.union([host, amount, v.boolean()])), undefined);
const peerFields = {
  id: token,
  host,
  port,
  zone: v.optional(v.pipe(host, v.maxLength(63))),
  cleartext: v.optional(v.boolean()),
};

export const peer: v.GenericSchema<unknown, Peer> = v.pipe(
  v.objectWithRest(peerFields, laterField),
  v.maxEntries(MAX_MEMBER_FIELDS),
);

/** What the cluster knows of one run of an agent. */
export interface Member extends Peer {
  /** Only the member itself raises this, to refute a suspicion or a death. */
  readonly incarnation: number;
  readonly alive: boolean;
  /** A suspect is still alive. It has not answered a probe, and has some seconds to refute that. */
  readonly isSuspect?: true;
}

export const member: v.GenericSchema<unknown, Member> = v.pipe(
  v.objectWithRest(
    { ...peerFields, incarnation: count, alive: v.boolean(), isSuspect: v.optional(v.literal(true)) },
    laterField,
  ),
  v.maxEntries(MAX_MEMBER_FIELDS),
);

export function message<const Type extends string, Entries extends v.ObjectEntries>(type: Type, entries: Entries) {
  return v.object({ type: v.literal(type), ...entries });
}
