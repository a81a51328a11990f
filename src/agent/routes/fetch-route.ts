/** Answers a fetch. It gets all of the resources or none, and leases each before the reply. */
import { stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { Fetched, FetchReply, FetchRequest, LeaseRequest } from '../../api/socket-api.ts';
import { unlessAborted } from '../../async/waiting.ts';
import { fetchResource } from '../../fetch/pipeline.ts';
import { fileIdOf } from '../../os/file-id.ts';
import { processStart } from '../../os/process-id.ts';
import type { PinSet } from '../../store/retention/pins.ts';
import type { Store } from '../../store/store.ts';
import { eachResource } from './each-resource.ts';
import type { Call } from './socket-server.ts';

export async function fetchAll(request: FetchRequest, call: Call): Promise<FetchReply> {
  const { store } = call.services;
  const { dir, dirId, lease, process: owner } = request;
  const subdirs = new Map(Object.entries(request.subdirs ?? {}));
  const directories = dir ? [{ path: dir, id: dirId }, ...subdirs.values()] : [];
  const seen = dir && (await unlessAborted(Promise.all(directories.map(isVisible)), call.signal));
  const unseen = seen && directories[seen.indexOf(false)]?.path;
  if (unseen && !lease && !request.leasesLater && !owner) {
    const problem = `the agent cannot see ${unseen}, so links there would not keep their files in the cache`;
    throw new DcacheError('USAGE', `${problem}. From a container, add --lease NAME or --copy.`);
  }

  const resources = await eachResource(request, call, async (context): Promise<Fetched> => {
    const { entry, parts, path } = await fetchResource(context);
    const { uri, name, kind } = context.resource;
    return {
      uri: redact(uri),
      name,
      link: dir && join(dir, name),
      path,
      kind,
      directory: parts !== undefined,
      cid: entry.cid,
      sizeBytes: [entry, ...(parts ?? [])].reduce((sum, { sizeBytes }) => sum + sizeBytes, 0),
      ...context.step.provenance(),
    };
  });

  const cids = resources.map(({ cid }) => cid);
  if (dir !== undefined && !unseen) {
    for (const { name, path, cid } of resources) {
      const link = { path: realPlaceOf(name, dir, subdirs), target: path, cids: [cid], uid: request.uid };
      store.leases.addLink(link, call.pins);
    }
  }
  if (lease) extendLease({ ...lease, cids }, call.pins, store);
  const watchesProcess = owner !== undefined && processStart(owner.pid) === owner.start;
  if (watchesProcess) store.leases.extend({ type: 'process', cids, ...owner });
  return { resources, cacheDir: store.layout.cacheDir, watchesProcess };
}

/** Makes or renews the lease, and adds the CIDs to it. It also pins them, since a run may outlast its lease. */
export function extendLease({ name, ttlMs, cids }: LeaseRequest, pins: PinSet, { leases, catalog }: Store): object {
  const expiresAtMs = ttlMs === undefined ? undefined : Date.now() + ttlMs;
  const known = cids.filter((cid) => catalog.knows(cid));
  leases.extend({ type: 'name', name, expiresAtMs, cids: known });
  for (const cid of known) pins.add(cid);
  return {};
}

/** Where the link will really be, which is what must be watched if a directory on the way is itself a link. */
function realPlaceOf(name: string, dir: string, subdirs: ReadonlyMap<string, { path: string }>): string {
  for (let parent = dirname(name); parent !== '.'; parent = dirname(parent)) {
    const real = subdirs.get(parent);
    if (real) return join(real.path, name.slice(parent.length));
  }
  return join(dir, name);
}

/** A link that the agent cannot see would look removed, and its entry would be evicted from under the task. */
async function isVisible({ path, id }: { path: string; id?: string }): Promise<boolean> {
  try {
    const seenId = fileIdOf(await stat(path, { bigint: true }));
    return id === undefined || id === seenId;
  } catch (error) {
    // A directory that the agent may not enter keeps its entries, since only "no such file" releases one.
    return !hasCode(error, 'ENOENT', 'ENOTDIR');
  }
}
