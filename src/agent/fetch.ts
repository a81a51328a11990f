/** One fetch request: all of its resources or none, each leased before the reply. */
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Fetched, FetchReply, FetchRequest } from '../model/api.ts';
import { DcacheError, hasCode } from '../model/errors.ts';
import { processStart } from '../model/process-id.ts';
import { redact } from '../model/redact.ts';
import { unlessAborted } from '../model/waiting.ts';
import { eachResource } from './each-resource.ts';
import type { Services } from './services.ts';
import type { Call } from './socket-server.ts';

export async function fetchAll(
  request: FetchRequest,
  call: Call,
  { store, versions, pipeline }: Services,
): Promise<FetchReply> {
  const { dir, dirId, lease, process: owner } = request;
  const seesLinks = dir !== undefined && (await unlessAborted(isVisible(dir, dirId), call.signal));
  if (dir !== undefined && !seesLinks && !lease && !owner) {
    const problem = `the agent cannot see ${dir}, so links there would not keep their files in the cache`;
    throw new DcacheError('USAGE', `${problem}. From a container, add --lease NAME or --copy.`);
  }

  const resources = await eachResource(request, call, versions, async (resource, caller): Promise<Fetched> => {
    const { entry, parts, path } = await pipeline.fetch(resource, { ...caller, unpacks: true });
    const { name, kind } = resource;
    return {
      uri: redact(resource.uri),
      name,
      link: dir && join(dir, name),
      path,
      kind,
      directory: parts !== undefined,
      cid: entry.cid,
      sizeBytes: [entry, ...(parts ?? [])].reduce((sum, { sizeBytes }) => sum + sizeBytes, 0),
      ...caller.step.provenance(),
    };
  });

  const cids = resources.map(({ cid }) => cid);
  for (const { link, path, cid } of resources) if (link && seesLinks) store.leases.addLink(link, path, cid, call.hold);
  if (lease) {
    const expiresAtMs = lease.ttlMs === undefined ? undefined : Date.now() + lease.ttlMs;
    store.leases.extend({ type: 'name', cids, name: lease.name, expiresAtMs });
  }
  // A process in a container cannot be watched from here. Its open connection holds the entries instead.
  if (owner && processStart(owner.pid) === owner.start) store.leases.extend({ type: 'process', cids, ...owner });
  return { resources, cacheDir: store.layout.cacheDir };
}

/** A link that the agent cannot see would look removed, and its entry would be evicted from under the task. */
async function isVisible(dir: string, dirId: string | undefined): Promise<boolean> {
  try {
    const { dev, ino } = await stat(dir, { bigint: true });
    return dirId === undefined || dirId === `${dev}:${ino}`;
  } catch (error) {
    // A directory that the agent may not enter keeps its entries, since only "no such file" releases one.
    return !hasCode(error, 'ENOENT', 'ENOTDIR');
  }
}
