import { expect } from 'vitest';
import { claim, running } from '../swarm/scenarios.ts';

claim('everyone learns of a silent death within 10 s', (seed) => {
  const { cluster, agents } = running(seed, 20);
  agents[0].freeze();
  cluster.run(10_000);
  expect(agents.slice(1).filter(({ control }) => control.mesh.isMember(agents[0].self.id))).toHaveLength(0);
});

claim('an agent that leaves stays gone, and is soon dialled no more', (seed) => {
  const { cluster, world, agents } = running(seed, 5, { seeds: 'one' });
  agents.sort((a, b) => b.self.host.localeCompare(a.self.host)); // A missing seed is always looked for.
  agents[0].stop();
  agents[1].crash();
  cluster.run(1000);
  expect(agents[2].control.mesh.members()).toHaveLength(3);
  cluster.run(9 * 60_000);
  const { dialsToTheDead } = world.counts;
  cluster.run(6 * 60_000);
  expect(dialsToTheDead).toBeGreaterThan(0);
  expect(world.counts.dialsToTheDead).toBe(dialsToTheDead);
});

claim('a node that was cut off comes back, even with the only seed dead', (seed) => {
  const { cluster, agents } = running(seed, 6, { seeds: 'one' });
  const [seedAgent, loner] = agents.toSorted((a, b) => a.self.host.localeCompare(b.self.host));
  seedAgent.crash();
  loner.unplug();
  cluster.run(40_000);
  expect(loner.control.mesh.members()).toHaveLength(1);
  loner.recover();
  cluster.converge();
});
