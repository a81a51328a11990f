/** The client's operations that consist of one request to the agent. */
import { DcacheError, hasCode, messageOf } from '../api/errors.ts';
import { LOCK_ID, type LockFile, newLockId } from '../api/lock-file.ts';
import type { Listing, LockTerms, ReleaseReply, Status, WarmReply } from '../api/socket-api.ts';
import { type ClientOptions, withAgent } from './connection/session.ts';
import { type JobResources, readLock, requestFor } from './job-resources.ts';

/** With `cluster`, every node is asked for its figures too. */
export function status(options: ClientOptions & { cluster?: boolean } = {}): Promise<Status> {
  return send(options.cluster ? '/v1/status?cluster' : '/v1/status', undefined, options);
}

export function list(options: ClientOptions = {}): Promise<Listing> {
  return send('/v1/entries', undefined, options);
}

export interface LockOptions extends JobResources, ClientOptions, LockTerms {}

/** Reads the resources into the cluster, unless `read` is false, and returns what belongs in a lock file. */
export async function lock(options: LockOptions): Promise<LockFile> {
  const { read, ttlMs, minCopies } = options;
  const request = { ...requestFor(options), read, ttlMs, minCopies, id: newLockId() };
  let wasAsked = false;
  try {
    return await withAgent(options, ({ call }) => {
      wasAsked = true;
      return call('/v1/lock', request);
    });
  } catch (cause) {
    // After any other failure the agent releases what it has locked.
    if (!wasAsked || !hasCode(cause, 'NO_AGENT')) throw cause;
    const remedy = `Some files may stay locked until "dcache-p2p release --lock ${request.id}".`;
    throw new DcacheError('NO_AGENT', `${messageOf(cause).replace(/\.?$/, '.')} ${remedy}`, { cause });
  }
}

/** `nodes` are ids, hosts or HOST:PORT. Unset means every member. */
export async function warm(options: JobResources & ClientOptions & { nodes?: readonly string[] }): Promise<WarmReply> {
  return send('/v1/warm', { ...requestFor(options), nodes: options.nodes }, options);
}

/** This also succeeds if there is no such lease. */
export function release(lease: string, options: ClientOptions = {}): Promise<ReleaseReply> {
  return send('/v1/release', { lease }, options);
}

/** Takes a lock file's path, what `lock` has returned, or a lock's id. The lock need not exist. */
export async function releaseLock(lock: string | LockFile, options: ClientOptions = {}): Promise<ReleaseReply> {
  const { id, expiresAt }: Partial<LockFile> =
    typeof lock === 'string' && LOCK_ID.test(lock) ? { id: lock } : readLock(lock);
  return send('/v1/release', { lock: { id, expiresAt } }, options);
}

export function send<Reply>(path: string, body: object | undefined, options: ClientOptions): Promise<Reply> {
  return withAgent(options, ({ call }) => call(path, body));
}
