import { expect } from 'vitest';
import { SimCluster, simFile } from '../../bench/sim/cluster.ts';
import { claim, running } from './scenarios.ts';

claim('nodes that ask together read the origin once, in about the time of one download', (seed) => {
  const { cluster, world, agents } = running(seed, 1 + (seed % 16));
  const file = simFile(200);
  const slowestMs = cluster.finish(agents.map((agent) => agent.fetch(file)));
  expect(world.origin.blocksServed).toBe(200);
  expect(slowestMs).toBeLessThan(1.15 * cluster.oneDownloadMs(file));
});

claim('a node that starts late takes about one download from its own start', (seed) => {
  const { cluster, world, agents } = running(seed, 12);
  const file = simFile(200);
  const fetches = agents.map((agent) => {
    cluster.run((2 * world.random() * cluster.oneDownloadMs(file)) / agents.length);
    return agent.fetch(file);
  });
  expect(cluster.finish(fetches)).toBeLessThan(1.2 * cluster.oneDownloadMs(file));
  expect(world.origin.blocksServed).toBe(200);
});

for (const seeds of ['one', 'all'] as const) {
  claim(`nodes that boot and fetch in one instant read the origin once, with ${seeds} as seeds`, (seed) => {
    const cluster = new SimCluster({ seed, nodes: 3 + (seed % 20), seeds, jitterMs: [1, 20, 200][seed % 3] });
    const { world } = cluster;
    const fetches = [];
    for (const host of cluster.hosts) {
      world.clock.after(300 * world.random(), () => {
        const agent = cluster.boot(host);
        fetches.push(agent.fetch(simFile(16, 'a')), agent.fetch(simFile(1, 'b')));
      });
    }
    cluster.run(300);
    cluster.finish(fetches);
    expect(world.origin.blocksServed).toBe(17);
  });
}

claim('a node that leaves a transfer costs the others next to nothing', (seed) => {
  const { cluster, world, agents } = running(seed, 10);
  const file = simFile(100);
  const fetches = agents.map((agent) => agent.fetch(file));
  cluster.run(700);
  agents[0].downloads.get(file.key).fail('TIMEOUT');
  expect(cluster.finish(fetches.slice(1))).toBeLessThan(cluster.oneDownloadMs(file) + 1000);
  expect(world.origin.blocksServed).toBeLessThan(120);
});

claim('when the origin is down, every node is told so', (seed) => {
  const { cluster, world, agents } = running(seed, 8);
  world.origin.isUp = false;
  const fetches = agents.map((agent) => agent.fetch(simFile(4)));
  cluster.run(1000);
  expect(fetches.map(({ failure }) => failure)).toEqual(agents.map(() => 'ORIGIN_DOWN'));
});

claim('readers that have no room never fail a node that has', (seed) => {
  const { cluster, agents } = running(seed, 8);
  const file = simFile(40);
  const fetches = agents.map((agent) => agent.fetch(file));
  for (let count = 0; count < 5; count++) {
    cluster.runUntil('a reader', () => cluster.readerOf(file) !== undefined);
    cluster.readerOf(file).downloads.get(file.key).fail('NO_ROOM');
  }
  cluster.finish(fetches.filter(({ failure }) => !failure));
  expect(cluster.holdersOf(file.key)).toHaveLength(3);
});

claim('a CID that nobody has is not found', (seed) => {
  const { cluster, agents } = running(seed, 5);
  const { content } = simFile(4);
  const fetch = agents[0].fetch({ key: content.cid, content });
  cluster.run(2000);
  expect(fetch.failure).toBe('NOT_FOUND');
});

claim('a long read is found by a node whose coordinator came after it began, and is no longer new', (seed) => {
  const cluster = new SimCluster({ seed, nodes: 12, originBytesPerSecond: 1e5 });
  const file = simFile(40);
  const [reader] = cluster.start(cluster.hosts.slice(0, 1));
  const first = reader.fetch(file);
  const others = cluster.hosts.slice(1).map((host) => {
    cluster.run(4000);
    return cluster.boot(host);
  });
  cluster.run(35_000);
  expect(first.endMs).toBeUndefined();
  cluster.finish([first, ...others.map((agent) => agent.fetch(file))]);
  expect(cluster.world.origin.blocksServed).toBe(40);
});

claim('a job of many small files reads each once', (seed) => {
  const { cluster, world, agents } = running(seed, 8, { jitterMs: [0, 5, 100][seed % 3], cores: 2 });
  const files = Array.from({ length: 30 }, (_, index) => simFile(1, `f${index}`));
  cluster.finish(agents.flatMap((agent) => files.map((file) => agent.fetch(file))));
  expect(world.origin.blocksServed).toBe(30);
});
