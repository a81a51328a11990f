import { expect } from 'vitest';
import { pick, shuffled } from '../../bench/rig/chance.ts';
import { SimCluster, simFile } from '../../bench/sim/cluster.ts';
import { DEATHS } from '../../bench/sim/scenario.ts';
import { hashPeer, rank } from '../../src/cluster/rendezvous.ts';
import { claim, midTransfer, running } from './scenarios.ts';

const file = simFile(128);
const ROLES = {
  reader: (cluster) => cluster.readerOf(file),
  coordinator: (cluster) => cluster.coordinatorOf(file),
  forwarder: (cluster) => pick(cluster.forwardersOf(file), cluster.world.random),
};

for (const [role, find] of Object.entries(ROLES)) {
  for (const [fault, inflict] of Object.entries(DEATHS)) {
    claim(`when the ${role} is ${fault}, the rest lose at most 5 s and a fifth of a read`, (seed) => {
      const { cluster, world, fetches, finishHealthy } = midTransfer(seed, 3 + (seed % 10), file);
      const victim = find(cluster);
      inflict(victim);
      expect(finishHealthy()).toBeLessThan(cluster.oneDownloadMs(file) + 5000);
      expect(fetches.get(victim).endMs).toBeUndefined();
      expect(world.origin.blocksServed).toBeLessThanOrEqual(1.2 * 128);
    });
  }

  claim(`a ${role} that wakes up in mid-transfer finishes too, without a read of its own`, (seed) => {
    const long = simFile(400);
    const { cluster, world, fetches } = midTransfer(seed, 6, long);
    const victim = find(cluster);
    victim.freeze();
    cluster.run(1000 + 6000 * world.random());
    victim.recover();
    cluster.finish([...fetches.values()]);
    cluster.converge();
    expect(world.origin.blocksServed).toBeLessThanOrEqual(1.1 * 400);
  });

  claim(`when the ${role} has a tenth of the rate, the rest take at most 1.3 downloads`, (seed) => {
    const long = simFile(512);
    const { cluster, world, agents } = running(seed, 4 + (seed % 9));
    const fetches = new Map(agents.map((agent) => [agent, agent.fetch(long)]));
    cluster.run(150);
    cluster.runUntil(`a ${role}`, () => find(cluster) !== undefined);
    const victim = find(cluster);
    victim.slowDown(10);
    const rest = agents.filter((agent) => agent !== victim).map((agent) => fetches.get(agent));
    expect(cluster.finish(rest)).toBeLessThan(1.3 * cluster.oneDownloadMs(long));
    expect(fetches.get(victim).endMs).toBeUndefined();
    cluster.finish([fetches.get(victim)]);
    expect(world.origin.blocksServed).toBeLessThanOrEqual(1.1 * 512);
  });
}

claim('a slow origin is not taken for a slow reader', (seed) => {
  const { cluster, world, agents } = running(seed, 8);
  world.hardware.slowDown(world.origin.uplink, 10);
  const fetches = agents.map((agent) => agent.fetch(simFile(40)));
  cluster.run(1000);
  const reader = cluster.readerOf(file);
  cluster.run(6000);
  expect(cluster.readerOf(file) === reader).toBe(true);
  cluster.finish(fetches);
  expect(world.origin.blocksServed).toBe(40);
  expect(world.warnings).toHaveLength(0);
});

claim('when a quarter of the nodes die at once, the rest finish', (seed) => {
  const { cluster, world, agents, finishHealthy } = midTransfer(seed, 16, file);
  for (const agent of agents.slice(0, 4)) pick(Object.values(DEATHS), world.random)(agent);
  finishHealthy();
  expect(cluster.holdersOf(file.key)).toHaveLength(12);
  expect(world.origin.blocksServed).toBeLessThanOrEqual(1.3 * 128);
});

claim('both sides of a partition finish, and become one cluster again', (seed) => {
  const { cluster, world, agents, fetches } = midTransfer(seed, 10, file);
  world.island = new Set(agents.slice(0, 1 + (seed % 5)).map(({ self }) => self.host));
  cluster.finish([...fetches.values()]);
  expect(world.origin.blocksServed).toBeGreaterThan(128);
  cluster.run(30_000 * world.random());
  world.island = new Set();
  cluster.converge();
  cluster.run(15_000);
  world.origin.blocksServed = 0;
  cluster.finish(agents.map((agent) => agent.fetch(simFile(8, 'after'))));
  expect(world.origin.blocksServed).toBe(8);
});

claim('under a storm of faults that ends, every survivor finishes and all agree on the members', (seed) => {
  const { cluster, world, agents, finishHealthy } = midTransfer(seed, 10, file, { jitterMs: 50, seeds: 'all' });
  for (let blow = 0; blow < 6; blow++) {
    const [victim, ...others] = shuffled(agents, world.random);
    pick(
      [
        ...Object.values(DEATHS),
        () => victim.links.closeAll(false),
        () => victim.control.mesh.unreachable(others[0].self),
        () => Object.assign(world, { island: new Set(others.slice(0, 3).map(({ self }) => self.host)) }),
      ],
      world.random,
    )(victim);
    cluster.run(3000 * world.random());
  }
  world.island = new Set();
  for (const agent of agents) agent.recover();
  finishHealthy();
  cluster.converge();
});

claim('a parent that one child cannot reach costs no second read', (seed) => {
  const { cluster, world, agents } = running(seed, 4 + (seed % 6));
  let edge;
  world.isFirewalled = (child, parent) => {
    if (parent === cluster.readerOf(file)) edge ??= [child, parent];
    return edge?.[0] === child && edge[1] === parent;
  };
  const first = agents[0].fetch(file);
  cluster.runUntil('a reader', () => cluster.readerOf(file) !== undefined);
  cluster.finish([first, ...agents.slice(1, 2 + (seed % 8)).map((agent) => agent.fetch(file))]);
  expect(world.counts.refusedSubscriptions).toBeGreaterThan(0);
  expect(world.origin.blocksServed).toBe(128);
});

claim('a node that cannot reach the only holder gets the file through a third', (seed) => {
  const { cluster, world, agents } = running(seed, 5, { replicas: 1 });
  cluster.finish([agents[0].fetch(file)]);
  world.isFirewalled = (child, parent) => child === agents[1] && parent === agents[0];
  cluster.finish([agents[1].fetch(file)]);
  expect(cluster.holdersOf(file.key)).toHaveLength(3);
  expect(world.origin.blocksServed).toBe(128);
});

claim('a node that can reach no peer reads for itself, and the holders stay on record', (seed) => {
  const { cluster, world, agents } = running(seed, 8);
  cluster.finish(agents.slice(0, 3).map((agent) => agent.fetch(file)));
  world.isFirewalled = (child) => child === agents[3];
  cluster.finish([agents[3].fetch(file)]);
  agents[3].crash();
  cluster.finish(agents.slice(4).map((agent) => agent.fetch(file)));
  expect(world.origin.blocksServed).toBe(2 * 128);
});

claim('a reader that nobody can reach hands the read over', (seed) => {
  const { cluster, world, agents } = running(seed, 8);
  let walled;
  world.isFirewalled = (_child, parent) => {
    walled ??= cluster.readerOf(file);
    return parent === walled;
  };
  cluster.finish(agents.map((agent) => agent.fetch(file)));
  expect(world.counts.refusedSubscriptions).toBeGreaterThan(1);
  expect(world.origin.blocksServed).toBeLessThan(1.2 * 128);
});

claim('a damaged copy is caught and dropped, and its blocks come from another peer', (seed) => {
  const { cluster, world, agents } = running(seed, 8);
  cluster.finish(agents.slice(0, 3).map((agent) => agent.fetch(file)));
  cluster.run(100);
  agents[0].damage(file.content.cid);
  cluster.finish(agents.slice(3).map((agent) => agent.fetch(file)));
  expect(world.counts.damagedBlocks).toBeGreaterThan(0);
  expect(agents[0].has(file.key)).toBe(false);
  expect(world.origin.blocksServed).toBe(128);
});

claim('a newcomer that outranks a coordinator, which then freezes, names no second reader', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 7 });
  const [newHost, ...hosts] = cluster.hosts.toReversed();
  const earlier = cluster.start(hosts.reverse());
  const newcomer = cluster.boot(newHost);
  const files = Array.from({ length: 200 }, (_, index) => simFile(1000, `f${index}`));
  const ranked = (file, agents) =>
    rank(
      file.key,
      agents.map(({ self }) => hashPeer(self)),
    ).map(({ id }) => cluster.world.agents.get(id));
  const long = files.find((file) => ranked(file, [newcomer, ...earlier])[0] === newcomer);
  const [coordinator, ...others] = ranked(long, earlier);
  newcomer.freeze();
  const fetches = others.map((agent) => agent.fetch(long));
  cluster.run(1000);
  newcomer.recover();
  cluster.run(4000);
  coordinator.freeze();
  cluster.finish([...fetches, newcomer.fetch(long)]);
  expect(cluster.world.origin.blocksServed).toBe(1000);
});

claim('a coordinator that wakes after its nodes have finished elsewhere stops waiting for them', (seed) => {
  const { cluster, fetches } = midTransfer(seed, 8, file);
  const coordinator = cluster.coordinatorOf(file);
  coordinator.freeze();
  cluster.finish(cluster.healthy.map((agent) => fetches.get(agent)));
  cluster.run(10_000);
  expect(coordinator.control.coordinator.states.has(file.key)).toBe(true);
  coordinator.recover();
  cluster.run(90_000);
  expect(cluster.healthy.flatMap(({ control }) => [...control.coordinator.states.keys()])).toEqual([]);
});
