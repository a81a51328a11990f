/** Finds the node's agent. Where nothing is configured and there is none, starts one for this user. */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { classify, DcacheError } from '../model/errors.ts';
import { SYSTEM_CONFIG, SYSTEM_SOCKET, socketIn, userCacheDir, userSocket } from '../model/places.ts';
import { connectUnix } from '../model/unix-socket.ts';
import { Connection } from './connection.ts';

/** An agent may be starting together with the job, or restarting. */
const AGENT_WAIT_MS = 10_000;
const RETRY_MS = 50;

export interface ConnectOptions {
  socket?: string;
  signal?: AbortSignal;
  /** Told when an agent has been started. */
  onNotice?: (notice: string) => void;
}

export async function connect({ socket, signal, onNotice }: ConnectOptions): Promise<Connection> {
  const { env } = process;
  const configured = socket || env.DCACHE_P2P_SOCKET;
  const cacheDir = resolve(env.DCACHE_P2P_CACHE_DIR || userCacheDir(env));
  const paths = configured
    ? [configured]
    : [...new Set([userSocket(env, cacheDir), SYSTEM_SOCKET, socketIn(cacheDir)])];
  const connection = await connectToAny(paths);
  if (connection) return connection;

  let refusal: DcacheError | undefined;
  if (!configured && !existsSync(SYSTEM_CONFIG)) {
    const { startOwnAgent } = await import('./own-agent.ts');
    refusal = await startOwnAgent(cacheDir, signal);
    if (!refusal) onNotice?.(`started a single-node agent, with its cache in ${cacheDir}; it stops when idle`);
    // Only a taken cache is worth waiting on: another client may have started the agent in the same instant.
    else if (refusal.code !== 'CACHE_TAKEN') throw refusal;
  }
  for (const deadlineMs = Date.now() + AGENT_WAIT_MS; Date.now() < deadlineMs; await sleep(RETRY_MS)) {
    signal?.throwIfAborted();
    const late = await connectToAny(paths);
    if (late) return late;
  }
  const remedy = refusal?.message ?? 'start one with "dcache-p2p agent", or set --socket';
  throw new DcacheError('NO_AGENT', `no agent answered at ${paths.join(' or ')} in 10 seconds; ${remedy}`);
}

async function connectToAny(paths: readonly string[]): Promise<Connection | undefined> {
  for (const path of paths) {
    const socket = await connectUnix(path).catch((error) => {
      throw classify(error, `cannot connect to the agent at ${path}`);
    });
    if (socket) return new Connection(socket, path);
  }
  return undefined;
}
