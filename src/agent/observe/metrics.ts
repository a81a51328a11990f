/** Prometheus metrics and health checks, on a port that can change nothing and shows no URI. */
import { createServer, type Server } from 'node:http';
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Address } from '../../cluster/address.ts';
import { listen } from '../../transport/listen.ts';
import type { Services } from '../routes/socket-server.ts';

const PREFIX = 'dcache_p2p_';
/** Scrapers and probes are few. */
const MAX_CONNECTIONS = 64;
const IDLE_TIMEOUT_MS = 10_000;
const DURATION_BUCKETS_SECONDS = [0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300, 1800];

export async function serveMetrics(address: Address, services: Services): Promise<Server> {
  const registry = registryOf(services);
  const answer = async (path: string | undefined): Promise<[status: number, body: string]> => {
    if (path === '/metrics') return [200, await registry.metrics()];
    if (path === '/healthz') return [200, 'ok\n'];
    if (path === '/readyz') return services.swarm.hasJoined ? [200, 'ready\n'] : [503, 'looking for its seeds\n'];
    return [404, 'there are /metrics, /healthz and /readyz\n'];
  };
  const server = createServer((request, response) => {
    answer(request.url?.split('?')[0]).then(
      ([status, body]) => response.writeHead(status, { 'content-type': registry.contentType }).end(body),
      () => response.writeHead(500).end(),
    );
  }).setTimeout(IDLE_TIMEOUT_MS);
  server.maxConnections = MAX_CONNECTIONS;
  return listen(server, address, 'Choose another --metrics-listen.');
}

/** Every label has a fixed set of values. */
function registryOf({ store, swarm, totals }: Services): Registry {
  const registry = new Registry();
  const named = (name: string, help: string) => ({ name: PREFIX + name, help, registers: [registry] });
  const gauge = (name: string, help: string, value: () => number) => {
    const metric: Gauge = new Gauge({ ...named(name, help), collect: () => metric.set(value()) });
  };
  const counter = (name: string, help: string, value: () => number) => {
    const collect = () => {
      metric.reset();
      metric.inc(value());
    };
    const metric: Counter = new Counter({ ...named(name, help), collect });
  };
  gauge('members', 'Live members, this one included.', () => swarm.members().length);
  gauge('transfers', 'Files on their way to this node.', () => swarm.transfers.size);
  gauge('cache_used_bytes', 'Bytes of the quota that are used.', () => store.totals().usedBytes);
  gauge('cache_quota_bytes', 'The quota.', () => store.totals().quotaBytes);
  gauge('cache_entries', 'Complete files in the cache.', () => store.totals().entryCount);

  const received: Counter = new Counter({
    ...named('received_bytes_total', 'Fetched for callers. What came from peers spared the origin.'),
    labelNames: ['source'],
    collect() {
      const { originBytes, peerBytes } = totals.bytes();
      received.reset();
      received.inc({ source: 'origin' }, originBytes);
      received.inc({ source: 'peers' }, peerBytes);
    },
  });
  counter('evictions_total', 'Entries dropped to make room.', () => store.evictedCount);
  const unknownMessages = () => swarm.network?.unknownMessageCount ?? 0;
  counter('unknown_messages_total', 'Skipped, as only a later release knows them.', unknownMessages);
  const durations = new Histogram({
    ...named('fetch_duration_seconds', 'The time that each resource took.'),
    labelNames: ['source'],
    buckets: DURATION_BUCKETS_SECONDS,
  });
  for (const source of ['cache', 'peers', 'origin']) durations.zero({ source });
  const failures = new Counter({ ...named('failures_total', 'Requests that failed.'), labelNames: ['code'] });
  totals.on('fetched', (source, seconds) => durations.observe({ source }, seconds));
  totals.on('failed', (code) => failures.inc({ code }));
  collectDefaultMetrics({ register: registry });
  return registry;
}
