/** What a run holds while its command lives, and how it gives that up. It is plain JSON, to be handed to the watcher. */
import { readFileSync } from 'node:fs';
import type { LeaseRequest } from '../../api/socket-api.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { withAgent } from '../connection/session.ts';
import { release } from '../queries.ts';
import { type Placed, quietly } from '../task-directory/placing.ts';
import { TaskDirectory } from '../task-directory/task-directory.ts';

/** How long an agent may be away, and how long the entries stay held if the watcher is killed. */
const LEASE_TTL_MS = 2 * 60_000;
/** A renewal that fails is made up for by the next, and a lease that is not released lapses. */
const AGENT_TIMEOUT_MS = 2000;

export interface Holdings {
  /** The process that is the command, or its parent. */
  readonly owner: ProcessId;
  readonly dir: string;
  /** The run's notice in that directory. A run with no resources has none. */
  readonly notice?: string;
  /** Holds the entries where the agent cannot see the owner, as in a container. */
  readonly lease?: Lease;
}

export interface Lease {
  readonly socket: string;
  readonly name: string;
}

export function leaseRequestFor({ name }: Lease, cids: string[]): LeaseRequest {
  return { name, ttlMs: LEASE_TTL_MS, cids };
}

export async function renew({ lease, notice }: Holdings): Promise<void> {
  if (!lease) return;
  // The lease may have lapsed, as under a job that was suspended. Otherwise it keeps what it holds.
  let cids: string[] = [];
  quietly(() => {
    cids = JSON.parse(readFileSync(`${notice}`, 'utf8')).resources.map(({ cid }: Placed) => cid);
  });
  const options = { socket: lease.socket, timeoutMs: AGENT_TIMEOUT_MS };
  await withAgent(options, ({ call }) => call('/v1/lease', leaseRequestFor(lease, cids)));
}

export async function giveUp({ dir, notice, lease }: Holdings): Promise<void> {
  const releasing = lease && release(lease.name, { socket: lease.socket, timeoutMs: AGENT_TIMEOUT_MS }).catch(() => {});
  try {
    if (notice) TaskDirectory.existing(dir)?.leave(notice);
  } finally {
    await releasing;
  }
}
