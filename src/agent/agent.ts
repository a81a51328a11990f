/** Wires one agent together, and takes it apart again. */
import { setMaxListeners } from 'node:events';
import type { Logger } from 'pino';
import { BlockPool } from '../content/block.ts';
import { Trees } from '../materialize/trees.ts';
import { Unpacker } from '../materialize/unpacker.ts';
import { classify, DcacheError } from '../model/errors.ts';
import { Origins } from '../origin/origins.ts';
import { Store } from '../store/store.ts';
import { Swarm } from '../swarm/swarm.ts';
import type { AgentConfig } from './config.ts';
import { fetchAll } from './fetch.ts';
import { lockAll } from './lock.ts';
import { Pipeline } from './pipeline.ts';
import { purge } from './purge.ts';
import { listingOf, statusOf } from './reports.ts';
import * as requests from './requests.ts';
import type { Services } from './services.ts';
import { type Routes, SocketServer } from './socket-server.ts';
import { verify } from './verify.ts';
import { Versions } from './versions.ts';
import { runErrand, warmAll } from './warm.ts';

export interface Agent {
  /** How long it has had no client and no transfer. */
  idleMs(): number;
  hasLostItsCache(): boolean;
  close(): Promise<void>;
}

export async function startAgent(config: AgentConfig, env: NodeJS.ProcessEnv, log: Logger): Promise<Agent> {
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const pool = new BlockPool();
  const unpacker = new Unpacker(new URL('./worker.js', import.meta.url));
  const removeTree = (path: string) => unpacker.remove(path);
  const store = await Store.open({ cacheDir: config.cacheDir, quotaBytes: config.quotaBytes, pool, removeTree, log });
  const origins = new Origins(env, { hdfsHttp: config.hdfsHttp });
  // A member's first fetch holds up a whole job. A single-node agent is started by a fetch that is already waiting.
  if (config.network) await origins.preload();
  const swarm = await Swarm.start(config.network, store, pool, log);
  const trees = new Trees(store, unpacker);
  const versions = new Versions(origins, stopping.signal);
  const services = { store, swarm, trees, versions, pipeline: new Pipeline(versions, store, swarm, trees) };
  swarm.runErrand = (errand) =>
    runErrand(errand, services, stopping.signal).catch((error) => {
      log.warn({ code: classify(error).code }, `cannot take what a peer asked for: ${classify(error).message}`);
      throw error;
    });

  const server = new SocketServer(routesOf(services), store.pins, log);
  await server.listen(config.socket);
  const { id, address, cache } = statusOf(store, swarm);
  log.info({ id, address, socket: config.socket, cache }, 'ready');

  return {
    idleMs: () => (swarm.transfers.size > 0 ? 0 : server.idleMs),
    hasLostItsCache: () => store.isGone,
    async close() {
      server.close();
      stopping.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
      store.keepPartialFiles();
      await swarm.close();
      await origins.close();
      await unpacker.close();
      await store.close();
    },
  };
}

function routesOf(services: Services): Routes {
  const { store, swarm } = services;
  return {
    'POST /v1/fetch': async (call) => fetchAll(await call.body(requests.fetchRequest), call, services),
    'POST /v1/lock': async (call) => lockAll(await call.body(requests.lockRequest), call, services),
    'POST /v1/warm': async (call) => warmAll(await call.body(requests.warmRequest), call, services),
    'POST /v1/release': async (call) => ({
      released: store.leases.release((await call.body(requests.releaseRequest)).lease),
    }),
    'POST /v1/purge': async (call) => purge((await call.body(requests.purgeRequest)).uris, store),
    'POST /v1/verify': async (call) => verify((await call.body(requests.verifyRequest)).repair, call, services),
    'GET /v1/status': () => statusOf(store, swarm),
    'GET /v1/entries': () => listingOf(store),
  };
}
