/** Asks the agent to fetch a job's resources, and places them in the task's directory. */
import { join } from 'node:path';
import { DcacheError } from '../api/errors.ts';
import { isJarWildcard } from '../api/resource.ts';
import { type FetchReply, type FetchRequest, LEASE_NAME, type LeaseRequest } from '../api/socket-api.ts';
import { AgentGone } from './connection/connection.ts';
import { type Call, type ClientOptions, type Session, withAgent } from './connection/session.ts';
import { type JobResources, requestFor } from './job-resources.ts';
import { send } from './queries.ts';
import { copyForFetch } from './task-directory/copies.ts';
import { requireUsableName } from './task-directory/in-place.ts';
import { linkForFetch, linksOutlastRun } from './task-directory/links.ts';
import type { Placed, Placement } from './task-directory/placing.ts';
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
  const { askAgent, takeLease } = prepareFetch(options);
  return withAgent(options, async (session) => {
    const placement = await askAgent(session);
    if (options.copy) {
      await copyForFetch(placement);
    } else {
      await linkForFetch(placement);
      // An agent that restarted before the links were made may think that they were removed.
      await session.connection.requireOpen();
    }
    await takeLease(session.call, placement);
    return { resources: placement.resources };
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
  const uid = process.geteuid?.();
  const request: FetchRequest = { ...requestFor(options, { mayBeEmpty: isRun }), process: owner, uid };
  if (lease !== undefined) request.leasesLater = true;
  const directory = TaskDirectory.open(options.dir ?? '.');
  const named = request.resources.filter((resource) => !isJarWildcard(resource));
  for (const resource of named) requireUsableName(directory.path, resource, copy, isRun);
  const requested = new Map(named.map((resource) => [resource.name, resource]));
  // The name of `DIR/*` is a directory for its jars.
  const names = request.resources.map((resource) =>
    isJarWildcard(resource) && resource.name !== '*' ? `${resource.name}/*` : resource.name,
  );
  // A link that ends with its run must not prevent eviction, since a scheduler may kill the process that removes it.
  if (!copy && (!isRun || linksOutlastRun(directory, names))) Object.assign(request, directory.identifyFor(names));

  const askAgent = async ({ call, signal }: Session): Promise<Placement & FetchReply> => {
    const reply = await call<FetchReply>('/v1/fetch', request);
    const resources = reply.resources.map((resource) => ({ ...resource, link: join(directory.path, resource.name) }));
    return { ...reply, resources, directory, requested, copy, signal };
  };
  /** The lease comes last. A failed fetch could not undo it, since other tasks may be using the same lease. */
  const takeLease = async (call: Call, { resources }: Placement): Promise<void> => {
    if (lease === undefined) return;
    const body: LeaseRequest = { name: lease, ttlMs, cids: resources.map(({ cid }) => cid) };
    await call('/v1/lease', body).catch((error) => {
      // After a restart the whole fetch would be repeated, and copies would find their own names taken.
      if (!(copy && error instanceof AgentGone)) throw error;
      return send('/v1/lease', body, options);
    });
  };
  return { directory, isEmpty: names.length === 0, askAgent, takeLease };
}
