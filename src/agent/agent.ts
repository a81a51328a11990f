/** Wires one agent together, and takes it apart again. */
import { setMaxListeners } from 'node:events';
import { rm } from 'node:fs/promises';
import type { Logger } from 'pino';
import { BlockPool } from '../content/block.ts';
import { DcacheError } from '../model/errors.ts';
import { Origins } from '../origin/origins.ts';
import { Store } from '../store/store.ts';
import { Swarm } from '../swarm/swarm.ts';
import type { AgentConfig } from './config.ts';
import { fetchAll, fetchRequestSchema } from './fetch-request.ts';
import { Pipeline } from './pipeline.ts';
import { listingOf, statusOf } from './reports.ts';
import { SocketServer } from './socket-server.ts';

export interface Agent {
  /** How long it has had no client and no transfer. */
  idleMs(): number;
  close(): Promise<void>;
}

export async function startAgent(config: AgentConfig, env: NodeJS.ProcessEnv, log: Logger): Promise<Agent> {
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const pool = new BlockPool();
  const remove = (path: string) => rm(path, { recursive: true, force: true });
  const store = await Store.open({ cacheDir: config.cacheDir, quotaBytes: config.quotaBytes, pool, remove, log });
  const origins = new Origins(env);
  // A member's first fetch holds up a whole job. A single-node agent is started by a fetch that is already waiting.
  if (config.network) await origins.preload();
  const swarm = await Swarm.start(config.network, store, pool, log);
  const pipeline = new Pipeline(origins, store, swarm, stopping.signal);

  const server = new SocketServer(
    {
      'POST /v1/fetch': async (call) => fetchAll(await call.body(fetchRequestSchema), call, pipeline, store),
      'GET /v1/status': () => statusOf(store, swarm),
      'GET /v1/entries': () => listingOf(store),
    },
    store.pins,
    log,
  );
  await server.listen(config.socket);
  const { id, address, cache } = statusOf(store, swarm);
  log.info({ id, address, socket: config.socket, cache }, 'ready');

  return {
    idleMs: () => (swarm.transfers.size > 0 ? 0 : server.idleMs),
    async close() {
      server.close();
      stopping.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
      await swarm.close();
      await origins.close();
      await store.close();
    },
  };
}
