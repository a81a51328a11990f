import '../../src/async/polyfill.ts';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect as connectPlainly, createServer as createPlainServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { connect, createServer } from 'node:tls';
import { describe, expect, test } from 'vitest';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { sleep } from '../../src/async/waiting.ts';
import { blockAddress } from '../../src/cluster/address.ts';
import { PROTOCOL } from '../../src/cluster/protocol.ts';
import { BLOCK_BYTES, BlockPool, sha256 } from '../../src/content/block.ts';
import { HEARTBEAT_MS, MAX_MISSED_BEATS, PSK_IDENTITY, TLS_OPTIONS } from '../../src/transport/blocks/block-channel.ts';
import { BlockClient, DamagedBlock } from '../../src/transport/blocks/block-client.ts';
import { BlockPort } from '../../src/transport/blocks/block-port.ts';
import { BlockServer, serverSettings } from '../../src/transport/blocks/block-server.ts';
import { blockFrame, jsonFrame } from '../../src/transport/blocks/frames.ts';

const key = randomBytes(32);
const pool = new BlockPool();
const content = { cid: 'bafy', sizeBytes: 6 * BLOCK_BYTES };
const never = new AbortController().signal;

function blockAt(index: number) {
  const block = pool.take(index, BLOCK_BYTES);
  block.digest.set(sha256(block.data.fill(index)));
  return block;
}

async function freeAddress() {
  const [{ address, port }] = await loopbackHosts(1);
  return { host: address, port };
}

/** A real parent, whose file is under the key "k". */
async function parent(
  { onTestFinished },
  beforeRead = async (_request, _signal) => {},
  uploadBytesPerSecond = undefined,
  cleartextBlocks = false,
) {
  const [requests, closed, faults] = [[], [], []];
  const openSource = async (request) => {
    requests.push(request);
    const read = (index, signal) => beforeRead(request, signal).then(() => (index < 6 ? blockAt(index) : content));
    return request.key === 'k'
      ? { read, isStarvedOf: () => request.cid === 'upstream', close: async () => void closed.push(request) }
      : undefined;
  };
  const onFault = ({ host }, what) => faults.push(`${host.split('.')[0]} ${what}`);
  const server = new BlockServer(
    serverSettings(key, { uploadBytesPerSecond, cleartextBlocks }),
    pool,
    openSource,
    onFault,
  );
  const port = new BlockPort(server);
  const address = await freeAddress();
  await port.open(blockAddress(address), false);
  onTestFinished(() => port.close());
  return { address, server, requests, closed, faults };
}

/** A parent that answers a subscription with the given bytes, and then says nothing. */
async function impostor(
  { onTestFinished },
  reply: Buffer,
  options: object = { ...TLS_OPTIONS, pskCallback: () => key },
) {
  const heard = [];
  const server = createServer(options, (socket) => {
    socket.on('error', () => {}).once('data', (chunk) => heard.push(chunk) && socket.write(reply));
  });
  const address = await freeAddress();
  await once(server.listen(blockAddress(address)), 'listening');
  onTestFinished(() => void server.close());
  return { address, heard };
}

/** Stands before a parent, and passes each connection on after `delayMs`. */
async function doorway({ onTestFinished }, to, delayMs = 0) {
  const sockets = [];
  const server = createPlainServer((child) => {
    sockets.push(child.on('error', () => {}));
    setTimeout(() => child.pipe(connectPlainly(blockAddress(to)).on('error', () => {})).pipe(child), delayMs);
  });
  const address = await freeAddress();
  await once(server.listen(blockAddress(address)), 'listening');
  onTestFinished(() => void server.close());
  return { address, sockets };
}

async function download(
  address,
  request = {},
  client = new BlockClient(key, pool),
  { isSmall = false, signal = never } = {},
) {
  const blocks = [];
  const sink = { isSmall, take: (block) => void blocks.push([block.index, block.data[0]]), timed() {} };
  const subscription = { key: 'k', first: 0, step: 1, run: 1, ...request };
  return { content: await client.subscribe(address, subscription, sink, signal), blocks };
}

/** Sends raw bytes under the right key, and gives all that comes back before the connection ends. */
function exchange(address, bytes: Buffer): Promise<string> {
  const pskCallback = () => ({ identity: PSK_IDENTITY, psk: key });
  const socket = connect({
    ...blockAddress(address),
    ...TLS_OPTIONS,
    pskCallback,
    checkServerIdentity: () => undefined,
  });
  let reply = '';
  socket
    .on('error', () => {})
    .on('data', (chunk) => {
      reply += chunk;
      socket.end();
    });
  socket.write(bytes);
  return new Promise((resolve) => socket.once('close', () => resolve(reply)));
}

test('a child gets its stripe, from where it asks, and then what the file is', async (context) => {
  const { address } = await parent(context);
  expect(await download(address, { first: 3, step: 2 })).toEqual({
    content,
    blocks: [
      [3, 3],
      [5, 5],
    ],
  });
  const inRuns = await download(address, { first: 1, step: 2, run: 2 });
  expect(inRuns.blocks.map(([index]) => index)).toEqual([1, 4, 5]);
  await expect(download(address, { key: 'other' })).rejects.toThrow('it no longer has the file');
});

test('a child with the wrong key gets nothing', async (context) => {
  const { address, requests } = await parent(context);
  await expect(download(address, {}, new BlockClient(randomBytes(32), pool))).rejects.toThrow();
  expect(requests).toEqual([]);
});

test('a server with a certificate and no key is told nothing', async (context) => {
  const command = 'req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -keyout - -out -';
  const pem = execFileSync('openssl', command.split(' '), { stdio: 'pipe' });
  const { address, heard } = await impostor(context, jsonFrame('end', content), { key: pem, cert: pem });
  await expect(download(address)).rejects.toThrow(/self.signed/);
  expect(heard).toEqual([]);
});

test('garbage is reported with its sender, and costs only its own connection', async (context) => {
  const { address, requests, faults } = await parent(context);
  const plain = connectPlainly(blockAddress(address)).on('error', () => {});
  await new Promise((closed) => plain.resume().once('close', closed).write(Buffer.alloc(999, 'garbage')));
  for (const bytes of [
    Buffer.alloc(64, 255),
    blockFrame(blockAt(0)),
    jsonFrame('subscribe', { ...PROTOCOL, key: '../k' }),
  ]) {
    expect(await exchange(address, bytes)).toBe('');
  }
  expect(requests).toEqual([]);
  expect((await download(address)).blocks).toHaveLength(6);
  expect(faults).toEqual([
    '127 failed the handshake on the block port',
    '127 sent a bad frame',
    '127 sent a bad frame',
    '127 sent a bad subscription',
  ]);
});

test('each end of another protocol version is told so', async (context) => {
  expect(await exchange((await parent(context)).address, jsonFrame('subscribe', { version: 9 }))).toContain(
    JSON.stringify(PROTOCOL),
  );
  const { address } = await impostor(context, jsonFrame('refusal', { version: 9 }));
  await expect(download(address)).rejects.toThrow(`it speaks protocol version 9, and this agent ${PROTOCOL.version}`);
});

test.for([
  ['a damaged block', blockFrame(blockAt(0)).fill(7, 999, 1000), DamagedBlock],
  ['a block out of turn', blockFrame(blockAt(1)), 'out of turn'],
  ['garbage', Buffer.alloc(64, 255), 'malformed frame'],
])('a parent that sends %s is given up', async ([, reply, error], context) => {
  await expect(download((await impostor(context, reply)).address)).rejects.toThrow(error);
});

test('a bad frame is reported even if no subscription is left to fail', async (context) => {
  const { address } = await impostor(context, Buffer.concat([jsonFrame('end', content), Buffer.alloc(64, 255)]));
  const faults = [];
  await download(address, {}, new BlockClient(key, pool, (peer, _what, error) => faults.push([peer, error.message])));
  await expect.poll(() => faults).toEqual([[blockAddress(address), 'it sent a malformed frame']]);
});

test.concurrent.for([
  ['upstream', 'starvedMs'],
  ['disk', 'stalledMs'],
])('a parent that waits for its %s says so in its %s', async ([cid, field], context) => {
  const told = Promise.withResolvers();
  const { address } = await parent(context, () => told.promise);
  const sink = { take() {}, timed: (sample) => sample[field] > 0 && told.resolve(sample) };
  await new BlockClient(key, pool).subscribe(address, { key: 'k', cid, first: 0, step: 1, run: 1 }, sink, never);
  expect(await told.promise).toMatchObject(cid === 'disk' ? { blocks: 0, starvedMs: 0 } : { blocks: 0 });
});

test('a silent parent is given up, and one that is only waiting for blocks is not', async (context) => {
  const silent = download((await impostor(context, Buffer.alloc(0))).address).catch((error) => error);
  const { address } = await parent(context, () => silent.then(() => new Promise((done) => setTimeout(done, 200))));
  expect((await download(address)).blocks).toHaveLength(6);
  expect((await silent).message).toBe('it went silent');
});

test('a background copy waits while a task is being served', async (context) => {
  const task = Promise.withResolvers();
  const { address, requests } = await parent(context, async ({ background }) => background || task.promise);
  const foreground = download(address);
  await expect.poll(() => requests.length).toBe(1);
  let blocks = 0;
  const request = { key: 'k', first: 0, step: 1, run: 1, background: true };
  const copy = new BlockClient(key, pool).subscribe(address, request, { take: () => void blocks++, timed() {} }, never);
  await expect.poll(() => blocks, { timeout: 20_000, interval: 10 }).toBeGreaterThan(0);
  expect(blocks).toBeLessThan(6);
  task.resolve();
  await Promise.all([foreground, copy]);
  expect(blocks).toBe(6);
});

test('a limited parent trickles a block out for longer than a child bears silence, and it arrives intact', async (context) => {
  const { address } = await parent(context, undefined, 150_000);
  const [blocks, samples] = [[], []];
  const sink = { take: (block) => void blocks.push(block.index), timed: (sample) => samples.push(sample) };
  await new BlockClient(key, pool).subscribe(address, { key: 'k', first: 5, step: 1, run: 1 }, sink, never);
  expect(blocks).toEqual([5]);
  // The edge is timed while the block is still arriving.
  expect(samples.some(({ blocks, receivingMs }) => blocks === 0 && receivingMs > 0)).toBe(true);
});

test('a connection is used again, and replaced if it breaks just then', async (context) => {
  const { address, sockets } = await doorway(context, (await parent(context)).address);
  const client = new BlockClient(key, pool);
  for (const _ of [1, 2]) expect((await download(address, {}, client)).blocks).toHaveLength(6);
  expect(sockets).toHaveLength(1);
  sockets[0].resetAndDestroy();
  expect((await download(address, {}, client)).blocks).toHaveLength(6);
  expect(sockets).toHaveLength(2);
});

test.for([undefined, 50e6])(
  'small files share a connection, and none harms another (limit %s)',
  async (limit, context) => {
    const beforeRead = async ({ cid }, signal) => {
      if (cid === 'unreadable') throw new Error('the disk failed');
      if (cid === 'stuck') await once(signal, 'abort').then(() => signal.throwIfAborted());
    };
    const real = await parent(context, beforeRead, limit);
    const { address, sockets } = await doorway(context, real.address);
    const [client, impatient] = [new BlockClient(key, pool), new AbortController()];
    const small = (request, signal = never) =>
      download(address, { first: 5, ...request }, client, { isSmall: true, signal });
    const failures = [
      small({ cid: 'stuck' }, impatient.signal),
      small({ cid: 'unreadable' }),
      small({ key: 'other' }),
    ].map((failing) => failing.catch((error) => error.message));
    const sound = await Promise.all([4, 5, 4, 5].map((first) => small({ first, step: 2 })));
    expect(sound.map(({ blocks }) => blocks[0][1])).toEqual([4, 5, 4, 5]);
    impatient.abort(new Error('given up'));
    expect(await Promise.all(failures)).toEqual(['given up', 'it no longer has the file', 'it no longer has the file']);
    await expect.poll(() => real.closed.map(({ cid }) => cid)).toContain('stuck');
    expect((await small({})).content).toEqual(content);
    expect(sockets).toHaveLength(1);
  },
);

test('a parent that is too busy to accept a connection is not blamed for silence', async (context) => {
  const { address } = await doorway(context, (await parent(context)).address, (MAX_MISSED_BEATS + 2) * HEARTBEAT_MS);
  expect((await download(address)).blocks).toHaveLength(6);
});

test('a child that is sent elsewhere in mid-file asks for the rest, and misses nothing', async (context) => {
  let reads = 0;
  const { address, server, requests } = await parent(context, (_, signal) => sleep(++reads === 5 ? 60_000 : 0, signal));
  const indexes = [];
  const take = ({ index }) => void (indexes.push(index) === 4 && server.redirect());
  await new BlockClient(key, pool).subscribe(address, { key: 'k', first: 0, step: 1, run: 1 }, { take }, never);
  expect(indexes).toEqual([0, 1, 2, 3, 4, 5]);
  expect(requests.map(({ first }) => first)).toEqual([0, 4]);
});

describe('in cleartext', () => {
  const clearClient = (clientKey = key) => new BlockClient(clientKey, pool, undefined, true);
  const clearParent = (context, limit) => parent(context, undefined, limit, true);

  /** Stands before a parent, keeps all that passes, and may change what the parent sends. */
  async function tap({ onTestFinished }, to, alter = (chunk, _offset) => chunk) {
    const [up, down] = [[], []];
    const server = createPlainServer((child) => {
      const socket = connectPlainly(blockAddress(to));
      let offset = 0;
      child.on('data', (chunk) => up.push(chunk) && socket.write(chunk));
      socket.on('data', (chunk) => {
        down.push(chunk);
        child.write(alter(chunk, offset));
        offset += chunk.length;
      });
      for (const end of [child, socket]) end.on('error', () => {}).on('close', () => [child.end(), socket.end()]);
    });
    const address = { ...(await freeAddress()), cleartext: true };
    await once(server.listen(blockAddress(address)), 'listening');
    onTestFinished(() => void server.close());
    return { address, sent: () => Buffer.concat(up), received: () => Buffer.concat(down) };
  }

  test('blocks are readable on the wire only if both ends allow that', async (context) => {
    const { address } = await clearParent(context, 50e6);
    for (const [client, cleartext, isReadable] of [
      [clearClient(), true, true],
      [clearClient(), undefined, false],
      [new BlockClient(key, pool), true, false],
    ]) {
      const wire = await tap(context, address);
      expect((await download({ ...wire.address, cleartext }, {}, client)).blocks).toHaveLength(6);
      expect(wire.received().includes(blockAt(3).data.subarray(0, 1000))).toBe(isReadable);
    }
  });

  test('a parent that does not allow it serves nobody', async (context) => {
    const { address, requests } = await parent(context);
    await expect(download({ ...address, cleartext: true }, {}, clearClient())).rejects.toThrow();
    expect(requests).toEqual([]);
  });

  test('a host with another key, or one that replays a child, is sent no block', async (context) => {
    const { address, requests } = await clearParent(context);
    const stranger = await tap(context, address);
    await expect(download(stranger.address, {}, clearClient(randomBytes(32)))).rejects.toThrow();
    expect([stranger.received().length, requests]).toEqual([0, []]);

    const wire = await tap(context, address);
    await download(wire.address, {}, clearClient());
    const replay = await buffer(connectPlainly(blockAddress(address)).end(wire.sent()));
    expect([replay.length < 200, requests.length]).toEqual([true, 1]);
  });

  test('a block that is altered on the way is refused, even with a digest to match', async (context) => {
    const { address } = await clearParent(context);
    const { digest, data } = blockAt(0);
    const altered = Buffer.from(data).fill(9, 0, 1);
    const alteration = (replacement) => (chunk) => {
      const at = chunk.indexOf(digest);
      if (at >= 0) replacement.copy(chunk, at);
      return chunk;
    };
    for (const [newDigest, problem] of [
      [digest, 'a damaged copy of block 0'],
      [sha256(altered), 'altered on the way'],
    ]) {
      const wire = await tap(context, address, alteration(Buffer.concat([newDigest, altered.subarray(0, 1)])));
      await expect(download(wire.address, {}, clearClient())).rejects.toThrow(problem);
    }
  });
});
