/** Prepares for a run's command, keeps its resources from eviction while it lives, and cleans up after it. */
import { existsSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { LeaseRequest } from '../../api/socket-api.ts';
import { closeInheritedDescriptors } from '../../os/descriptors.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { withAgent } from '../connection/session.ts';
import { type FetchOptions, prepareFetch } from '../fetch-and-place.ts';
import { release, send } from '../queries.ts';
import { copyForRun } from '../task-directory/copies.ts';
import { linkForRun } from '../task-directory/links.ts';
import { type Placed, uniqueName } from '../task-directory/placing.ts';
import { TaskDirectory } from '../task-directory/task-directory.ts';
import { type Environment, environmentFor, environmentOf } from './environment.ts';

/** The lease outlasts this much downtime of the agent, and holds the entries for this long if the watcher is killed. */
const LEASE_TTL_MS = 2 * 60_000;
/** A short timeout is safe: a failed renewal is repeated, and a lease that is not released expires. */
const AGENT_TIMEOUT_MS = 2000;

/** This is plain JSON, so that it can be passed to the watcher. */
export interface RunState {
  /** The process that is the command, or its parent. */
  readonly owner: ProcessId;
  readonly dir: string;
  /** The run's marker in that directory. A run with no resources has none. */
  readonly marker?: string;
  /** Holds the entries where the agent cannot see the owner, as in a container. */
  readonly lease?: Lease;
}

interface Lease {
  readonly socket: string;
  readonly name: string;
}

export interface Task {
  readonly dir: string;
  readonly resources: readonly Placed[];
  readonly environment: Environment;
  readonly state: RunState;
}

/** The resources are held for as long as `owner` lives, and the environment is based on its own. */
export async function prepareRun(options: FetchOptions, owner: ProcessId): Promise<Task> {
  const { directory, isEmpty, askAgent, takeLease } = prepareFetch(options, owner);
  const dir = directory.path;
  const inherited = environmentOf(owner.pid);
  if (isEmpty) {
    // This needs no agent, and no right to write in the directory.
    const environment = environmentFor(inherited, dir, [], join(import.meta.dirname, 'no-resources.json'));
    return { dir, resources: [], environment, state: { owner, dir } };
  }
  // This cannot be done earlier, since a lock file may have been passed as a descriptor.
  closeInheritedDescriptors(owner.pid);

  return withAgent(options, async (session) => {
    const { call, connection } = session;
    const placement = await askAgent(session);
    const { resources } = placement;
    const marker = await (options.copy ? copyForRun : linkForRun)(placement, owner);
    const needsLease = !placement.watchesProcess && !options.copy;
    const lease = needsLease ? { socket: resolve(connection.path), name: `run ${uniqueName()}` } : undefined;
    try {
      const environment = environmentFor(inherited, dir, resources, marker);
      await takeLease(call, placement);
      if (lease) await call('/v1/lease', leaseRequestFor(lease, resources));
      return { dir, resources, environment, state: { owner, dir, marker, lease } };
    } catch (error) {
      await endRun({ owner, dir, marker }).catch(() => {});
      throw error;
    }
  });
}

function leaseRequestFor({ name }: Lease, resources: readonly Placed[]): LeaseRequest {
  return { name, ttlMs: LEASE_TTL_MS, cids: resources.map(({ cid }) => cid) };
}

export async function renewLease({ lease, marker }: RunState): Promise<void> {
  if (!lease) return;
  // The CIDs are needed only if the lease has expired, as it does while a job is suspended.
  const resources: Placed[] = ignoreErrors(() => JSON.parse(readFileSync(`${marker}`, 'utf8')).resources) ?? [];
  await send('/v1/lease', leaseRequestFor(lease, resources), { socket: lease.socket, timeoutMs: AGENT_TIMEOUT_MS });
}

export async function endRun({ dir, marker, lease }: RunState): Promise<void> {
  const releasing = lease && release(lease.name, { socket: lease.socket, timeoutMs: AGENT_TIMEOUT_MS }).catch(() => {});
  try {
    // The command may have removed its own directory.
    if (marker && existsSync(dir)) new TaskDirectory(dir).endRun(marker);
  } finally {
    await releasing;
  }
}
