/** Has the agent make resources local, and places them in a directory. */
import { join } from 'node:path';
import { DcacheError } from '../api/errors.ts';
import { isJarWildcard } from '../api/resource.ts';
import { type FetchReply, type FetchRequest, LEASE_NAME, type LeaseRequest } from '../api/socket-api.ts';
import { AgentGone } from './connection/connection.ts';
import { type Call, type ClientOptions, withAgent } from './connection/session.ts';
import { type JobResources, requestFor } from './resources.ts';
import type { Delivery, Placed } from './task-directory/placing.ts';
import { TaskDirectory } from './task-directory/task-directory.ts';

export interface FetchOptions extends JobResources, ClientOptions {
  /** Where the links go. It is made if it is missing. */
  dir?: string;
  /** Holds the resources under this name until it is released, or `ttlMs` has passed. */
  lease?: string;
  ttlMs?: number;
  /** Makes writable copies instead of links. */
  copy?: boolean;
  /** Tries again after failures that are worth a retry, for this long. */
  retryMs?: number;
}

export async function fetch(options: FetchOptions): Promise<{ resources: Placed[] }> {
  const { directory, ask, takeLease } = prepareFetch(options);
  return withAgent(options, async ({ call, connection, signal }) => {
    const delivery = await ask(call);
    if (options.copy) {
      await directory.copy(delivery, signal);
    } else {
      await directory.link(delivery, signal);
      // An agent that restarted before the links were there may have taken them for removed.
      await connection.requireOpen();
    }
    await takeLease(call, delivery);
    return { resources: delivery.resources };
  });
}

/** Checks all that can be checked without the agent. Only a run has an `owner`. */
export function prepareFetch(options: FetchOptions, owner?: FetchRequest['process']) {
  const { lease, ttlMs, copy } = options;
  if (ttlMs !== undefined && lease === undefined) throw new DcacheError('USAGE', '--ttl needs --lease');
  if (lease !== undefined && !LEASE_NAME.test(lease))
    throw new DcacheError('USAGE', '--lease needs a name of 1 to 255 printable characters');
  if (options.dir === '') throw new DcacheError('USAGE', '--dir is empty');
  const isRun = owner !== undefined;
  const request: FetchRequest = {
    ...requestFor(options, { mayBeEmpty: isRun }),
    process: owner,
    uid: process.geteuid?.(),
  };
  if (lease !== undefined) request.leasesLater = true;
  const directory = TaskDirectory.open(options.dir ?? '.');
  const copying = isRun ? 'sharedCopy' : 'copy';
  for (const resource of request.resources)
    if (!isJarWildcard(resource)) directory.expect(resource, copy ? copying : 'link');
  // The name of `DIR/*` is a directory for its jars.
  const names = request.resources.map((resource) =>
    isJarWildcard(resource) && resource.name !== '*' ? `${resource.name}/*` : resource.name,
  );
  // A link that goes with its run must hold nothing by itself, since a scheduler may kill what would have removed it.
  const linksStay = !copy && (!isRun || directory.keepsLinksOfRun(names));
  if (linksStay)
    Object.assign(request, { dir: directory.path, dirId: directory.id, subdirs: directory.subdirsOf(names) });

  const ask = async (call: Call): Promise<Delivery & FetchReply> => {
    const { resources, ...rest } = await call<FetchReply>('/v1/fetch', request);
    return {
      resources: resources.map((resource) => ({ ...resource, link: join(directory.path, resource.name) })),
      ...rest,
    };
  };
  /** Comes last. A fetch that failed could not take it back, since other tasks may hold the same things by that name. */
  const takeLease = async (call: Call, { resources }: Delivery): Promise<void> => {
    if (lease === undefined) return;
    const body: LeaseRequest = { name: lease, ttlMs, cids: resources.map(({ cid }) => cid) };
    await call('/v1/lease', body).catch((error) => {
      // After a restart the whole fetch is made again, but copies would then find their own names taken.
      if (!(copy && error instanceof AgentGone)) throw error;
      return withAgent(options, ({ call }) => call('/v1/lease', body));
    });
  };
  return { directory, isEmpty: names.length === 0, ask, takeLease };
}
