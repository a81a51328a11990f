/** Holds a run's entries through a restart of an agent that cannot see its process, as from a container. */
import type { Fetched, LeaseRequest } from '../model/api.ts';
import { release } from './queries.ts';
import { withAgent } from './session.ts';

/** How long an agent may be away, and how long a killed run's entries stay held. */
const TTL_MS = 2 * 60_000;
const RENEW_MS = TTL_MS / 6;
/** The command has ended, and its status must not wait for an agent that is gone. */
const RELEASE_TIMEOUT_MS = 1000;

/** Returns the way to end the lease. */
export async function keepLeased(fetched: readonly Fetched[], socket: string): Promise<() => Promise<unknown>> {
  const name = `run ${Math.random().toString(36).slice(2)}`;
  const lease: LeaseRequest = { name, ttlMs: TTL_MS, cids: fetched.map(({ cid }) => cid) };
  const ended = new AbortController();
  const renew = () => withAgent({ socket, signal: ended.signal }, ({ call }) => call('/v1/lease', lease));
  await renew();
  // A renewal that fails is made up for by the next.
  const timer = setInterval(() => renew().catch(() => {}), RENEW_MS).unref();
  return () => {
    clearInterval(timer);
    ended.abort();
    return release(name, { socket, timeoutMs: RELEASE_TIMEOUT_MS }).catch(() => {});
  };
}
