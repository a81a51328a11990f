/** What a lock promises, in the simulator. Each file's origin is gone once it is locked. */
import { expect } from 'vitest';
import { pick, shuffled } from '../../bench/rig/chance.ts';
import { SimCluster, simFile } from '../../bench/sim/cluster.ts';
import { DEATHS } from '../../bench/sim/scenario.ts';
import { claim, established, running } from './scenarios.ts';

const file = simFile(40, 'locked');
const { cid } = file.content;
const byCid = { key: cid, content: file.content };
const keepers = (cluster) => cluster.holdersOf(cid).filter(({ locks }) => locks.holding(cid).length > 0);

function locked(seed, nodes, { ttlMs = 86_400_000, copies = 3, ...options } = {}) {
  const { cluster, world, agents } = running(seed, nodes, options);
  const lock = { id: 'job', expiresAtMs: Math.ceil(world.clock.nowMs) + ttlMs, copies };
  cluster.finish([agents[0].fetch(file)]);
  let spread;
  agents[0].control.promisedCopies.place(file.content, lock, true, (result) => {
    spread = result;
  });
  cluster.runUntil('the copies', () => spread !== undefined);
  expect(keepers(cluster)).toHaveLength(Math.min(copies, nodes));
  return { cluster, world, agents, lock };
}

function stop(cluster, agent) {
  agent.stop();
  cluster.runUntil('the agent to stop', () => agent.loop.isDead);
}

claim('unrelated jobs that fill every cache many times all run, and lose no locked file', (seed) => {
  const { cluster, world, agents } = locked(seed, 3 + (seed % 3));
  for (const agent of agents) agent.quotaFiles = 2;
  for (let job = 0; job < 20; job++) {
    cluster.finish(agents.map((agent) => agent.fetch(simFile(8, `job${job}`))));
    cluster.run(3000 * world.random());
    expect(keepers(cluster)).toHaveLength(3);
  }
});

claim('when every holder needs the room at once, one keeps the file, and the count comes back', (seed) => {
  const { cluster, agents } = locked(seed, 3, { jitterMs: [0, 5, 100][seed % 3] });
  for (const agent of agents) agent.quotaFiles = 1;
  const fetches = agents.map((agent, index) => agent.fetch(simFile(1, `job${index}`)));
  cluster.runUntil('the jobs', () => {
    if (keepers(cluster).length === 0) throw new Error('no node keeps the file');
    return fetches.every(({ endMs }) => endMs !== undefined);
  });
  expect(fetches.filter(({ failure }) => !failure).length).toBeGreaterThanOrEqual(2);
  cluster.run(60_000);
  expect(keepers(cluster)).toHaveLength(3);
});

claim('a promised copy that makes way has moved first, if any node has room', (seed) => {
  const { cluster } = locked(seed, 6);
  for (const [index, agent] of keepers(cluster).entries()) {
    agent.quotaFiles = 1;
    cluster.finish([agent.fetch(simFile(1, `job${index}`))]);
    expect(keepers(cluster)).not.toContain(agent);
    expect(keepers(cluster)).toHaveLength(3);
  }
});

claim('a last copy that no other node has room for stays, and the task fails', (seed) => {
  const { cluster, agents } = locked(seed, 4, { copies: 1, replicas: 1 });
  for (const agent of agents) Object.assign(agent, { quotaFiles: 1, hasRoom: false });
  const fetch = agents[0].fetch(simFile(1, 'job'));
  cluster.runUntil('the job', () => fetch.endMs !== undefined);
  expect([fetch.failure, keepers(cluster).length]).toEqual(['NO_ROOM', 1]);
});

claim('every node is replaced in turn, with an empty cache and no pause, and the file is not lost', (seed) => {
  const { cluster, world, agents } = locked(seed, 2 + (seed % 5));
  for (const agent of shuffled(agents, world.random)) {
    stop(cluster, agent);
    cluster.caches.delete(agent.self.host);
    // A process takes a while to start.
    world.clock.after(1500 * world.random(), () => cluster.boot(agent.self.host));
  }
  cluster.run(40_000);
  expect(keepers(cluster).length).toBeGreaterThanOrEqual(Math.min(3, agents.length));
  cluster.finish(cluster.healthy.map((agent) => agent.fetch(byCid)));
  expect(world.origin.blocksServed).toBe(40);
});

claim('the only seed is found at once when it is replaced, however long it was down', (seed) => {
  const { cluster, world, agents } = locked(seed, [3, 5, 40][seed % 3]);
  stop(cluster, agents[0]);
  cluster.caches.delete(agents[0].self.host);
  cluster.run(100_000 + 60_000 * world.random());
  const { control } = cluster.boot(agents[0].self.host);
  cluster.runUntil('its cluster', () => control.mesh.memberCount === agents.length, 2500);
});

claim('a stopping holder has restored the count by the time it leaves', (seed) => {
  const { cluster, world } = locked(seed, 6);
  const leaving = shuffled(keepers(cluster), world.random).slice(0, 1 + (seed % 3));
  for (const agent of leaving) agent.stop();
  cluster.runUntil('them to stop', () => leaving.every(({ loop }) => loop.isDead));
  expect(keepers(cluster)).toHaveLength(3);
});

claim('a whole cluster that stops together does not wait for itself', (seed) => {
  const { cluster } = locked(seed, 5);
  for (const agent of cluster.healthy) agent.stop();
  cluster.runUntil('all to stop', () => cluster.healthy.length === 0, 4000);
});

claim("a dead holder's promise is made up for, though tasks have copies enough", (seed) => {
  const { cluster, world, agents } = locked(seed, 8, { copies: 3 + (seed % 2) });
  const wanted = keepers(cluster).length;
  cluster.finish(agents.map((agent) => agent.fetch(byCid)));
  pick(Object.values(DEATHS), world.random)(pick(keepers(cluster), world.random));
  cluster.run(35_000);
  expect(keepers(cluster)).toHaveLength(wanted);
});

claim('restarts keep the promise, and move no bytes', (seed) => {
  const { cluster, world, agents } = locked(seed, 6);
  const { peerBlocks } = world.counts;
  for (const agent of agents) {
    agent.control.leave();
    agent.crash(true);
    cluster.run(1000);
    cluster.start([agent.self.host]);
  }
  cluster.run(30_000);
  expect([keepers(cluster).length, world.counts.peerBlocks]).toEqual([3, peerBlocks]);
});

claim('a holder that missed a release hears of it, and spreads nothing', (seed) => {
  const { cluster, world, lock } = locked(seed, 5);
  cluster.run(3000);
  const [away] = keepers(cluster);
  away.crash();
  const [requester] = cluster.healthy;
  for (const { self } of cluster.healthy) requester.control.promisedCopies.release(self, lock, () => {});
  cluster.run(1000);
  const { peerBlocks } = world.counts;
  cluster.start([away.self.host]);
  expect(keepers(cluster)).toHaveLength(1);
  cluster.run(30_000);
  expect([keepers(cluster).length, world.counts.peerBlocks]).toEqual([0, peerBlocks]);
});

claim('a node that takes its copy only after the release hears of that', (seed) => {
  const { cluster, world, agents } = running(seed, 3);
  const lock = { id: 'job', expiresAtMs: Math.ceil(world.clock.nowMs) + 86_400_000, copies: 3 };
  const [requester, other, late] = agents;
  cluster.finish(agents.map((agent) => agent.fetch(file)));
  cluster.run(15_000);
  for (const { self } of [requester, other]) requester.control.promisedCopies.release(self, lock, () => {});
  cluster.run(1000);
  requester.control.replicator.requestTake(
    late.self,
    { content: file.content, keys: [], replica: 'now', locks: [lock] },
    () => {},
  );
  cluster.runUntil('the late copy', () => keepers(cluster).length === 1);
  cluster.run(15_000);
  expect(keepers(cluster)).toEqual([]);
});

claim('a lock that has ended holds nothing', (seed) => {
  const { cluster, world } = locked(seed, 5, { ttlMs: 20_000 });
  cluster.run(20_000);
  const { peerBlocks } = world.counts;
  stop(cluster, cluster.holdersOf(cid)[0]);
  expect([keepers(cluster).length, world.counts.peerBlocks]).toEqual([0, peerBlocks]);
});

claim('holders that restart a few seconds after the node that asks are waited for', (seed) => {
  const { cluster, world, agents } = locked(seed, 5, { seeds: 'all' });
  const late = keepers(cluster).map(({ self }) => self.host);
  const known = agents.map(({ self }) => self);
  for (const agent of agents) agent.crash();
  const early = cluster.hosts.filter((host) => !late.includes(host)).map((host) => cluster.boot(host, known));
  const fetch = early[0].fetch(byCid);
  cluster.run(3000 + 12_000 * world.random());
  for (const host of late) cluster.boot(host, known);
  cluster.finish([fetch]);
});

claim('a sole holder that pauses is waited for', (seed) => {
  const { cluster, world, agents } = locked(seed, 4, { copies: 1, replicas: 1 });
  cluster.run(6000);
  const early = agents[1].fetch(byCid);
  cluster.run(300 * world.random());
  agents[0].freeze();
  cluster.run(3000);
  const late = agents[2].fetch(byCid);
  cluster.run(1000 + 12_000 * world.random());
  agents[0].recover();
  cluster.finish([early, late]);
});

claim('a file whose holder stays dead is not found in the end', (seed) => {
  const { cluster, agents } = locked(seed, 4, { copies: 1, replicas: 1 });
  agents[0].crash();
  const fetch = agents[1].fetch(byCid);
  cluster.runUntil('the answer', () => fetch.endMs !== undefined, 30_000);
  expect(fetch.failure).toBe('NOT_FOUND');
});

claim('a file that the origin has replaced under one version is forgotten by every holder', (seed) => {
  const { cluster, agents } = established(seed, 8);
  cluster.finish(agents.slice(0, 4).map((agent) => agent.fetch(file)));
  const fresh = simFile(40, 'fresh').content;
  agents[7].store(fresh, []);
  agents[7].control.announcer.add(file.key, fresh, { supersedes: true });
  cluster.run(1000);
  expect(cluster.holdersOf(file.key)).toEqual([agents[7]]);
});

claim('a large cache is announced in slices, and whole', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 30 });
  const [agent] = cluster.establish();
  const { announcer, mesh } = agent.control;
  const keys = Array.from({ length: 3000 }, (_, index) => `b${index}`);
  for (const key of keys) agent.store({ cid: key, sizeBytes: 1 }, []);
  let rankings = 0;
  const coordinatorOf = mesh.coordinatorOf.bind(mesh);
  mesh.coordinatorOf = (key) => ++rankings && coordinatorOf(key);
  announcer.announce();
  expect(rankings).toBeLessThan(keys.length / 2);
  cluster.run(2000);
  expect(cluster.healthy.reduce((sum, { control }) => sum + control.coordinator.records.size, 0)).toBe(keys.length);
});
