import { expect, test } from 'vitest';
import { planCluster, startAgent, startCluster } from '../../bench/rig/cluster.ts';
import { createNetwork } from '../../bench/rig/network.ts';
import { Child, run } from '../../bench/rig/process.ts';
import { newScope, single } from '../agent/rig.ts';

async function problems(scope, node) {
  const { status, stdout } = await new Child(scope, node.command('doctor', '--json')).exited;
  const found = JSON.parse(stdout).findings.filter(({ level }) => level === 'problem');
  expect(status).toBe(found.length > 0 ? 78 : 0);
  return found.map(({ message }) => message);
}

test('a blocked second port is found from both sides', async () => {
  const scope = newScope();
  const hosts = await createNetwork(scope, 2, Infinity);
  const { nodes } = await startCluster(scope, hosts, { agentArgs: ['--quota', '1GiB'] });
  expect(await problems(scope, nodes[0])).toEqual([]);
  const rules = 'table inet f { chain c { type filter hook input priority 0; tcp dport 7401 drop; }; }';
  await run(scope, [...hosts[1].enter, 'nft', '-f', '-'], rules);
  const [outside, inside] = await Promise.all(nodes.map((node) => problems(scope, node)));
  expect(outside).toEqual([expect.stringContaining(`cannot reach the block port ${hosts[1].address}:7401`)]);
  expect(inside).toEqual([expect.stringContaining(`cannot reach this node's block port ${hosts[1].address}:7401`)]);
});

test('an advertised address that peers cannot reach is found', async () => {
  const scope = newScope();
  const nodes = await planCluster(scope, await createNetwork(scope, 2, Infinity), { agentArgs: ['--quota', '1GiB'] });
  nodes[1].agentCommand.push('--advertise', '127.0.0.9');
  await Promise.all(nodes.map((node) => startAgent(scope, node, 2)));
  expect(await problems(scope, nodes[1])).toEqual([expect.stringContaining('advertised address 127.0.0.9:7400')]);
});

test('a noexec or too small cache is found, and only a file that does not fit fails', async () => {
  const scope = newScope();
  const [disk, big] = [await scope.directory(), process.execPath];
  const mounted = ['unshare', '--mount', 'sh', '-c', 'mount -t tmpfs -o noexec,size=8m none "$0" && exec "$@"', disk];
  const node = await single(['--cache-dir', disk], mounted);
  expect(await problems(scope, node.place)).toEqual([
    expect.stringContaining('room for only'),
    expect.stringContaining('noexec'),
  ]);
  const fetch = (path) => node.ask('/v1/fetch', { resources: [{ uri: `file://${path}`, name: 'it' }] });
  expect(await fetch(big)).toMatchObject({
    error: { code: 'NO_ROOM', message: expect.stringContaining('disk has room for only') },
  });
  expect(await fetch('/etc/passwd')).toMatchObject({ httpStatus: 200 });
});
