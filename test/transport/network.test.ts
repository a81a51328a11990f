/** An agent's two real ports, with faults injected into what they call. */
import '../../src/async/polyfill.ts';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { formatAddress } from '../../src/cluster/address.ts';
import { BlockPool } from '../../src/content/block.ts';
import { newKeyFile, parseKeyFile } from '../../src/transport/cluster-key.ts';
import { Network } from '../../src/transport/network.ts';

const POLL = { timeout: 20_000 };
const key = parseKeyFile(newKeyFile(), 'key');
const inject = () => {
  throw new Error('injected');
};

async function start(mesh = {}) {
  const [{ address: host, port }] = await loopbackHosts(1);
  const logged = [];
  const log = pino({}, { write: (line) => logged.push(JSON.parse(line).msg) });
  const network = await Network.create({ key, listen: { host, port }, seeds: [] }, new BlockPool(), log);
  await network.start({ receive() {}, linkBroke() {}, unreachable() {}, ...mesh }, inject);
  onTestFinished(() => network.close());
  return { network, logged, ...network.sockets };
}

test('a handler that throws is logged with the sender, and the link carries the next message', async () => {
  const events = [];
  const receive = (_from, { digest }) => (digest === 1 ? inject() : events.push(digest));
  const [sender, receiver] = [await start(), await start({ receive, linkBroke: () => events.push('broken') })];
  const heartbeats = (...digests) => digests.map((digest) => ({ type: 'heartbeat', digest }));
  sender.transmit(receiver.self, heartbeats(1, 2));
  await expect.poll(() => events, POLL).toEqual([2]);
  sender.transmit(receiver.self, heartbeats(3));
  await expect.poll(() => events, POLL).toEqual([2, 3]);
  expect(receiver.logged).toEqual([
    `${formatAddress(sender.self)} sent a heartbeat that could not be handled: injected`,
  ]);
});

test('an exception on a dial, a broken link or an unreachable peer is logged with its address', async () => {
  const [agent, peer] = [await start({ linkBroke: inject, unreachable: inject }), await start()];
  const injected = () =>
    agent.logged.filter((line) => line.startsWith(formatAddress(peer.self)) && line.endsWith('injected'));
  agent.dial(peer.self, inject);
  await expect.poll(injected, POLL).toHaveLength(1);
  await peer.network.close();
  await expect.poll(injected, POLL).toHaveLength(2);
  agent.transmit(peer.self, [{ type: 'heartbeat' }]);
  await expect.poll(injected, POLL).toHaveLength(3);
});

test('a subscription that cannot be served is logged, and refused', async () => {
  const [child, parent] = [await start(), await start()];
  await child.network.client.probe(parent.self);
  expect(parent.logged).toEqual([expect.stringMatching(/^127\.[\d.]+:\d+ could not be sent its blocks: injected$/)]);
});
