/** Nodes that answer their peers, and are too slow to be of use to them. */
import { expect } from 'vitest';
import { pick, shuffled } from '../../bench/rig/chance.ts';
import { simFile } from '../../bench/sim/cluster.ts';
import { FrozenDisk, pauseOften } from '../../bench/sim/sickness.ts';
import { claim, established } from './scenarios.ts';

/** One download takes 6 s. */
const file = simFile(286);
const ROLES = {
  reader: (cluster) => cluster.readerOf(file),
  forwarder: (cluster) => pick(cluster.forwardersOf(file), cluster.world.random),
};
/** Each returns its cure. */
const SICKNESSES = {
  'a frozen disk': (agent, world) => {
    const disk = new FrozenDisk(agent, world);
    return () => disk.thaw();
  },
  'a twentieth of the CPU': pauseOften,
};

for (const [role, find] of Object.entries(ROLES)) {
  for (const [sickness, inflict] of Object.entries(SICKNESSES)) {
    claim(`when the ${role} has ${sickness}, the rest take at most 1.6 downloads`, (seed) => {
      const { cluster, world, agents } = established(seed, seed % 5 ? 3 + (seed % 14) : 40);
      const fetches = new Map(agents.map((agent) => [agent, agent.fetch(file)]));
      cluster.run(150 + 3000 * world.random());
      const victim = find(cluster);
      const cure = inflict(victim, world);
      const rest = agents.filter((agent) => agent !== victim).map((agent) => fetches.get(agent));
      expect(cluster.finish(rest)).toBeLessThan(1.6 * cluster.oneDownloadMs(file));
      expect(new Set(world.warnings.map(({ subject }) => subject.host))).toEqual(new Set([victim.self.host]));
      cure();
      cluster.finish([fetches.get(victim)]);
    });
  }
}

claim('a forwarder with a tenth of the rate is found among several files at once', (seed) => {
  const { cluster, world, agents } = established(seed, 8);
  const files = ['a', 'b', 'c', 'd'].map((name) => simFile(128, name));
  const [slow, ...rest] = agents;
  slow.slowDown(10);
  const fetches = rest.flatMap((agent) => files.map((file) => agent.fetch(file)));
  cluster.run(30);
  for (const file of files) slow.fetch(file);
  const slowestMs = cluster.finish(fetches);
  expect(world.warnings.map(({ subject }) => subject.host)).toContain(slow.self.host);
  expect(slowestMs).toBeLessThan(1.3 * files.length * cluster.oneDownloadMs(files[0]));
});

claim('20 jobs on equal links and two shared cores bring at most two demotions, and one read each', (seed) => {
  const { cluster, world, agents } = established(seed, 12, { cores: 2 });
  const files = Array.from({ length: 20 }, (_, job) => simFile(32, `f${job}`));
  const nodesOfAJob = () => shuffled(agents, world.random).slice(0, seed % 2 ? 12 : 5);
  cluster.finish(files.flatMap((file) => nodesOfAJob().map((agent) => agent.fetch(file))));
  expect(world.warnings.filter(({ text }) => !text.includes('holds its peers up'))).toHaveLength(0);
  expect(world.warnings.length).toBeLessThanOrEqual(2);
  expect(world.origin.blocksServed).toBe(20 * 32);
});
