/** What a task is told when no node has the bytes that it named by CID or by a lock. */
import { DcacheError, type ErrorCode } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { cidOfUri, type Resource } from '../api/resource.ts';

/** The ways in which an origin fails to stand in for the cluster. */
export const ORIGIN_FAILURES: ErrorCode[] = [
  'NOT_FOUND',
  'CHANGED_SINCE_LOCKED',
  'FORBIDDEN',
  'ORIGIN_DOWN',
  'TIMEOUT',
  'CONFIG',
];

/** `cause` is the cluster's failure for a bare CID, and the origin's for a lock. */
export function lost({ uri }: Resource, cause: DcacheError, awayMembers: readonly string[]): DcacheError {
  if (awayMembers.length > 0) {
    const doubt = `unless a member that is away brings it back: ${awayMembers.join(', ')}`;
    const problem = cidOfUri(uri) === undefined ? 'the cluster has lost' : 'no node has';
    return new DcacheError('PEER_FAILED', `${problem} ${redact(uri)}, ${doubt}`, { cause });
  }
  if (cidOfUri(uri) !== undefined) return cause;
  const problem = `the cluster has lost the locked bytes of ${redact(uri)}, and its origin cannot replace them`;
  return new DcacheError(cause.code, `${problem}: ${cause.message}`, { cause });
}

export function lacksSecrets(): DcacheError {
  const remedy = 'name the full URI beside --lock';
  return new DcacheError('NOT_FOUND', `a lock never holds a password or a query, so ${remedy}`);
}

export function versionGone({ uri }: Resource): DcacheError {
  const remedy = 'lock it again without --no-read';
  return new DcacheError(
    'CHANGED_SINCE_LOCKED',
    `${redact(uri)} was locked by its version, and now has none; ${remedy}`,
  );
}

export function changedSinceLocked({ uri }: Resource): DcacheError {
  const remedy = 'restore it, or lock the job again';
  return new DcacheError('CHANGED_SINCE_LOCKED', `${redact(uri)} has changed since it was locked; ${remedy}`);
}
