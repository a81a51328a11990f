/** The marker and the lease that a run has while its command lives. The state is plain JSON, for the watcher's sake. */
import { existsSync, readFileSync } from 'node:fs';
import type { LeaseRequest } from '../../api/socket-api.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { withAgent } from '../connection/session.ts';
import { release } from '../queries.ts';
import type { Placed } from '../task-directory/placing.ts';
import { TaskDirectory } from '../task-directory/task-directory.ts';

/** The lease outlasts this much downtime of the agent, and holds the entries for this long if the watcher is killed. */
const LEASE_TTL_MS = 2 * 60_000;
/** A short timeout is safe: a failed renewal is repeated, and a lease that is not released expires. */
const AGENT_TIMEOUT_MS = 2000;

export interface RunState {
  /** The process that is the command, or its parent. */
  readonly owner: ProcessId;
  readonly dir: string;
  /** The run's marker in that directory. A run with no resources has none. */
  readonly marker?: string;
  /** Holds the entries where the agent cannot see the owner, as in a container. */
  readonly lease?: Lease;
}

export interface Lease {
  readonly socket: string;
  readonly name: string;
}

export function leaseRequestFor({ name }: Lease, resources: readonly Placed[]): LeaseRequest {
  return { name, ttlMs: LEASE_TTL_MS, cids: resources.map(({ cid }) => cid) };
}

export async function renewLease({ lease, marker }: RunState): Promise<void> {
  if (!lease) return;
  // The CIDs are needed only if the lease has expired, as it does while a job is suspended.
  const resources: Placed[] = ignoreErrors(() => JSON.parse(readFileSync(`${marker}`, 'utf8')).resources) ?? [];
  const options = { socket: lease.socket, timeoutMs: AGENT_TIMEOUT_MS };
  await withAgent(options, ({ call }) => call('/v1/lease', leaseRequestFor(lease, resources)));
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
