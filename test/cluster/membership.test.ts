import { expect } from 'vitest';
import { simFile } from '../../bench/sim/cluster.ts';
import { claim, established, running } from '../swarm/scenarios.ts';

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

const mostConnections = (agents) => Math.max(...agents.map(({ connections }) => connections.now));

claim('a partition that heals leaves no more links than there were', (seed) => {
  const { cluster, world, agents } = running(seed, 40, { seeds: 'one' });
  world.island = new Set(agents.slice(20).map(({ self }) => self.host));
  cluster.run(30_000);
  expect(agents[0].control.mesh.memberCount).toBeLessThan(40);
  world.island = new Set();
  cluster.converge();
  cluster.run(20_000);
  expect(agents.reduce((sum, { connections }) => sum + connections.now, 0) / 40).toBeLessThan(12);
});

claim('a large job does not dial a coordinator that was frozen', (seed) => {
  const { cluster, agents } = established(seed, 140);
  const file = simFile(4);
  const coordinator = cluster.coordinatorOf(file);
  coordinator.freeze();
  const fetches = agents.map((agent) => agent.fetch(file));
  cluster.run(9000);
  expect(cluster.coordinatorOf(file)).not.toBe(coordinator);
  coordinator.recover();
  cluster.finish(fetches);
  cluster.run(3000);
  expect(coordinator.connections.most).toBeLessThan(40);
  expect(mostConnections(agents)).toBeLessThan(40);
});

claim('a holder that wakes after a long pause offers its files again', (seed) => {
  const { cluster, world, agents } = running(seed, 4, { replicas: 1 });
  const file = simFile(4);
  const [holder, other] = agents.filter((agent) => agent !== cluster.coordinatorOf(file));
  cluster.finish([holder.fetch(file)]);
  cluster.run(3000);
  holder.freeze();
  cluster.run(11 * 60_000);
  holder.recover();
  cluster.converge();
  cluster.run(2000);
  cluster.finish([other.fetch(file)]);
  expect(world.origin.blocksServed).toBe(4);
});

claim('two neighbours that cannot reach each other soon stop accusing each other', (seed) => {
  const { cluster, world, agents } = running(seed, 12, { seeds: 'one' });
  const pair = [agents[0], world.agents.get(agents[0].control.mesh.neighbours.all()[0].id)];
  const deaths = () =>
    pair[0].control.mesh.membership.self.incarnation + pair[1].control.mesh.membership.self.incarnation;
  world.isRouteCut = (a, b) => a !== b && pair.includes(a) && pair.includes(b);
  cluster.run(120_000);
  expect(deaths()).toBeGreaterThan(0);
  expect(deaths()).toBeLessThanOrEqual(6);
});
