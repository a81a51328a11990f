import { expect, test } from 'vitest';
import { SimCluster } from '../../bench/sim/cluster.ts';
import { examineCluster } from '../../src/agent/observe/cluster-checks.ts';
import { WrongKey } from '../../src/cluster/platform.ts';

/** What the doctor says of an agent whose one seed cannot be reached, because `step` fails with `error`. */
async function findingFor(step, error) {
  const cluster = new SimCluster({ seed: 1, nodes: 1 });
  const [agent] = cluster.start();
  const { seeds } = agent.control.mesh;
  seeds.platform[step] = (_address, done) => agent.loop.run(() => done(error));
  seeds.replace([{ host: 'keystone1', port: 7400 }]);
  cluster.run(1000);
  const swarm = {
    network: { incompatiblePeers: [] },
    self: agent.self,
    members: () => [],
    trySeeds: async () => seeds.problems,
  };
  return (await examineCluster(swarm)).at(-1);
}

test("a seed's name is not taken for a word about the key", async () => {
  expect(await findingFor('resolve', new Error('getaddrinfo ENOTFOUND keystone1'))).toMatchObject({
    check: 'seeds',
    message: expect.stringContaining('does not resolve'),
    remedy: expect.stringContaining('Correct its name'),
  });
  expect(await findingFor('dial', new WrongKey('it refused the handshake'))).toMatchObject({ check: 'key' });
});
