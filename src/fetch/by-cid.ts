/** Obtains what a `cid:` URI or a lock names. The origin is asked only if the cluster has lost a lock's bytes. */
import { open } from 'node:fs/promises';
import pMap from 'p-map';
import { classify, DcacheError, hasCode } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { cidOfUri } from '../api/resource.ts';
import { unlessAborted } from '../async/waiting.ts';
import { canonicalCid } from '../content/manifest.ts';
import { needOfPack } from '../materialize/pack/directory-need.ts';
import { readStoredEntries } from '../materialize/pack/pack.ts';
import type { Entry } from '../store/entries/entry.ts';
import { expose, type FetchContext, namesOf, type Obtained, obtain, treeSpec } from './obtain.ts';
import { CONCURRENT_PARTS, refuseFileOptions, requireRoom } from './origin-directory.ts';

/** The ways in which an origin can fail to replace what the cluster has lost. */
const FAILURES = ['NOT_FOUND', 'CHANGED_SINCE_LOCKED', 'FORBIDDEN', 'ORIGIN_DOWN', 'TIMEOUT', 'CONFIG'] as const;
const LACKS_SECRETS = 'a lock never holds a password or a query, so name the full URI beside --lock';

type FromOrigin = (context: FetchContext) => Promise<Obtained>;

export async function obtainByCid(cid: string, context: FetchContext, fromOrigin: FromOrigin): Promise<Obtained> {
  const { resource, step, signal } = context;
  try {
    return await fromCluster(cid, context);
  } catch (notFound) {
    if (!hasCode(notFound, 'NOT_FOUND')) throw notFound;
    step.transfers.clear();
    try {
      if (cidOfUri(resource.uri) !== undefined) throw notFound;
      if (resource.redacted) throw new DcacheError('NOT_FOUND', LACKS_SECRETS);
      return await fromOrigin(context);
    } catch (error) {
      throw signal.aborted || !hasCode(error, ...FAILURES) ? error : await lost(classify(error), context);
    }
  }
}

async function fromCluster(cid: string, context: FetchContext): Promise<Obtained> {
  const { resource, signal } = context;
  const key = canonicalCid(cid);
  if (!key) throw new DcacheError('USAGE', `${JSON.stringify(cid)} is not a CID`);
  const { label, fileName } = namesOf(resource);
  const entry = await obtain({ key, label, fileName, sizeBytes: resource.sizeBytes }, context, treeSpec(context));
  // A lock says whether it is a directory. For a bare CID, only the file's first bytes can tell.
  const mayBePack = resource.directory ?? resource.cid === undefined;
  const largeFiles = mayBePack && (await largeFilesIn(entry, context));
  if (!largeFiles) return expose(entry, context);
  refuseFileOptions(context);
  const obtainPart = ({ cid, path, sizeBytes }: (typeof largeFiles)[number]) => {
    // The pack came from a peer, so none of its text goes into a path unchecked.
    const key = canonicalCid(cid);
    if (!key) throw new DcacheError('BAD_ARCHIVE', `the listing of ${label} is damaged`);
    return obtain({ key, label: `${path} in ${label}`, fileName: 'part', sizeBytes }, context);
  };
  return expose(entry, context, await pMap(largeFiles, obtainPart, { concurrency: CONCURRENT_PARTS, signal }));
}

/** Lists a pack's large files, and throws if there is no room for them. Undefined if the entry is not a pack. */
async function largeFilesIn(entry: Entry, context: FetchContext) {
  const file = await open(context.services.store.files.pathOf(entry));
  try {
    const stored = await readStoredEntries(file.fd);
    if (stored && !entry.tree) await requireRoom(await needOfPack(entry, file.fd, stored), context);
    return stored;
  } finally {
    await file.close();
  }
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
