/** Wires one agent together, and takes it apart again. */
import { setMaxListeners } from 'node:events';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Logger } from 'pino';
import { DcacheError } from '../api/errors.ts';
import type { Address } from '../cluster/address.ts';
import { BlockPool } from '../content/block.ts';
import { Totals } from '../fetch/totals.ts';
import { Versions } from '../fetch/versions.ts';
import { Trees } from '../materialize/trees.ts';
import { Unpacker } from '../materialize/unpacker.ts';
import { Origins } from '../origin/origins.ts';
import { DiskStore } from '../store/disk-store.ts';
import { Swarm } from '../swarm/swarm.ts';
import type { AgentConfig } from './agent-config.ts';
import { Ownership } from './cache-ownership.ts';
import { PeerCache } from './peer-cache.ts';
import { routesOf } from './routes/route-table.ts';
import { SocketServer } from './routes/socket-server.ts';
import { figuresOf, statusOf } from './routes/status-route.ts';
import { handleTake } from './routes/warm-route.ts';

/** Whoever runs the agent aborts `stop` to have it end, and so may the agent itself. The reason goes in the log. */
export async function startAgent(config: AgentConfig, env: NodeJS.ProcessEnv, log: Logger, stop: AbortController) {
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const pool = new BlockPool();
  const unpacker = new Unpacker(builtUrl('worker.js'));
  const removeTree = (path: string) => unpacker.remove(path);
  const { cacheDir, sharing } = config;
  const accessPolicy = sharing && { gid: sharing.gid, prefixes: sharing.allow.prefixes };
  const ownership = new Ownership(config, log);
  const openStore = (quotaBytes: number) =>
    DiskStore.open({ cacheDir, quotaBytes, accessPolicy, pool, removeTree, log });
  const store = await ownership.takeCache(openStore, stop.signal);
  const workerUrl = builtUrl('disk-worker.js');
  const secret = config.network?.key.identities;
  const origins = new Origins(env, { workerUrl, secret, hdfsHttp: config.hdfsHttp, allow: sharing?.allow });
  // A member's first fetch holds up a whole job, so it loads the origins' code now. A lone agent has a fetch waiting.
  if (config.network) await origins.preload();
  const peerCache = new PeerCache(join(store.layout.root, 'members'), config.network?.seeds ?? []);
  const network = config.network && { ...config.network, knownPeers: peerCache.read() };
  const threads = config.threads > 0 ? { count: config.threads, workerUrl: builtUrl('data-worker.js') } : undefined;
  const swarm = await Swarm.start(network, store, pool, log, threads);
  const stopUpdatingPeers = network && peerCache.keepUpdated(swarm);
  const trees = new Trees(store, unpacker);
  const versions = new Versions(origins, sharing?.allow, stopping.signal);
  const totals = new Totals(log);
  const services = { config, env, store, swarm, trees, versions, totals };
  swarm.figures = () => figuresOf(services);
  swarm.handleTake = (request, pins) => handleTake(request, pins, services, stopping.signal);

  // An automatic agent retires at once. Its clients ask the next agent, which resumes the partial files.
  const retire = () => {
    if (config.role !== 'automatic') throw new DcacheError('FORBIDDEN', 'this agent was started to stay');
    setImmediate(() => stop.abort('another agent wants the cache'));
    return {};
  };
  const server = new SocketServer({ ...routesOf(services), 'POST /v1/retire': retire }, services);
  const metrics =
    config.metricsListen && (await (await import('./observe/metrics.ts')).serveMetrics(config.metricsListen, services));
  await server.listen(config.socket, sharing?.gid);
  if (config.spareSocket) await server.listen(config.spareSocket, undefined);
  ownership.announce();
  const { id, address, cache } = statusOf(services);
  log.info({ id, address, socket: config.socket, cache, cleartextBlocks: network?.cleartextBlocks }, 'ready');

  return {
    hasIdledEnough: () => swarm.transfers.size === 0 && server.idleMs > (config.idleExitMs ?? Infinity),
    hasLostItsCache: () => store.isGone,
    replaceSeeds: (seeds: readonly Address[]) => swarm.replaceSeeds(seeds),
    /** Until `draining` aborts, other nodes are given this one's copies. */
    async close(draining?: AbortSignal) {
      if (!store.isGone) ownership.leave();
      server.close();
      metrics?.close();
      stopUpdatingPeers?.();
      stopping.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
      store.keepsPartialFiles = true;
      await swarm.close(draining);
      await origins.close();
      await unpacker.close();
      await store.close();
    },
  };
}

function builtUrl(name: string): URL {
  return pathToFileURL(join(import.meta.dirname, name));
}
