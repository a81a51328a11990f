/**
 * The fetch of one resource, in two steps. `resolve` asks the origin for the current version, and `obtainFile` or
 * `obtainDirectory` brings that version into the cache. A CID needs no resolving, and goes to `obtainByCid`.
 */

import { classify, DcacheError, hasCode } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { cidOfUri } from '../api/resource.ts';
import { unlessAborted } from '../async/waiting.ts';
import { contentOf } from '../store/entries/catalog.ts';
import { obtainByCid } from './by-cid.ts';
import { changedSinceLocked, type FetchContext, type Obtained } from './obtain.ts';
import { hadRandomCids, obtainDirectory } from './origin-directory.ts';
import { obtainFile } from './origin-file.ts';

/** A file that changes during this many reads in a row is being written to, and waiting would be a hang. */
const MAX_VERSIONS_TRIED = 3;
/** The ways in which an origin can fail to replace what the cluster has lost. */
const FAILURES = ['NOT_FOUND', 'CHANGED_SINCE_LOCKED', 'FORBIDDEN', 'ORIGIN_DOWN', 'TIMEOUT', 'CONFIG'] as const;
const LACKS_SECRETS = 'a lock never holds a password or a query, so name the full URI beside --lock';

export async function fetchResource(context: FetchContext): Promise<Obtained> {
  const { services, step } = context;
  try {
    const obtained = await fetchUntilStable(context);
    services.totals.fetched(step, contentOf(obtained.entry));
    return obtained;
  } catch (error) {
    services.totals.unfinished(step, classify(error).code);
    throw error;
  }
}

/** Starts again if the origin changes during a read. */
async function fetchUntilStable(context: FetchContext): Promise<Obtained> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await fetchOnce(attempt === 1 ? context : { ...context, maxAgeMs: 0 });
    } catch (error) {
      const trustedTooLong = attempt === 1 && context.maxAgeMs > 0 && hasCode(error, 'DIGEST_MISMATCH');
      if (!(hasCode(error, 'CHANGED') || trustedTooLong) || attempt === MAX_VERSIONS_TRIED) throw error;
      context.step.transfers.clear();
    }
  }
}

/** If there is a CID, the origin is asked only once the cluster has lost a lock's bytes. */
async function fetchOnce(context: FetchContext): Promise<Obtained> {
  const { uri, redacted, cid = cidOfUri(uri) } = context.resource;
  if (cidOfUri(uri) === undefined) context.services.versions.requireAllowed(uri);
  if (cid === undefined) return resolveAndObtain(context);
  try {
    return await obtainByCid(cid, context);
  } catch (notFound) {
    if (!hasCode(notFound, 'NOT_FOUND')) throw notFound;
    context.step.transfers.clear();
    try {
      if (cidOfUri(uri) !== undefined) throw notFound;
      if (redacted) throw new DcacheError('NOT_FOUND', LACKS_SECRETS);
      return await resolveAndObtain(context);
    } catch (error) {
      throw context.signal.aborted || !hasCode(error, ...FAILURES) ? error : await lost(classify(error), context);
    }
  }
}

async function resolveAndObtain(request: FetchContext): Promise<Obtained> {
  const { origin, resource } = await resolve(request);
  const context = { ...request, resource };
  const obtained = await (origin.type === 'file' ? obtainFile(origin, context) : obtainDirectory(origin, context));
  return { ...obtained, origin };
}

/** Asks the origin for its version, and checks that against a lock that has no CID to go by. */
async function resolve(context: FetchContext) {
  const { uri, cid, version, sizeBytes } = context.resource;
  context.step.enter('version');
  const origin = await context.services.versions.current(uri, context);
  // A lock that the first release wrote may have a CID that no bytes give, so only its version can be checked.
  const hasRandomCid = cid !== undefined && sizeBytes === undefined && version !== undefined && hadRandomCids(origin);
  const resource = hasRandomCid ? { ...context.resource, cid: undefined } : context.resource;
  if (resource.cid || version === undefined || version === origin.version) return { origin, resource };
  if (origin.version !== undefined) throw changedSinceLocked(resource);
  const problem = `${redact(uri)} was locked by its version, and now has none`;
  throw new DcacheError('CHANGED_SINCE_LOCKED', `${problem}; lock it again without --no-read`);
}

/** `cause` is the cluster's failure for a bare CID, and the origin's for a lock. */
async function lost(cause: DcacheError, { resource: { uri }, services, signal }: FetchContext): Promise<DcacheError> {
  const isLock = cidOfUri(uri) === undefined;
  const away = await unlessAborted(services.swarm.awayMembers(), signal);
  if (away.length > 0) {
    const problem = `${isLock ? 'the cluster has lost' : 'no node has'} ${redact(uri)}`;
    const hope = `unless a member that is away brings it back: ${away.join(', ')}`;
    return new DcacheError('PEER_FAILED', `${problem}, ${hope}`, { cause });
  }
  const problem = `the cluster has lost the locked bytes of ${redact(uri)}, and its origin cannot replace them`;
  return isLock ? new DcacheError(cause.code, `${problem}: ${cause.message}`, { cause }) : cause;
}
