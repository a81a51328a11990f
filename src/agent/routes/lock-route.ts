/** Job submission: reads each resource into the cluster, has the cluster promise to keep it, and records what it was. */
import pMap from 'p-map';
import { DcacheError } from '../../api/errors.ts';
import { LOCK_VERSION, type LockFile, lockedUri, newLockId } from '../../api/lock-file.ts';
import { redact } from '../../api/redact.ts';
import { cidOfUri, type LockRecord, type Resource } from '../../api/resource.ts';
import type { LockRequest, ReleaseReply } from '../../api/socket-api.ts';
import type { FetchContext } from '../../fetch/obtain.ts';
import { fetchResource } from '../../fetch/pipeline.ts';
import { CONCURRENT_RESOURCES } from '../../fetch/request-limits.ts';
import type { Lock } from '../../store/retention/locks.ts';
import type { Placement } from '../../swarm/replicas.ts';
import { eachResource } from './each-resource.ts';
import type { Call, Services } from './socket-server.ts';

const DEFAULT_TTL_MS = 7 * 86_400_000;
const MAX_OBSTACLES_NAMED = 3;

export async function lockAll(request: LockRequest, call: Call): Promise<LockFile> {
  const { swarm, store } = call.services;
  const { id = newLockId(), ttlMs = DEFAULT_TTL_MS, minCopies } = request;
  if (request.read === false) {
    if (request.ttlMs || minCopies)
      throw new DcacheError('USAGE', '--no-read keeps no bytes, so it takes no --ttl or --min-copies');
    return { lockVersion: LOCK_VERSION, resources: await eachResource(request, call, recordWithoutReading) };
  }

  if (store.locks.isReleased(id)) throw new DcacheError('USAGE', `the lock ${id} has been released; use a new id`);
  const copies = Math.max(swarm.replicaCount, minCopies ?? 0);
  const lock = { id, expiresAtMs: Math.floor(Date.now() + ttlMs), copies };
  try {
    const resources = await eachResource(request, call, (context) => lockOne(context, lock, minCopies));
    const promise = ttlMs > 0 && { id, expiresAt: new Date(lock.expiresAtMs).toISOString() };
    return { lockVersion: LOCK_VERSION, ...promise, resources };
  } catch (error) {
    // No lock file will exist to release these copies. But a stopping agent's client retries under the same id.
    if (ttlMs > 0 && !swarm.isStopping) await swarm.replicas.release(lock);
    throw error;
  }
}

/** A lock with no id has promised nothing. With no expiry given, the release is remembered for the default TTL. */
export async function releaseLock({ id, expiresAt }: Partial<LockFile>, { swarm }: Services): Promise<ReleaseReply> {
  if (id === undefined) return { released: false, unanswered: [] };
  const expiresAtMs = Math.max(0, Date.parse(expiresAt ?? '') || Date.now() + DEFAULT_TTL_MS);
  return swarm.replicas.release({ id, expiresAtMs });
}

async function lockOne(context: FetchContext, lock: Lock, minCopies: number | undefined): Promise<LockRecord> {
  const { resource, services, step, signal } = context;
  const { entry, parts, origin } = await fetchResource({ ...context, bytesOnly: true });
  step.enter('replicas');
  const place = async (file: typeof entry) => {
    const placement = await services.swarm.replicas.place(file, lock, signal);
    const needed = minCopies ?? Math.min(lock.copies, placement.nodeCount);
    if (placement.copies < needed) throw tooFewCopies(resource, placement, needed);
  };
  await pMap([...new Set(parts), entry], place, { concurrency: CONCURRENT_RESOURCES, signal });
  const record = recordOf(resource);
  return {
    ...record,
    uri: origin?.absoluteUri ?? record.uri,
    version: origin?.version ?? resource.version,
    cid: entry.cid,
    sizeBytes: entry.sizeBytes,
    directory: parts && true,
  };
}

function recordOf({ kind, name, uri: fullUri, sha256, redacted }: Resource): LockRecord {
  const uri = lockedUri(fullUri);
  return { kind, name, uri, sha256, redacted: redacted || uri !== fullUri || undefined };
}

function tooFewCopies({ uri }: Resource, { copies, obstacles }: Placement, needed: number): DcacheError {
  const named = obstacles.slice(0, MAX_OBSTACLES_NAMED).map((obstacle) => obstacle.replace(/\.$/, ''));
  if (obstacles.length > named.length) named.push(`and ${obstacles.length - named.length} more`);
  const why = named.join('; ') || 'the cluster has no more nodes';
  const problem = `only ${copies} of ${needed} copies of ${redact(uri)} could be placed (${why})`;
  return new DcacheError('NO_ROOM', `${problem}. Nothing was locked; --min-copies can settle for fewer.`);
}

async function recordWithoutReading(context: FetchContext): Promise<LockRecord> {
  const { uri, version, cid, sizeBytes, directory } = context.resource;
  const record = recordOf(context.resource);
  if (cid ?? version) return { ...record, version, cid, sizeBytes, directory };
  if (cidOfUri(uri) !== undefined) return { ...record, cid: cidOfUri(uri) };
  const refuse = (why: string) => new DcacheError('USAGE', `${redact(uri)} ${why}; lock it without --no-read`);
  if (lockedUri(uri) !== uri) throw refuse('needs its password or query, which a lock file never holds');
  const origin = await context.services.versions.current(uri, context);
  if (origin.version === undefined) throw refuse('has no version at its origin');
  return { ...record, uri: origin.absoluteUri ?? uri, version: origin.version };
}
