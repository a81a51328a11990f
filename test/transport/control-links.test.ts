import '../../src/async/polyfill.ts';
import { connect } from 'node:net';
import * as lengthPrefixed from 'it-length-prefixed';
import { expect, test } from 'vitest';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { PROTOCOL } from '../../src/cluster/protocol.ts';
import { newKeyFile, parseKeyFile } from '../../src/transport/cluster-key.ts';
import { ControlLinks } from '../../src/transport/control/control-links.ts';
import { createNode, toMultiaddr } from '../../src/transport/control/libp2p-node.ts';
import { encodeJson } from '../../src/transport/json.ts';

const newKey = () => parseKeyFile(newKeyFile(), 'key').control;
const clusterKey = newKey();
const POLL = { timeout: 20_000 };

async function freeAddress() {
  const [{ address, port }] = await loopbackHosts(1);
  return { host: address, port };
}

async function agent({ onTestFinished }, key = clusterKey) {
  const listen = await freeAddress();
  const faults = [];
  const onFault = ({ host, port }, what) => faults.push(`${host}:${port} ${what}`);
  const links = await ControlLinks.create({ listen, advertise: listen.host, key, onFault });
  const [events, greetings] = [[], []];
  await links.listen({
    received: (_from, message) => events.push(message),
    skipped: (from) => onFault(from, 'sent a message that was skipped'),
    greeted: ({ host, port }, incompatibility) => greetings.push(`${host}:${port} ${incompatibility?.message}`),
    broken: () => events.push('broken'),
    unreachable: (_peer, reason) => events.push(reason.message),
  });
  onTestFinished(() => links.close());
  return { links, self: links.self, events, faults, greetings };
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
  await expect.poll(() => [a.events, b.events], POLL).toEqual([messages, messages]);
});

test('messages that fill many windows, and more than one frame, all arrive', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  const members = Array(1000).fill({ ...a.self, host: 'h'.repeat(250), incarnation: 0, alive: true });
  a.links.send(b.self, Array(14).fill({ type: 'gossip', members }));
  await expect.poll(() => b.events.map(({ members }) => members?.length), POLL).toEqual(Array(14).fill(1000));
});

test('a peer that is disconnected sees its link break, and can come back', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  await a.links.dial(b.self);
  a.links.disconnect(b.self);
  await expect.poll(() => b.events, POLL).toEqual(['broken']);
  b.links.send(a.self, [{ type: 'heartbeat' }]);
  await expect.poll(() => a.events, POLL).toEqual([{ type: 'heartbeat' }]);
  expect([a.faults, b.faults]).toEqual([[], []]);
});

test('a peer that is gone, or whose address another has taken, is unreachable', async (context) => {
  const [a, b] = [await agent(context), await agent(context)];
  a.links.send({ id: 'gone', ...(await freeAddress()) }, [{ type: 'heartbeat' }]);
  a.links.send({ ...b.self, id: 'former' }, [{ type: 'heartbeat' }]);
  await expect
    .poll(() => a.events.toSorted(), POLL)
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
    `it speaks protocol version 9, and this agent ${PROTOCOL.version}`,
  );
});

/** Sends an agent the frames as they are, after a hello that names "raw:1". */
async function sendRaw(context, frames, hello = { ...PROTOCOL, host: 'raw', port: 1, seenAs: '127.0.0.1' }) {
  const [receiver, { node }] = [await agent(context), await rawNode(context)];
  const stream = await node.dialProtocol(toMultiaddr(receiver.self), '/dcache-p2p/control');
  for (const frame of [framed(hello), ...frames]) stream.send(frame);
  return receiver;
}

const heartbeat = { type: 'heartbeat' };

test.for([
  ['a message of an unknown type', [framed([{ type: 'read', key: '../k' }, heartbeat])]],
  ['a message with a bad field', [framed([{ type: 'heartbeat', digest: -1 }, heartbeat])]],
  ['a message that is no object', [framed([null, heartbeat])]],
  ['a frame that is no list', [framed({}), framed([heartbeat])]],
  ['a frame that is no JSON', [lengthPrefixed.encode.single(Buffer.from('{')), framed([heartbeat])]],
])('%s is reported with its sender, and costs no other message', async ([, frames], context) => {
  const { events, faults } = await sendRaw(context, frames);
  await expect.poll(() => events, POLL).toEqual([heartbeat]);
  expect(faults).toEqual([expect.stringMatching(/^raw:1 sent a /)]);
});

test("the hello of an agent of protocol version 1 is reported with its sender's address", async (context) => {
  const { greetings } = await sendRaw(context, [], { version: 1, host: 'old', port: 7400, seenAs: '127.0.0.1' });
  await expect
    .poll(() => greetings, POLL)
    .toEqual([`old:7400 it speaks protocol version 1, and this agent ${PROTOCOL.version}`]);
});

test('a bad hello is reported', async (context) => {
  const { faults } = await sendRaw(context, [], { ...PROTOCOL });
  await expect.poll(() => faults, POLL).toEqual([expect.stringMatching(/^127\.[\d.]+:\d+ .* no proper hello$/)]);
});

test('an oversized frame is reported, and costs only its own link', async (context) => {
  const [a, b] = [await sendRaw(context, [Uint8Array.of(0xff, 0xff, 0xff, 0x7f)]), await agent(context)];
  await expect.poll(() => a.events, POLL).toEqual(['broken']);
  b.links.send(a.self, [heartbeat]);
  await expect.poll(() => a.events, POLL).toEqual(['broken', heartbeat]);
  expect(a.faults).toEqual(['raw:1 sent a malformed frame']);
});
