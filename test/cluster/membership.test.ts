import { expect } from 'vitest';
import { simFile } from '../../bench/sim/cluster.ts';
import { claim, established, running } from '../scheduler/scenarios.ts';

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

const incarnations = (agents) => agents.map(({ control }) => control.mesh.membership.self.incarnation);
const deaths = ({ warnings }) => warnings.filter(({ text }) => text.includes('marked dead'));
const suspecting = (agents) => agents.filter(({ control }) => control.mesh.hasSuspects);

claim('two neighbours that cannot reach each other suspect nobody, and their messages arrive', (seed) => {
  const { cluster, world, agents } = established(seed, [3, 12, 140][seed % 3]);
  const pair = [agents[0], world.agents.get(agents[0].control.mesh.neighbours.successor.peer.id)];
  world.isRouteCut = (a, b) => a !== b && pair.includes(a) && pair.includes(b);
  const reports = [];
  for (const [requester, asked] of [pair, pair.toReversed()])
    requester.control.rpc.call(asked.self, { type: 'status', dialBack: false }, (report) => reports.push(report));
  cluster.run(30_000);
  expect(world.warnings.filter(({ text }) => text.includes('answers other members'))).not.toEqual([]);
  expect(reports.map(Boolean)).toEqual([true, true]);
  expect(Math.max(...incarnations(agents))).toBe(0);
});

claim('a member that pauses for 4 s is suspect to all, is dead to none, and refutes', (seed) => {
  const { cluster, world, agents } = established(seed, 2 + (seed % 30));
  const [paused, ...others] = agents;
  paused.freeze();
  others[0].control.rpc.call(paused.self, { type: 'status', dialBack: false }, () => {});
  others[0].control.mesh.probe(paused.self);
  cluster.run(4000);
  expect(suspecting(others)).toHaveLength(others.length);
  paused.recover();
  cluster.run(500);
  expect(suspecting(agents)).toHaveLength(0);
  cluster.run(10_000);
  expect(deaths(world)).toHaveLength(0);
  expect(incarnations(agents)).toEqual([1, ...others.map(() => 0)]);
});

claim('a node that is cut off for a while has nobody else marked dead by the rest', (seed) => {
  const { cluster, world, agents } = running(seed, 10);
  const [loner, ...others] = agents;
  loner.unplug();
  cluster.run(5000 + 15_000 * world.random());
  loner.recover();
  const knowEachOther = () => others.every((a) => others.every((b) => a.control.mesh.isMember(b.self.id)));
  expect(world.clock.runUntil(() => !knowEachOther(), 15_000)).toBe(false);
  cluster.converge();
  expect(incarnations([loner])[0]).toBeGreaterThan(0);
});

claim('an agent that stalls in the middle of a probe or a suspicion does not count the stall', (seed) => {
  const { cluster, world, agents } = established(seed, 2);
  const [prober, other] = agents;
  other.freeze();
  cluster.runUntil('a suspicion', () => prober.control.mesh.hasSuspects);
  prober.freeze();
  cluster.run(60_000);
  prober.recover();
  cluster.run(1000);
  other.recover();
  cluster.run(10_000);
  expect(deaths(world)).toHaveLength(0);
  expect(prober.control.mesh.hasSuspects).toBe(false);
});

claim('a silent holder is suspect to all once it is passed over, and counts again when it refutes', (seed) => {
  const { cluster, world, agents } = established(seed, 8, { replicas: 1 });
  const file = simFile(4);
  const [holder, first, second] = agents.filter((agent) => agent !== cluster.coordinatorOf(file));
  cluster.finish([holder.fetch(file)]);
  cluster.run(3000);
  holder.freeze();
  cluster.finish([first.fetch(file)]);
  expect(world.origin.blocksServed).toBe(8);
  expect(suspecting(cluster.healthy)).toHaveLength(7);
  first.evict(file.content.cid);
  holder.recover();
  cluster.run(1000);
  cluster.finish([second.fetch(file)]);
  expect(world.origin.blocksServed).toBe(8);
  expect(deaths(world)).toHaveLength(0);
});

claim('a node that is cut off does not dial its way through a large cluster', (seed) => {
  const { cluster, agents } = established(seed, 300);
  agents[0].unplug();
  cluster.run(20_000);
  expect(agents[0].control.mesh.memberCount).toBeLessThan(300);
  expect(agents[0].connections.most).toBeLessThan(40);
});
