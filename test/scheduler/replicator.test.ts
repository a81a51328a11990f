import { expect } from 'vitest';
import { shuffled } from '../../bench/rig/chance.ts';
import { SimCluster, simFile } from '../../bench/sim/cluster.ts';
import { claim, running } from './scenarios.ts';

const file = simFile(16);
const { cid } = file.content;
const idsOf = (agents) => agents.map((agent) => agent.self?.id ?? agent.id).sort();

/** The file has been fetched by some nodes, and the cluster has gone quiet. */
function replicated(seed, fetchers = 1, prepare = (_agents) => {}) {
  const { cluster, world, agents } = running(seed, 10);
  prepare(agents);
  cluster.finish(agents.slice(0, fetchers).map((agent) => agent.fetch(file)));
  cluster.run(15_000);
  return { cluster, world, agents };
}

claim('only the missing copy is made, with its key, to the nodes that the CID ranks highest', (seed) => {
  const fetchers = 1 + (seed % 4);
  const { cluster, world, agents } = replicated(seed, fetchers);
  const fetched = agents.slice(0, fetchers);
  const ranked = agents[0].control.mesh.rankedFor(cid).filter(({ id }) => !idsOf(fetched).includes(id));
  const expected = [...fetched, ...ranked.slice(0, Math.max(0, 3 - fetchers))];
  expect(idsOf(cluster.holdersOf(file.key))).toEqual(idsOf(expected));
  expect(world.counts.peerBlocks).toBe(16 * (expected.length - 1));
});

claim('a node with no room declines, and the next takes its place', (seed) => {
  const { cluster, agents } = replicated(seed, 1, (agents) => {
    for (const agent of agents.slice(3)) agent.hasRoom = false;
  });
  expect(idsOf(cluster.holdersOf(cid))).toEqual(idsOf(agents.slice(0, 3)));
});

claim('no copy starts while nodes are still fetching', (seed) => {
  const { cluster, agents } = running(seed, 8);
  const long = simFile(200);
  cluster.finish([agents[0].fetch(long)]);
  const second = agents[1].fetch(long);
  cluster.runUntil('a replica', () => agents.some(({ downloads }) => downloads.has(cid)));
  expect(second.endMs).toBeDefined();
});

claim('an eviction starts no copy', (seed) => {
  const { cluster, world } = replicated(seed);
  cluster.holdersOf(cid)[0].evict(cid);
  cluster.run(40_000);
  expect([cluster.holdersOf(cid).length, world.counts.peerBlocks]).toEqual([2, 32]);
});

claim('any two copies and the coordinators may go: three are back within 30 s, and need no origin', (seed) => {
  const { cluster, world } = replicated(seed);
  const [survivor, ...lost] = shuffled(cluster.holdersOf(cid), world.random);
  const coordinators = seed % 2 ? [cluster.coordinatorOf(file), cluster.coordinatorOf({ key: cid })] : [];
  world.origin.isUp = false;
  for (const agent of [...lost, ...coordinators]) {
    if (agent !== survivor) agent[seed % 3 ? 'crash' : 'freeze']();
  }
  cluster.run(30_000);
  expect(cluster.holdersOf(file.key)).toHaveLength(3);
  cluster.finish(cluster.healthy.map((agent) => agent.fetch(file)));
});

claim('a fetch in the instant that two copies go needs no origin', (seed) => {
  const { cluster, world } = replicated(seed);
  for (const agent of shuffled(cluster.holdersOf(cid), world.random).slice(1)) agent[seed % 3 ? 'crash' : 'freeze']();
  cluster.finish(cluster.healthy.map((agent) => agent.fetch(file)));
  expect(world.origin.blocksServed).toBe(16);
});

claim('a second URI for the same bytes outlives the node that fetched it', (seed) => {
  const { cluster, world, agents } = replicated(seed, 3);
  const alias = simFile(16, 'a', 'alias');
  cluster.finish([agents[3].fetch(alias)]);
  cluster.run(5000);
  agents[3].crash();
  world.origin.isUp = false;
  expect(cluster.holdersOf(cid)).toHaveLength(3);
  cluster.finish([agents[4].fetch(alias)]);
});

claim('growing the cluster and restarting every agent move no bytes and lose no record', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 16, seeds: seed % 2 ? 'one' : 'all' });
  const { world, hosts } = cluster;
  const files = ['a', 'b', 'c', 'd'].map((name) => simFile(4, name));
  cluster.finish(cluster.start(hosts.slice(0, 4)).map((agent, index) => agent.fetch(files[index])));
  cluster.run(5000);
  const before = [world.origin.blocksServed, world.counts.peerBlocks];
  cluster.start(hosts.slice(4));
  cluster.run(15_000);
  for (const agent of cluster.healthy) agent[seed % 3 ? 'stop' : 'crash']();
  cluster.runUntil('all to stop', () => cluster.healthy.length === 0, 3000);
  const agents = cluster.start();
  cluster.run(15_000);
  expect([world.origin.blocksServed, world.counts.peerBlocks]).toEqual(before);
  cluster.finish(agents.flatMap((agent) => files.map((file) => agent.fetch(file))));
  expect(world.origin.blocksServed).toBe(16);
});

claim('a rolling restart moves no bytes', (seed) => {
  const { cluster, world, agents } = replicated(seed);
  for (const agent of agents) {
    agent.stop();
    cluster.runUntil('the agent to stop', () => agent.loop.isDead, 3000);
    cluster.run(500);
    cluster.start([agent.self.host]);
  }
  cluster.run(15_000);
  expect(world.counts.peerBlocks).toBe(32);
});

claim('a node that joins and fetches at once finds the records that are now its own', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 12 });
  cluster.finish([cluster.start(cluster.hosts.slice(0, 2))[1].fetch(file)]);
  cluster.finish(cluster.hosts.slice(2).map((host) => cluster.boot(host).fetch(file)));
  expect(cluster.world.origin.blocksServed).toBe(16);
});

claim('a CID is found on a node that has only just fetched it, when its last known holder drops it', (seed) => {
  const { cluster, agents } = running(seed, 4, { replicas: 1 });
  cluster.finish([agents[0].fetch(file)]);
  cluster.run(1000);
  cluster.finish([agents[1].fetch(file)]);
  agents[0].evict(cid);
  cluster.finish([agents[0].fetch({ key: cid, content: file.content })]);
});

claim('an agent that stops hands on what only it has', (seed) => {
  const { cluster, world, agents } = running(seed, 5);
  cluster.finish([agents[0].fetch(file)]);
  agents[0].stop();
  cluster.runUntil('the agent to stop', () => agents[0].loop.isDead, 3000);
  world.origin.isUp = false;
  cluster.finish(agents.slice(1).map((agent) => agent.fetch(file)));
});

claim('a caller that waits for replicas is answered, with as many as the cluster can take', (seed) => {
  const { cluster, agents } = running(seed, 1 + (seed % 6));
  cluster.finish([agents[0].fetch(file)]);
  agents[1]?.freeze();
  let otherCopies;
  agents[0].control.replicator.replicate({ content: file.content, wanted: 2, urgency: 'now' }, (spread) => {
    otherCopies = spread.otherCopies;
  });
  cluster.runUntil('the replicas', () => otherCopies !== undefined, 20_000);
  expect(1 + otherCopies).toBe(Math.min(3, cluster.healthy.length));
  expect(cluster.holdersOf(file.key)).toHaveLength(1 + otherCopies);
});
