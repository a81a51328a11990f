/** What the simulated scenarios share. */
import { test } from 'vitest';
import { shuffled } from '../../bench/rig/chance.ts';
import { SimCluster } from '../../bench/sim/cluster.ts';

/** SIM_RUNS=500 searches further than the usual run does. */
const RUNS = Number(process.env.SIM_RUNS ?? 10);

/** Tests a claim on many seeds, and names each seed on which it fails. */
export function claim(name: string, scenario: (seed: number) => void) {
  test(name, () => {
    const failures = Array.from({ length: RUNS }, (_, index) => index + 1).flatMap((seed) => {
      try {
        scenario(seed);
        return [];
      } catch (error) {
        return `seed ${seed}: ${error.message}`;
      }
    });
    if (failures.length > 0)
      throw new Error(`${failures.length} of ${RUNS} failed\n${failures.slice(0, 4).join('\n')}`);
  });
}

/** A cluster that has long been up, with its agents in random order. */
export function running(seed: number, nodes: number, options = {}) {
  const cluster = new SimCluster({ seed, nodes, seeds: seed % 2 ? 'one' : 'all', ...options });
  const { world } = cluster;
  const agents = shuffled(cluster.start(), world.random);
  cluster.run(4000 + 2000 * world.random());
  return { cluster, world, agents };
}

/** Every agent has begun to fetch, and the origin has served between a fifth and three fifths of the file. */
export function midTransfer(seed: number, nodes: number, file, options = {}) {
  const { cluster, world, agents } = running(seed, nodes, options);
  const fetches = new Map(agents.map((agent) => [agent, agent.fetch(file)]));
  cluster.run((0.2 + 0.4 * world.random()) * cluster.oneDownloadMs(file));
  const finishHealthy = () => cluster.finish(cluster.healthy.map((agent) => fetches.get(agent)));
  return { cluster, world, agents, fetches, finishHealthy };
}

/** The same without the boot, which is quicker. */
export function established(seed: number, nodes: number, options = {}) {
  const cluster = new SimCluster({ seed, nodes, ...options });
  return { cluster, world: cluster.world, agents: shuffled(cluster.establish(), cluster.world.random) };
}
