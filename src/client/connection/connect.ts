/** Finds the node's agent. Where nothing is configured and there is none, starts one for this user. */
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { type CacheOwner, howToReset, ownerOf } from '../../config/cache-owner.ts';
import { configPath, readConfigFile } from '../../config/config-file.ts';
import { loginSocket, SYSTEM_CONFIG, SYSTEM_RUNTIME_DIR, socketIn, userCacheDir } from '../../config/places.ts';
import { connectUnix } from '../../os/unix-socket.ts';
import { startAutomaticAgent } from './automatic-agent.ts';
import { Connection } from './connection.ts';

const SYSTEM_SOCKET = socketIn(SYSTEM_RUNTIME_DIR);
/** An agent may be starting together with the job, or restarting. */
const AGENT_WAIT_MS = 10_000;
const RETRY_MS = 50;
/** If another agent has the cache, it will soon either listen or stop. A start is tried again after this long. */
const START_AGAIN_MS = 2000;

export interface ConnectOptions {
  socket?: string;
  signal?: AbortSignal;
  /** Receives messages for the user, such as that an agent has been started. */
  onNotice?: (notice: string) => void;
}

export async function connect({ socket, signal, onNotice }: ConnectOptions): Promise<Connection> {
  const { env } = process;
  const given = socket || env.DCACHE_P2P_SOCKET;
  const file = await readConfigFile(given ? undefined : configPath());
  const named = given || file.get('socket')?.texts[0];
  const namedCache = env.DCACHE_P2P_CACHE_DIR || file.get('cache-dir')?.texts[0];
  const cacheDir = named ? '' : resolve(namedCache || userCacheDir(env));
  // Where a cluster is set up, an automatic agent would bypass it and read the origin.
  const hasKeyOrGroup =
    file.has('key-file') || file.has('share-group') || env.DCACHE_P2P_KEY_FILE || env.DCACHE_P2P_SHARE_GROUP;
  const isSetUp = named || hasKeyOrGroup || existsSync(SYSTEM_CONFIG);
  let refusal: DcacheError | undefined;
  let startAtMs = 0;
  let deadlineMs = Date.now() + AGENT_WAIT_MS;
  for (;;) {
    signal?.throwIfAborted();
    // The owner is read at each try, since a configured agent may take the cache meanwhile.
    const owner = named ? undefined : ownerOf(cacheDir);
    const paths = named ? [named] : usualSockets(cacheDir, owner);
    const connection = await connectToAny(paths);
    if (connection) return connection;
    const waitInstead = isSetUp ? 'start one with "dcache-p2p agent", or set --socket' : reasonToWait(cacheDir, owner);
    if (Date.now() >= deadlineMs) {
      const remedy = waitInstead ?? refusal?.message ?? `see ${join(cacheDir, 'agent.log')}`;
      throw new DcacheError('NO_AGENT', `no agent answered at ${paths.join(' or ')} in 10 seconds; ${remedy}`);
    }
    if (waitInstead || Date.now() < startAtMs) {
      await sleep(RETRY_MS);
      continue;
    }
    refusal = await startAutomaticAgent(cacheDir, signal);
    if (refusal && refusal.code !== 'CACHE_TAKEN') throw refusal;
    if (!refusal) onNotice?.(`started a single-node agent, with its cache in ${cacheDir}; it stops when idle`);
    // The first start may be slow on a busy node, and is no part of the wait.
    if (startAtMs === 0) deadlineMs = Date.now() + AGENT_WAIT_MS;
    startAtMs = Date.now() + START_AGAIN_MS;
  }
}

/** If the cache has a configured owner, its socket is used, even while an automatic agent is still running there. */
function usualSockets(cacheDir: string, owner: CacheOwner | undefined): string[] {
  const ofCache = (owner?.kind === 'configured' && owner.socket) || socketIn(cacheDir);
  return [...new Set([loginSocket(process.env) ?? ofCache, SYSTEM_SOCKET, ofCache])];
}

/** Looks for an agent that was configured by flags alone, and is down just now. */
function reasonToWait(cacheDir: string, owner: CacheOwner | undefined): string | undefined {
  if (owner?.kind === 'configured')
    return `the cache ${cacheDir} belongs to a configured agent, so start that one. ${howToReset(cacheDir)}`;
  // systemd keeps this directory while it restarts the agent, and removes it when the service is stopped.
  if (existsSync(SYSTEM_RUNTIME_DIR))
    return `start the system's agent. If it has been given up, remove ${SYSTEM_RUNTIME_DIR}`;
  return undefined;
}

async function connectToAny(paths: readonly string[]): Promise<Connection | undefined> {
  for (const path of paths) {
    const socket = await connectUnix(path).catch((error) => {
      // After `su`, XDG_RUNTIME_DIR is still the other user's.
      if (hasCode(error, 'EACCES') && paths.length > 1 && path !== SYSTEM_SOCKET) return undefined;
      throw classify(error, `cannot connect to the agent at ${path}`);
    });
    if (socket) return new Connection(socket, path);
  }
  return undefined;
}
