import { expect } from 'vitest';
import { simFile } from '../../bench/sim/cluster.ts';
import { DEATHS } from '../../bench/sim/scenario.ts';
import { claim, established, midTransfer } from './scenarios.ts';

const file = simFile(200);
const { sizeBytes } = file.content;

claim('one copy enters each zone, in about the time of one download', (seed) => {
  const { cluster, world, agents } = established(seed, 3 + 3 * (seed % 10), { zones: 2 + (seed % 3) });
  expect(cluster.finish(agents.map((agent) => agent.fetch(file)))).toBeLessThan(1.25 * cluster.oneDownloadMs(file));
  expect(cluster.zoneBytes).toBeLessThanOrEqual(1.1 * sizeBytes);
  expect(world.origin.blocksServed).toBe(200);
});

claim('one copy enters each zone, however late its nodes start', (seed) => {
  const { cluster, world, agents } = established(seed, 15, { zones: 3 });
  const fetches = agents.map((agent) => {
    cluster.run(0.3 * world.random() * cluster.oneDownloadMs(file));
    return agent.fetch(file);
  });
  // A zone that feeds another has no upload left for its latecomers, so the other waits for them.
  expect(cluster.finish(fetches)).toBeLessThan(2.3 * cluster.oneDownloadMs(file));
  expect(cluster.zoneBytes).toBeLessThanOrEqual(1.1 * sizeBytes);
});

claim('a death brings no second copy into a zone', (seed) => {
  const { cluster, agents, finishHealthy } = midTransfer(seed, 15, file, { zones: 3 });
  Object.values(DEATHS)[seed % 3](agents[0]);
  finishHealthy();
  // What a frozen node's buffers take is lost with it.
  expect(cluster.zoneBytes).toBeLessThanOrEqual(1.2 * sizeBytes);
});

claim('replicas go to the zones that have none', (seed) => {
  const { cluster, agents } = established(seed, 12, { zones: 3 });
  cluster.finish([agents[0].fetch(simFile(4))]);
  cluster.run(10_000);
  expect(
    cluster
      .holdersOf(file.key)
      .map(({ self }) => self.zone)
      .sort(),
  ).toEqual(['zone0', 'zone1', 'zone2']);
});
