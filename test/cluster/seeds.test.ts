import { expect } from 'vitest';
import { SimCluster, simFile } from '../../bench/sim/cluster.ts';
import { measuredCosts } from '../../bench/sim/costs.ts';
import { claim, running } from '../scheduler/scenarios.ts';

const file = simFile(16);

claim('a seed that is up before the rest, and that none of them tries, waits for them', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 4 + (seed % 5), seeds: 'all' });
  const early = cluster.boot(cluster.hosts.at(-1)).fetch(file);
  cluster.run(20 + 3000 * cluster.world.random());
  cluster.finish([early, ...cluster.hosts.slice(0, -1).map((host) => cluster.boot(host).fetch(file))]);
  expect(cluster.world.origin.blocksServed).toBe(16);
});

claim('a cluster whose first seed never comes forms without it, and reads the origin once', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 10, seeds: 'all' });
  const fetches = cluster.hosts.slice(1).map((host) => {
    cluster.run(500 * cluster.world.random());
    return cluster.boot(host).fetch(file);
  });
  expect(cluster.finish(fetches)).toBeLessThan(8000 + 9 * 500 + 1000);
  expect(cluster.world.origin.blocksServed).toBe(16);
});

claim('a newcomer to a working cluster does not wait for a first seed that is down', (seed) => {
  const { cluster, world } = running(seed, 6, { seeds: 'all' });
  for (const host of [cluster.hosts[0], cluster.hosts[5]]) world.agentAt.get(host).crash();
  cluster.run(1000);
  const newcomer = cluster.boot(cluster.hosts[5]);
  cluster.runUntil('the newcomer to join', () => newcomer.control.hasJoined, 500);
  expect(newcomer.control.mesh.memberCount).toBe(5);
});

claim('a seed does not keep the links of those that have greeted it', (seed) => {
  const { cluster, world } = running(seed, 40, { seeds: 'one' });
  const { connections } = world.agentAt.get(cluster.hosts[0]);
  cluster.run(15_000);
  expect(connections.most).toBeGreaterThanOrEqual(39);
  expect(connections.now).toBeLessThan(30);
});

claim('agents wait for a seed that is swamped, and read the origin once', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 30, costs: { ...measuredCosts(), dialMs: 300 } });
  expect(cluster.finish(cluster.hosts.map((host) => cluster.boot(host).fetch(file)))).toBeGreaterThan(9000);
  expect(cluster.world.origin.blocksServed).toBe(16);
});

claim('an agent whose only seed is down joins through members that it knew, without waiting', (seed) => {
  const { cluster, world } = running(seed, 4, { seeds: 'one' });
  const [first, restarted, known] = cluster.hosts.map((host) => world.agentAt.get(host));
  for (const agent of [first, restarted]) agent.crash();
  const agent = cluster.boot(restarted.self.host, [known.self]);
  cluster.runUntil('the agent to join', () => agent.control.hasJoined, 500);
  expect(agent.control.mesh.isMember(known.self.id)).toBe(true);
});
