/**
 * The fetch of one resource, in two steps. `resolve` asks the origin for the current version, and `obtainFile` or
 * `obtainDirectory` brings that version into the cache. A CID needs no resolving, and goes to `obtainByCid`.
 */
import { classify, DcacheError, hasCode } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { cidOfUri } from '../api/resource.ts';
import { contentOf } from '../store/entries/catalog.ts';
import { obtainByCid } from './by-cid.ts';
import { changedSinceLocked, type FetchContext, type Obtained } from './obtain.ts';
import { hadRandomCids, obtainDirectory } from './origin-directory.ts';
import { obtainFile } from './origin-file.ts';

/** A file that changes during this many reads in a row is being written to, and waiting would be a hang. */
const MAX_VERSIONS_TRIED = 3;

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

function fetchOnce(context: FetchContext): Promise<Obtained> {
  const { uri, cid = cidOfUri(uri) } = context.resource;
  if (cidOfUri(uri) === undefined) context.services.versions.requireAllowed(uri);
  return cid === undefined ? resolveAndObtain(context) : obtainByCid(cid, context, resolveAndObtain);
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
