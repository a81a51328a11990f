/** Job submission: reads each resource into the cluster, and records what it was. */
import type { LockRequest } from '../model/api.ts';
import { DcacheError } from '../model/errors.ts';
import { LOCK_VERSION, type LockFile, lockedUri } from '../model/lock-file.ts';
import { redact } from '../model/redact.ts';
import { cidOfUri, type Resource } from '../model/resource.ts';
import { eachResource } from './each-resource.ts';
import type { Services } from './services.ts';
import type { Call } from './socket-server.ts';
import type { Asker, Versions } from './versions.ts';

export async function lockAll(
  request: LockRequest,
  call: Call,
  { versions, pipeline, swarm }: Services,
): Promise<LockFile> {
  const resources = await eachResource(request, call, versions, async (resource, caller) => {
    const { kind, name, sha256 } = resource;
    const uri = lockedUri(resource.uri);
    const named = { kind, name, uri, sha256, redacted: resource.redacted || uri !== resource.uri || undefined };
    if (request.read === false) return { ...named, ...(await withoutReading(resource, versions, caller)) };

    const { entry, parts, origin } = await pipeline.fetch(resource, { ...caller, bytesOnly: true });
    caller.step.enter('replicas');
    await Promise.all([entry, ...(parts ?? [])].map((file) => swarm.replicate(file, caller.signal)));
    return {
      ...named,
      uri: origin?.absoluteUri ?? uri,
      version: origin?.version ?? resource.version,
      cid: entry.cid,
      directory: parts && true,
    };
  });
  return { lockVersion: LOCK_VERSION, resources };
}

async function withoutReading(resource: Resource, versions: Versions, asker: Asker): Promise<Partial<Resource>> {
  const { uri, version, cid, directory } = resource;
  if (cid ?? version) return { version, cid, directory };
  if (cidOfUri(uri) !== undefined) return { cid: cidOfUri(uri) };
  const refuse = (why: string) => new DcacheError('USAGE', `${redact(uri)} ${why}; lock it without --no-read`);
  if (lockedUri(uri) !== uri) throw refuse('needs its password or query, which a lock file never holds');
  const origin = await versions.current(uri, asker);
  if (origin.version === undefined) throw refuse('has no version at its origin');
  return { uri: origin.absoluteUri ?? uri, version: origin.version };
}
