/** Jobs of several large files, whose reads are spread over their nodes. */
import { expect } from 'vitest';
import { pick, shuffled } from '../../bench/rig/chance.ts';
import { simFile } from '../../bench/sim/cluster.ts';
import { DEATHS, simulate } from '../../bench/sim/scenario.ts';
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { claim, established } from './scenarios.ts';

const SHARD_BLOCKS = 32;
const LINK = 12.5e6;
const CAPPED = { clientBytesPerSecond: LINK / 4 };

const shards = (count, blocks = SHARD_BLOCKS) =>
  Array.from({ length: count }, (_, index) => simFile(blocks, `s${index}`));
const downloadMs = (cluster, files) => files.reduce((sum, file) => sum + cluster.oneDownloadMs(file), 0);
const deferredOn = (agent) => [...agent.downloads.values()].filter(({ transfer }) => transfer.parents.length === 0);
const readsOn = (agent) => [...agent.downloads.values()].filter(({ transfer }) => transfer.isReading);

/** Every node is reading one file, and the others have no reader yet. */
function withDeferredFiles(seed) {
  const { cluster, world, agents } = established(seed, 4 + (seed % 3), CAPPED);
  const files = shards(12);
  const fetches = new Map(agents.map((agent) => [agent, agent.fetchJob(files)]));
  cluster.runUntil('every node to read', () => agents.every((agent) => readsOn(agent).length > 0));
  cluster.run(300 * world.random());
  const deferred = files.filter((file) => !cluster.readerOf(file));
  expect(deferred.length).toBeGreaterThan(2);
  return { cluster, world, agents, files, fetches, deferred };
}

claim('nodes that ask for the same files read each once, in about one download of their total', (seed) => {
  const { cluster, world, agents } = established(seed, 2 + seed);
  const files = shards(3 + ((7 * seed) % 18));
  expect(cluster.finish(agents.map((agent) => agent.fetchJob(files)))).toBeLessThan(1.2 * downloadMs(cluster, files));
  expect(world.origin.blocksServed).toBe(files.length * SHARD_BLOCKS);
});

claim('a cluster is over three times as fast as one client, if the origin gives each a quarter of its link', (seed) => {
  const { cluster, world, agents } = established(seed, [8, 12, 40][seed % 3], CAPPED);
  const files = shards(13);
  const oneClientMs = 4 * downloadMs(cluster, files);
  expect(cluster.finish(agents.map((agent) => agent.fetchJob(files)))).toBeLessThan(0.32 * oneClientMs);
  expect(world.origin.blocksServed).toBe(13 * SHARD_BLOCKS);
});

claim("all of a job's files reach a node from one parent", (seed) => {
  const { cluster, agents } = established(seed, 8);
  for (const agent of agents) agent.fetchJob(shards(8, 64));
  cluster.run(1000);
  for (const { downloads } of agents) {
    const parents = [...downloads.values()].flatMap(({ parents }) => parents);
    expect(parents.length).toBeGreaterThan(4);
    expect(new Set(parents).size).toBe(1);
  }
});

claim('a node that is alone with its job reads all of it, in one download', (seed) => {
  const { cluster, world, agents } = established(seed, 1 + (seed % 4));
  const files = shards(20);
  expect(cluster.finish([agents[0].fetchJob(files)])).toBeLessThan(1.05 * downloadMs(cluster, files));
  expect(world.origin.blocksServed).toBe(20 * SHARD_BLOCKS);
});

claim('a file may be deferred for longer than any deadline, while the reads before it make progress', (seed) => {
  const { cluster, world, agents } = established(seed, 2, { originBytesPerSecond: 4e5 });
  const fetch = agents[0].fetchJob(shards(2, 2400));
  cluster.run(330_000);
  expect(deferredOn(agents[0])).toHaveLength(1);
  world.hardware.slowDown(world.origin.uplink, 1 / 100);
  cluster.finish([fetch]);
  expect(world.warnings).toHaveLength(0);
});

claim('a node that wants one file of a job does not wait for the rest of that job', (seed) => {
  const { cluster, world, agents } = established(seed, 4, CAPPED);
  const files = shards(12);
  const job = agents[0].fetchJob(files);
  cluster.run(300);
  const { file } = pick(deferredOn(agents[0]), world.random);
  expect(cluster.finish([agents[1].fetch(file)])).toBeLessThan(1.2 * 4 * cluster.oneDownloadMs(file));
  cluster.finish([job]);
  expect(world.origin.blocksServed).toBe(12 * SHARD_BLOCKS);
});

claim('different jobs that share some files, and start at any time, read each file once', (seed) => {
  const { cluster, world, agents } = established(seed, 6, { ...CAPPED, jitterMs: [1, 20, 100][seed % 3] });
  const files = shards(24);
  const jobs = [...agents, ...agents].map((agent) => ({ agent, wanted: shuffled(files, world.random).slice(0, 7) }));
  const fetches = jobs.map(({ agent, wanted }) => {
    cluster.run(500 * world.random());
    return agent.fetchJob(wanted);
  });
  cluster.finish(fetches);
  expect(world.origin.blocksServed).toBe(new Set(jobs.flatMap(({ wanted }) => wanted)).size * SHARD_BLOCKS);
});

const VICTIMS = {
  'a reader': ({ agents }) => agents[0],
  "a deferred file's coordinator": ({ cluster, deferred }) => cluster.coordinatorOf(deferred[0]),
};

for (const [role, find] of Object.entries(VICTIMS)) {
  for (const [fault, inflict] of Object.entries({ ...DEATHS, stopped: (agent) => agent.stop() })) {
    claim(`when ${role} is ${fault} during a job, the rest finish from about one read`, (seed) => {
      const state = withDeferredFiles(seed);
      const { cluster, world, agents, files, fetches } = state;
      const victim = find(state);
      inflict(victim);
      const rest = agents.filter((agent) => agent !== victim);
      const floorMs = downloadMs(cluster, files) * Math.max(1, 4 / rest.length);
      expect(cluster.finish(rest.map((agent) => fetches.get(agent)))).toBeLessThan(floorMs + 8000);
      expect(files.filter(({ key }) => victim.has(key))).toEqual([]);
      expect(world.origin.blocksServed).toBeLessThan(1.1 * 12 * SHARD_BLOCKS);
    });
  }
}

claim('a node with a tenth of the rate hands its read over, and the rest take at most 1.3 downloads', (seed) => {
  const { cluster, world, agents } = established(seed, 4 + (seed % 9));
  const [files, [slow]] = [shards(13, 64), agents];
  slow.slowDown(10);
  const [slowFetch, ...rest] = agents.map((agent) => agent.fetchJob(files));
  cluster.runUntil('the slow node to read', () => readsOn(slow).length > 0);
  expect(cluster.finish(rest)).toBeLessThan(1.3 * downloadMs(cluster, files));
  expect(slowFetch.endMs).toBeUndefined();
  slow.slowDown(1 / 10);
  cluster.finish([slowFetch]);
  expect(world.origin.blocksServed).toBeLessThan(1.05 * 13 * 64);
});

claim('when all nodes but one give a job up, that one reads the files that they had deferred', (seed) => {
  const { cluster, world, agents, fetches } = withDeferredFiles(seed);
  const [last, ...others] = agents;
  for (const { downloads } of others) for (const download of [...downloads.values()]) download.fail('NO_ROOM');
  cluster.finish([fetches.get(last)]);
  expect(others.map((agent) => fetches.get(agent).failure)).toEqual(others.map(() => 'NO_ROOM'));
  expect(world.origin.blocksServed).toBeLessThan(1.1 * 12 * SHARD_BLOCKS);
});

claim('a file that only a dead node had deferred is read by the next node that asks', (seed) => {
  const { cluster, world, agents } = established(seed, 4, CAPPED);
  const files = shards(6);
  const lost = agents[0].fetchJob(files);
  cluster.run(300);
  expect(deferredOn(agents[0])).toHaveLength(5);
  pick(Object.values(DEATHS), world.random)(agents[0]);
  cluster.finish([agents[1].fetchJob(files)]);
  expect(lost.endMs).toBeUndefined();
  expect(world.origin.blocksServed).toBeLessThan(7 * SHARD_BLOCKS);
});

claim('both sides of a partition finish a job', (seed) => {
  const { cluster, world, agents, fetches } = withDeferredFiles(seed);
  world.island = new Set(agents.slice(0, 2).map(({ self }) => self.host));
  cluster.finish([...fetches.values()]);
  expect(world.origin.blocksServed).toBeGreaterThan(1.5 * 12 * SHARD_BLOCKS);
  expect(world.origin.blocksServed).toBeLessThan(2.2 * 12 * SHARD_BLOCKS);
});

claim('when the origin goes down, every node is told so, whatever it had deferred', (seed) => {
  const { cluster, world, agents, fetches } = withDeferredFiles(seed);
  world.origin.isUp = false;
  cluster.runUntil('every transfer to end', () => agents.every(({ downloads }) => downloads.size === 0), 5000);
  expect([...fetches.values()].map(({ failure }) => failure)).toEqual(agents.map(() => 'ORIGIN_DOWN'));
});

claim('data threads fill a link that one thread cannot', (seed) => {
  const scenario = { seed, nodes: 6, shards: 4, sizeBytes: 16_000 * BLOCK_BYTES, bytesPerSecond: 3125e6, batch: 8 };
  const downloads = (threads) => {
    const { maxSeconds, floorSeconds } = simulate({ ...scenario, threads });
    return maxSeconds / floorSeconds;
  };
  expect(downloads(0)).toBeGreaterThan(4);
  expect(downloads(16)).toBeLessThan(1.3);
});
