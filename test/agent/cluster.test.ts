import '../../src/async/polyfill.ts';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import * as lengthPrefixed from 'it-length-prefixed';
import { expect, onTestFinished, test } from 'vitest';
import { parseFetched, planCluster } from '../../bench/rig/cluster.ts';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { Child } from '../../bench/rig/process.ts';
import { parseAddress } from '../../src/cluster/address.ts';
import { parseKeyFile } from '../../src/transport/cluster-key.ts';
import { createNode, toMultiaddr } from '../../src/transport/control/libp2p-node.ts';
import { noise, tarOf } from '../materialize/builders.ts';
import { cluster, directoryOf, eventually, expectBytes, KiB, MiB, newScope, origin } from './rig.ts';

const everywhere = (nodes, ...args) => Promise.all(nodes.map((node) => node.fetch(...args)));

test('every node gets a file of any size from one read of the origin', async () => {
  const [nodes, server] = await Promise.all([cluster(5), origin()]);
  const demotionCount = () => nodes.flatMap(({ agent }) => agent.stderr.match(/holds its peers up/g) ?? []).length;
  // A reader that a busy machine starves is replaced, and its successor reads some blocks again. Only then is a round
  // repeated, with new bytes.
  const fetchNewFile = async (sizeBytes, retriesLeft = 2) => {
    const [bytes, earlierDemotions] = [noise(sizeBytes, sizeBytes + retriesLeft), demotionCount()];
    server.sentBytes = 0;
    const fetched = await everywhere(nodes, server.put(`${sizeBytes}-${retriesLeft}.bin`, bytes));
    for (const { link } of fetched) expectBytes(link, bytes);
    return demotionCount() > earlierDemotions && retriesLeft > 0 ? fetchNewFile(sizeBytes, retriesLeft - 1) : fetched;
  };
  for (const sizeBytes of [0, 1, 256 * KiB - 1, 256 * KiB, 256 * KiB + 1, 20 * MiB + 7]) {
    const fetched = await fetchNewFile(sizeBytes);
    expect(server.sentBytes).toBe(sizeBytes);
    expect(fetched.map(({ source }) => source).sort()).toEqual(['origin', 'peers', 'peers', 'peers', 'peers']);
    expect(new Set(fetched.map(({ cid }) => cid)).size).toBe(1);
  }
});

test.each(['one', 'all'])(
  'agents that boot and fetch in one instant read the origin once (%s as seeds)',
  async (seeds) => {
    const [scope, server, bytes] = [newScope(), await origin(), noise(3 * MiB)];
    const url = server.put('a.bin', bytes);
    const places = await planCluster(scope, await loopbackHosts(4), { seeds });
    for (const place of places.toReversed()) new Child(scope, place.agentCommand);
    const outputs = await Promise.all(places.map((place) => new Child(scope, place.fetchCommand(url)).output()));
    for (const output of outputs) expectBytes(parseFetched(output).link, bytes);
    expect(server.sentBytes).toBe(bytes.length);
  },
);

test("a job's reads are spread over its nodes, and each file is read once", async () => {
  const [nodes, server] = await Promise.all([cluster(3), origin()]);
  const shards = [1, 2, 3, 4, 5, 6].map((seed) => noise(2 * MiB, seed));
  const urls = shards.map((bytes, index) => server.put(`${index}.bin`, bytes));
  // No read ends before every node has asked, however late its command starts.
  server.pauseAt = 256 * KiB;
  const fetching = Promise.all(nodes.map((node) => node.tryFetch(...urls)));
  for (const node of nodes) await eventually(async () => (await node.ask('/v1/status')).transfers.length).toBe(6);
  await eventually(() => server.reads).toBeGreaterThanOrEqual(3);
  server.resume();
  const jobs = await fetching;
  for (const { resources } of jobs)
    for (const [index, bytes] of shards.entries()) expectBytes(resources[index].link, bytes);
  const readers = jobs.filter(({ resources }) => resources.some(({ source }) => source === 'origin'));
  expect(readers.length).toBeGreaterThan(1);
  expect(server.sentBytes).toBe(6 * 2 * MiB);
});

test('peers have blocks while the origin is still sending, and a CID names the result', async () => {
  const [[a, b, c], server, bytes] = [await cluster(3), await origin(), noise(4 * MiB)];
  server.pauseAt = 2 * MiB;
  const fetching = everywhere([a, b], server.put('a.bin', bytes));
  for (const node of [a, b])
    await eventually(async () => (await node.ask('/v1/status')).transfers[0]?.doneBytes).toBe(2 * MiB);
  expect(await a.cids()).toEqual([]);
  server.resume();
  const [{ cid }] = await fetching;

  const byCid = await c.fetch(`cid:${cid}#copy.bin`);
  expectBytes(byCid.link, bytes);
  expect(byCid).toMatchObject({ source: 'peers', path: expect.stringMatching(/copy\.bin$/) });
  const unknown = 'cid:bafkreiey5jxe6ilpf62lnh77tm5ejbbmhbugzjuf6p2v3remlu73ced34q';
  expect(await c.tryFetch(unknown)).toMatchObject({ status: 66, error: { message: expect.stringContaining(unknown) } });
});

test('an overwrite of the same length is seen by the next fetch on any node', async () => {
  const [[a, b], server] = [await cluster(2), await origin()];
  const path = join(await directoryOf({}), 'shared.txt');
  for (const [content, first, second] of [
    ['one', a, b],
    ['two', b, a],
    ['six', a, b],
  ]) {
    fs.writeFileSync(path, content);
    for (const uri of [server.put('a.txt', content), path]) {
      for (const node of [first, second]) expectBytes((await node.fetch(uri)).link, content);
    }
  }
});

test('a file that changes in mid-read is read again, and never mixed', async () => {
  const [nodes, server] = [await cluster(2), await origin()];
  const [before, after] = [noise(2 * MiB, 1), noise(2 * MiB, 2)];
  server.pauseAt = MiB;
  const fetching = everywhere(nodes, server.put('a.bin', before));
  for (const node of nodes)
    await eventually(async () => (await node.ask('/v1/status')).transfers[0]?.doneBytes).toBe(MiB);
  server.put('a.bin', after);
  server.resume();
  for (const { link } of await fetching) expectBytes(link, after);
  expect(await nodes[0].cids()).toHaveLength(1);
});

test('a file with no version is shared by those who ask together, and never remembered', async () => {
  const [nodes, server] = [await cluster(3), await origin()];
  server.versioned = false;
  for (const [round, content] of ['first', 'other'].entries()) {
    const resources = [{ uri: server.put('live', content), name: 'live' }];
    const replies = await Promise.all(nodes.map((node) => node.ask('/v1/fetch', { resources, maxAgeMs: 60_000 })));
    for (const reply of replies) expectBytes(reply.resources[0].path, content);
    // On a busy machine a node can miss its round, which costs a read and nothing else.
    expect(server.reads).toBeGreaterThan(round);
  }
});

test('a resource that vanishes fails every waiting node, and that is not remembered', async () => {
  const [nodes, server, bytes] = [await cluster(3), await origin(), noise(MiB)];
  server.pauseAt = 300 * KiB;
  const url = server.put('a.bin', bytes);
  const failing = Promise.all(nodes.map((node) => node.tryFetch(url)));
  for (const node of nodes)
    await eventually(async () => (await node.ask('/v1/status')).transfers[0]?.doneBytes).toBe(256 * KiB);
  server.remove('a.bin');
  server.resume();
  expect((await failing).map(({ status }) => status)).toEqual([66, 66, 66]);
  server.put('a.bin', bytes);
  for (const { link } of await everywhere(nodes, url)) expectBytes(link, bytes);
});

test('a restarted agent serves what it had to a peer', async () => {
  const [[a, b], server, bytes] = [await cluster(2), await origin(), noise(MiB)];
  const url = server.put('a.bin', bytes);
  const { cid } = await b.fetch(url);
  await b.kill();
  await b.start(2);
  expect(await b.fetch(url)).toMatchObject({ source: 'cache' });
  expect(await a.fetch(`cid:${cid}`)).toMatchObject({ source: 'peers' });
  expect(await a.fetch(url)).toMatchObject({ source: 'cache' });
  expect(server.sentBytes).toBe(bytes.length);
});

test('a changed directory is a new version, and its unchanged large files are neither read nor sent again', async () => {
  const [a, b, c] = await cluster(3);
  const [kept, changed] = [noise(2 * MiB, 1), noise(MiB, 2)];
  const root = await directoryOf({
    'shards/0': kept,
    'shards/1': noise(MiB, 3),
    'a b#.txt': 'small',
    'inner.tar': tarOf([]),
  });
  fs.mkdirSync(join(root, 'empty'));
  fs.symlinkSync('shards/0', join(root, 'latest'));
  const [first] = await everywhere([a, b], `${root}#data`);
  expect(fs.readdirSync(first.link).sort()).toEqual(['a b#.txt', 'empty', 'inner.tar', 'latest', 'shards']);
  expect(fs.statSync(join(first.link, 'inner.tar')).isFile()).toBe(true);

  fs.writeFileSync(join(root, 'shards/1'), changed);
  for (const [node, source] of [
    [a, 'origin'],
    [b, 'peers'],
  ]) {
    const second = await node.fetch(`${root}#data`);
    expect(second).toMatchObject({ source, directory: true, cid: expect.not.stringMatching(first.cid) });
    const movedBytes = Object.values(second.bytesFrom).reduce((sum, bytes) => sum + bytes);
    expect(movedBytes - changed.length).toBeLessThan(4 * KiB);
    expectBytes(join(second.link, 'shards/1'), changed);
    expectBytes(join(second.link, 'latest'), kept);
  }
  expectBytes(join(first.link, 'shards/1'), noise(MiB, 3));
  expectBytes(join((await c.fetch(`cid:${first.cid}#old`)).link, 'shards/1'), noise(MiB, 3));
});

test('warm has the chosen nodes take and unpack an archive, and reports on each', async () => {
  const [[a, b, c], server] = [await cluster(3), await origin()];
  const url = server.put('env.tgz', gzipSync(tarOf([{ name: 'bin/tool', content: 'hello' }])));
  const address = `127.0.0.1:${b.place.host.port}`;
  expect(await a.cli('warm', '--archives', url, '--nodes', address)).toMatchObject({
    status: 0,
    nodes: [{ address, ok: true }],
  });
  expect(fs.readdirSync(join(b.cacheDir, 'v1/trees'))).toHaveLength(1);
  expect(await c.cids()).toEqual([]);
  const fetched = await b.fetch('--archives', url);
  expect(fetched.source).toBe('cache');
  expectBytes(join(fetched.link, 'bin/tool'), 'hello');

  const root = await directoryOf({ big: noise(MiB), small: 'x' });
  expect((await a.cli('warm', root)).nodes.map(({ ok }) => ok)).toEqual([true, true, true]);
  expect(await c.fetch(root)).toMatchObject({ source: 'cache' });
  const failed = await a.cli('warm', '--archives', server.put('plain.txt', 'no archive'));
  expect(failed).toMatchObject({ status: 65, nodes: Array(3).fill({ ok: false, error: { code: 'BAD_ARCHIVE' } }) });
  expect(await a.cli('warm', url, '--nodes', '127.0.0.1:9')).toMatchObject({ status: 66 });
});

test('no password or query reaches a log, an error, a listing, a lock file or the cache', async () => {
  const [nodes, server] = [await cluster(2), await origin()];
  const withSecrets = (url) => `${url.replace('//', '//user:SECRET@')}?token=SECRET&X-Amz-Signature=SECRET`;
  const url = withSecrets(server.put('a.bin', noise(MiB)));
  const said = [];
  for (const node of nodes) {
    said.push(await node.tryFetch(url), await node.tryFetch('--archives', url), await node.cli('lock', url));
    said.push(
      await node.tryFetch(withSecrets(`${server.base}/missing`)),
      await node.cli('ls'),
      await node.cli('warm', url),
    );
  }
  expect(said.map(({ status }) => status)).toEqual([0, 65, 0, 66, 0, 0, 0, 65, 0, 66, 0, 0]);
  for (const node of nodes) {
    said.push(node.agent.stderr, fs.readFileSync(join(node.cacheDir, 'v1/entries.jsonl'), 'utf8'));
    said.push(fs.readdirSync(dirname(node.cacheDir), { recursive: true }));
  }
  expect(JSON.stringify(said)).toContain('/a.bin');
  expect(JSON.stringify(said)).not.toContain('SECRET');
});

test('a restarted agent that is its own only seed finds its cluster before it reads the origin', async () => {
  const [[seed, other], server] = [await cluster(2), await origin()];
  const url = server.put('a', 'hello');
  await other.fetch(url);
  await eventually(() => fs.existsSync(join(seed.cacheDir, 'v1/members'))).toBe(true);
  await seed.kill();
  await eventually(async () => (await other.ask('/v1/status')).memberCount).toBe(1);
  // Frozen, it cannot greet the seed first.
  other.agent.kill('SIGSTOP');
  await seed.start();
  const fetching = seed.fetch(url);
  await eventually(() => server.requests).toBeGreaterThan(3);
  other.agent.kill('SIGCONT');
  expect([(await fetching).source, server.reads]).toEqual(['peers', 1]);
});

test('holders that are stopped together hand their file on', async () => {
  const [nodes, server] = [await cluster(3, '--replicas', '2'), await origin()];
  const [{ cid }] = (await nodes[0].cli('lock', server.put('a', noise(MiB)))).resources;
  const holds = await Promise.all(nodes.map(async (node) => (await node.cids()).includes(cid)));
  const holders = nodes.filter((_, index) => holds[index]);
  expect(holders).toHaveLength(2);
  await Promise.all(holders.map((node) => node.kill('SIGTERM')));
  expect(await nodes[holds.indexOf(false)].cids()).toEqual([cid]);
});

test('an agent of protocol version 1 is named by status and doctor, and is no member', async () => {
  const [[node], [{ address: host, port }]] = [await cluster(1), await loopbackHosts(1)];
  const { address } = await node.ask('/v1/status');
  const { agentCommand } = node.place;
  const keyFile = agentCommand[agentCommand.indexOf('--key-file') + 1];
  const old = await createNode({ host, port }, parseKeyFile(fs.readFileSync(keyFile, 'utf8'), 'key').control);
  await old.start();
  onTestFinished(() => old.stop());
  const stream = await old.dialProtocol(toMultiaddr(parseAddress(address)), '/dcache-p2p/control');
  stream.send(lengthPrefixed.encode.single(Buffer.from(JSON.stringify({ version: 1, host, port, seenAs: host }))));

  const report = `${host}:${port} cannot join this cluster: it speaks protocol version 1`;
  await eventually(async () => (await new Child(node.scope, node.place.command('status')).exited).stdout).toContain(
    report,
  );
  expect(await node.cli('doctor')).toMatchObject({ status: 78, stdout: expect.stringContaining(report) });
  expect((await node.ask('/v1/status')).memberCount).toBe(1);
});
