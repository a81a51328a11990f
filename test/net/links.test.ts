import '../../src/agent/polyfill.ts';
import { connect } from 'node:net';
import * as lengthPrefixed from 'it-length-prefixed';
import { expect, test } from 'vitest';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { newKeyFile, parseKeyFile } from '../../src/net/cluster-key.ts';
import { createNode, toMultiaddr } from '../../src/net/libp2p-node.ts';
import { Links } from '../../src/net/links.ts';
import { encodeJson, PROTOCOL_VERSION } from '../../src/net/messages.ts';

const newKey = () => parseKeyFile(newKeyFile(), 'key').control;
const clusterKey = newKey();
const PATIENCE = { timeout: 20_000 };

async function freeAddress() {
  const [{ address, port }] = await loopbackHosts(1);
  return { host: address, port };
}

async function agent({ onTestFinished }, key = clusterKey) {
  const listen = await freeAddress();
  const links = await Links.create({ listen, advertise: listen.host, key });
  const events = [];
  await links.listen({
    received: (_from, message) => events.push(message),
    broken: () => events.push('broken'),
    unreachable: (_peer, reason) => events.push(reason.message),
  });
  onTestFinished(() => links.close());
  return { links, self: links.self, events };
}

/** Has the key, and speaks for itself. */
async function rawNode({ onTestFinished }) {
  const address = await freeAddress();
  const node = await createNode(address, clusterKey);
  await node.start();
  onTestFinished(() => node.stop());
  return { node, address };
}

const framed = (value) => lengthPrefixed.encode.single(encodeJson(value));

test('messages arrive in order, also when both ends dial at once', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  const messages = Array.from({ length: 200 }, (_, index) => ({ type: 'heartbeat', digest: index }));
  for (const message of messages) {
    a.links.send(b.self, [message]);
    b.links.send(a.self, [message]);
  }
  await expect.poll(() => [a.events, b.events], PATIENCE).toEqual([messages, messages]);
});

test('posts that fill many windows, and more than one frame, all arrive', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  const members = Array(1000).fill({ ...a.self, host: 'h'.repeat(250), incarnation: 0, alive: true });
  a.links.send(b.self, Array(14).fill({ type: 'news', members }));
  await expect.poll(() => b.events.map((post) => post.members?.length), PATIENCE).toEqual(Array(14).fill(1000));
});

test('a peer that is disconnected sees its link break, and can come back', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  await a.links.dial(b.self);
  a.links.disconnect(b.self);
  await expect.poll(() => b.events, PATIENCE).toEqual(['broken']);
  b.links.send(a.self, [{ type: 'heartbeat' }]);
  await expect.poll(() => a.events, PATIENCE).toEqual([{ type: 'heartbeat' }]);
});

test('a peer that is gone, or whose address another has taken, is unreachable', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  a.links.send({ id: 'gone', ...(await freeAddress()) }, [{ type: 'heartbeat' }]);
  a.links.send({ ...b.self, id: 'former' }, [{ type: 'heartbeat' }]);
  await expect
    .poll(() => a.events.toSorted(), PATIENCE)
    .toEqual(['another agent has its address now', 'nothing listens there']);
  expect(b.events).toEqual([]);
});

test.concurrent('an agent with another key learns nothing, and is told the likely cause', async (context) => {
  const [member, stranger] = [await agent(context), await agent(context, newKey())];
  await expect(stranger.links.dial(member.self)).rejects.toThrow('its cluster key may differ');
  expect([member.events, stranger.events]).toEqual([[], []]);
});

test.concurrent('a plain connection is sent no more than a nonce, and is closed', async (context) => {
  const socket = connect((await agent(context)).self);
  const closed = new Promise((resolve) => socket.on('error', () => {}).once('close', resolve));
  const received = [];
  socket.on('data', (chunk) => received.push(...chunk)).write('\x13/multistream/1.0.0\n'.repeat(4));
  socket.end();
  await closed;
  expect(received.length).toBeLessThanOrEqual(24);
});

test('a peer of another protocol version is named as that', async (context) => {
  const { node, address } = await rawNode(context);
  await node.handle('/dcache-p2p/control', (stream) => void stream.send(framed({ version: 9 })));
  await expect((await agent(context)).links.dial(address)).rejects.toThrow(
    `it speaks protocol version 9, and this agent ${PROTOCOL_VERSION}`,
  );
});

test.for([
  ['a malformed message', framed({ type: 'read', key: '../k' })],
  ['an oversized frame', Uint8Array.of(0xff, 0xff, 0xff, 0x7f)],
])('%s costs only its own link', async ([, bytes], context) => {
  const [a, b, { node }] = [await agent(context), await agent(context), await rawNode(context)];
  const stream = await node.dialProtocol(toMultiaddr(a.self), '/dcache-p2p/control');
  stream.send(framed({ version: PROTOCOL_VERSION, port: 1, seenAs: '127.0.0.1' }));
  stream.send(bytes);
  await expect.poll(() => a.events, PATIENCE).toEqual(['broken']);
  b.links.send(a.self, [{ type: 'heartbeat' }]);
  await expect.poll(() => a.events, PATIENCE).toEqual(['broken', { type: 'heartbeat' }]);
});
