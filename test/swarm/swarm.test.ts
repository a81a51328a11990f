/** Real swarms, stores and sockets in one process. */
import '../../src/async/polyfill.ts';
import { randomBytes } from 'node:crypto';
import { chmod, mkdtemp, open, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { BLOCK_BYTES, BlockPool } from '../../src/content/block.ts';
import { blockAfter, runFor } from '../../src/content/stride.ts';
import { DiskStore } from '../../src/store/disk-store.ts';
import { stampOf } from '../../src/store/io/file-io.ts';
import { Swarm } from '../../src/swarm/swarm.ts';
import { newKeyFile, parseKeyFile } from '../../src/transport/cluster-key.ts';

vi.mock('../../src/content/stride.ts', { spy: true });

const POLL = { timeout: 30_000 };
const never = new AbortController().signal;
const log = pino({ level: 'silent' });
const remove = (path: string) => rm(path, { recursive: true, force: true });

async function startCluster(...settings: object[]) {
  const key = parseKeyFile(newKeyFile(), 'key');
  const addresses = (await loopbackHosts(settings.length)).map(({ address, port }) => ({ host: address, port }));
  const nodes = [];
  onTestFinished(() => Promise.all(nodes.map((node) => node.stop())));
  for (const [index, { quotaBytes = 2 ** 30, ...options }] of settings.entries()) {
    const [cacheDir, pool] = [await mkdtemp(join(tmpdir(), 'dcache-p2p-')), new BlockPool()];
    const store = await DiskStore.open({ cacheDir, quotaBytes, pool, removeTree: remove, log });
    const network = { key, listen: addresses[index], advertise: undefined, seeds: [addresses[0]], ...options };
    const swarm = await Swarm.start(network, store, pool, log);
    let stopped;
    const stop = () => {
      stopped ??= swarm
        .close(never)
        .then(() => store.close())
        .then(() => remove(cacheDir));
      return stopped;
    };
    const fetch = async (origin) => {
      const [wanted, pins] = [{ key: 'kfile', label: 'the file', fileName: 'file', origin }, store.pin()];
      return (await swarm.find(wanted, { pins, signal: never })).wait(pins, never);
    };
    const hasRightBytes = async ({ bytes }) =>
      bytes.equals(await readFile(store.files.pathOf(store.catalog.byKey('kfile'))));
    nodes.push({ store, swarm, stop, fetch, hasRightBytes });
  }
  await expect.poll(() => nodes.every(({ swarm }) => swarm.members().length === nodes.length), POLL).toBe(true);
  return nodes;
}

function originFile(overrides = {}) {
  const bytes = randomBytes(9 * BLOCK_BYTES + 5);
  return {
    bytes,
    version: 'v1',
    sizeBytes: bytes.length,
    offsets: [],
    async *read(offset) {
      this.offsets.push(offset);
      yield bytes.subarray(offset);
    },
    ...overrides,
  };
}

const holding = (nodes) => nodes.map(({ store }) => store.catalog.byKey('kfile') !== undefined);

test('nodes that ask together share one read', async () => {
  const [nodes, origin] = [await startCluster({}, {}, {}, {}), originFile()];
  await Promise.all(nodes.map((node) => node.fetch(origin)));
  for (const node of nodes) expect(await node.hasRightBytes(origin)).toBe(true);
  expect(origin.offsets).toEqual([0]);
});

test('nodes cut the stripes into the runs that the coordinator names', async () => {
  const [nodes, origin] = [await startCluster({}, {}, {}, {}, {}), originFile()];
  vi.mocked(blockAfter).mockClear();
  vi.mocked(runFor).mockReturnValueOnce(3);
  await Promise.all(nodes.map((node) => node.fetch(origin)));
  for (const node of nodes) expect(await node.hasRightBytes(origin)).toBe(true);
  const strides = vi.mocked(blockAfter).mock.calls.map(([, stride]) => stride);
  expect(strides.some(({ step }) => step === 2)).toBe(true);
  expect(new Set(strides.map(({ run }) => run))).toEqual(new Set([3]));
});

test("a later release's messages and fields cross a relay whole, are skipped at their end, and cost no transfer", async () => {
  const [nodes, origin] = [await startCluster({}, {}, {}), originFile()];
  const coordinator = nodes.find(({ swarm }) => swarm.control.mesh.coordinatorOf('kfile').id === swarm.self.id);
  const [later, relay] = nodes.filter((node) => node !== coordinator);
  // The later release adds a field at every level, and writes to the coordinator only through the relay.
  const { links } = later.swarm.network;
  const send = links.send.bind(links);
  const renamed = (message) => (message.type === 'status' ? { ...message, type: 'survey' } : message);
  const extended = ({ from, body, ...envelope }) => ({
    ...envelope,
    hops: 1,
    from: { ...from, rack: 'r7' },
    body: body && { ...body, message: { ...renamed(body.message), deadline: 5 } },
  });
  links.send = (to, messages) => {
    for (const message of messages) {
      if (message.to?.id === coordinator.swarm.self.id) send(relay.swarm.self, [{ type: 'hint' }, extended(message)]);
      else send(to, [message]);
    }
  };
  const receive = vi.spyOn(coordinator.swarm.control.mesh, 'receive');

  later.swarm.control.mesh.send(coordinator.swarm.self, { type: 'prefetch', key: 'kfile' });
  const reply = later.swarm.statusOf(coordinator.swarm.self);
  await Promise.all(nodes.map((node) => node.fetch(origin)));

  for (const node of nodes) expect(await node.hasRightBytes(origin)).toBe(true);
  expect(origin.offsets).toEqual([0]);
  expect(await reply).toBeUndefined();
  expect(receive).toHaveBeenCalledWith(
    expect.objectContaining({ id: relay.swarm.self.id }),
    expect.objectContaining({
      hops: 1,
      from: expect.objectContaining({ id: later.swarm.self.id, rack: 'r7' }),
      body: expect.objectContaining({ message: expect.objectContaining({ type: 'join', deadline: 5 }) }),
    }),
  );
  expect(coordinator.swarm.network.unknownMessageCount).toBe(2);
  expect(relay.swarm.network.unknownMessageCount).toBeGreaterThan(0);
});

test('a message that does not parse is reported with its writer, and holds up none after it', async () => {
  const [{ swarm: writer }, { swarm: reader }] = await startCluster({}, {});
  const onFault = vi.spyOn(reader.network, 'onFault');
  writer.control.mesh.send(reader.self, { type: 'join', key: '../k' });
  expect(await writer.statusOf(reader.self)).toBeDefined();
  expect(onFault.mock.calls).toEqual([
    [
      expect.objectContaining({ id: writer.self.id }),
      'sent a message that does not parse',
      expect.stringMatching(/^join.key/),
    ],
  ]);
});

test('replicas go by themselves to nodes that hold and have room, with their keys', async () => {
  const [nodes, origin] = [await startCluster({}, { holds: false }, { quotaBytes: 2 ** 20 }, {}, {}), originFile()];
  await nodes[0].fetch(origin);
  await expect.poll(() => holding(nodes), POLL).toEqual([true, false, false, true, true]);
  expect(await nodes[4].hasRightBytes(origin)).toBe(true);
});

test.each([
  [1, [{}]],
  [2, [{}, { holds: false }, {}]],
  [3, [{}, {}, {}, {}]],
])('a placement reports the %i copies that there are', async (copies, settings) => {
  const nodes = await startCluster(...settings);
  const [entry, lock] = [await nodes[0].fetch(originFile()), { id: 'job', expiresAtMs: 0, copies: 3 }];
  expect(await nodes[0].swarm.replicas.place(entry, lock, never)).toMatchObject({ copies });
  expect(holding(nodes).filter(Boolean)).toHaveLength(copies);
});

test('an agent that stops hands on what only it has, and is then no member', async () => {
  const [first, second] = await startCluster({}, {});
  const origin = originFile();
  await first.fetch(origin);
  await first.stop();
  expect(await second.hasRightBytes(origin)).toBe(true);
  await expect.poll(() => second.swarm.members().length, POLL).toBe(1);
});

async function rotUnnoticed({ store }, entry) {
  const path = store.files.pathOf(entry);
  await chmod(path, 0o600);
  const file = await open(path, 'r+');
  await file.write('rot, rot, rot', 4 * BLOCK_BYTES).finally(() => file.close());
  store.catalog.update(entry, { stamp: stampOf(path) });
}

test('no task gets a copy while it is being checked for damage', async () => {
  const [node] = await startCluster({});
  const entry = await node.fetch(originFile());
  await rotUnnoticed(node, entry);
  node.swarm.uploads.verify(entry.cid);
  expect(await node.store.files.find(entry.cid, node.store.pin('task'))).toBeUndefined();
});

test('a block that has rotted unnoticed is caught, its sender drops the copy, and only the rest is read again', async () => {
  const [sender, child] = await startCluster({ replicas: 1 }, { replicas: 1 });
  const origin = originFile();
  const entry = await sender.fetch(origin);
  await rotUnnoticed(sender, entry);
  await child.fetch(origin);
  expect(await child.hasRightBytes(origin)).toBe(true);
  expect(origin.offsets).toEqual([0, 4 * BLOCK_BYTES]);
  await expect.poll(() => holding([sender]), POLL).toEqual([false]);
});

test.each(['v1', undefined])('when the reader stops, another goes on only under a version (%s)', async (version) => {
  const [reader, child] = await startCluster({ replicas: 1 }, { replicas: 1 });
  const origin = originFile({ version });
  async function* read() {
    yield origin.bytes.subarray(0, 3 * BLOCK_BYTES);
    await new Promise(() => {});
  }
  reader.fetch({ ...origin, read }).catch(() => {});
  await expect.poll(() => reader.swarm.transfers.get('kfile')?.transfer.blocks, POLL).toBe(3);
  const outcome = child.fetch(origin).then(
    () => child.hasRightBytes(origin),
    ({ code }) => code,
  );
  await expect.poll(() => child.swarm.transfers.get('kfile')?.transfer.blocks, POLL).toBe(3);
  await reader.stop();
  expect([await outcome, origin.offsets]).toEqual(version ? [true, [3 * BLOCK_BYTES]] : ['CHANGED', []]);
});

/** Starts a fetch whose origin has sent one block, and sends the rest once `resume` is called. */
async function pausedFetch(node) {
  const [origin, resumed] = [originFile(), Promise.withResolvers<void>()];
  async function* read() {
    yield origin.bytes.subarray(0, BLOCK_BYTES);
    await resumed.promise;
    yield origin.bytes.subarray(BLOCK_BYTES);
  }
  const result = node.fetch({ ...origin, read });
  await expect.poll(() => node.swarm.transfers.get('kfile')?.transfer.blocks, POLL).toBe(1);
  const download = node.swarm.transfers.get('kfile');
  await download.file.writing;
  return { origin, result, download, resume: resumed.resolve };
}

test('a file that a child found damaged while it arrived cannot be found by its key before it is rehashed', async () => {
  const [node] = await startCluster({});
  const { result, download, resume } = await pausedFetch(node);
  const file = await open(join(download.staging.directory, download.staging.name), 'r+');
  await file.write('rot, rot, rot', 0).finally(() => file.close());
  node.swarm.uploads.verify('kfile');
  const keysAdded = [];
  node.store.catalog.on('keyAdded', (key) => keysAdded.push(key));
  resume();
  await expect(result).rejects.toMatchObject({ code: 'DISK' });
  expect(keysAdded).not.toContain('kfile');
});

test('a look in the cache that ends while the file is being published gives its key to no other entry', async () => {
  const [node] = await startCluster({});
  const other = await node.fetch(originFile());
  node.store.catalog.removeKey('kfile');
  const { origin, result, download, resume } = await pausedFetch(node);
  const { files } = node.store;
  const [found, publish] = [Promise.withResolvers(), files.publish.bind(files)];
  const find = vi.spyOn(files, 'find').mockReturnValueOnce(found.promise);
  vi.spyOn(files, 'publish').mockImplementation((...args) => {
    found.resolve(other);
    return publish(...args);
  });
  download.transfer.lookUp(other.cid);
  expect(find).toHaveBeenCalledOnce();
  resume();
  await result;
  expect(await node.hasRightBytes(origin)).toBe(true);
  expect(other.keys).toEqual([]);
});
