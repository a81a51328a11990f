/** The costs that are measured on the agent's own parts, in this process. Both ends run here, and each gets half. */
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Condition } from '../../src/async/waiting.ts';
import { blockAddress } from '../../src/cluster/address.ts';
import type { Envelope } from '../../src/cluster/link-messages.ts';
import { BLOCK_BYTES, BlockPool, DIGEST_BYTES } from '../../src/content/block.ts';
import { Manifest } from '../../src/content/manifest.ts';
import { keyOf } from '../../src/scheduler/keys.ts';
import { BlockClient } from '../../src/transport/blocks/block-client.ts';
import { BlockPort } from '../../src/transport/blocks/block-port.ts';
import { BlockServer, serverSettings } from '../../src/transport/blocks/block-server.ts';
import { newKeyFile, parseKeyFile } from '../../src/transport/cluster-key.ts';
import { ControlLinks } from '../../src/transport/control/control-links.ts';
import { type Host, loopbackHosts } from '../rig/host.ts';
import { SimCluster, simFile } from '../sim/cluster.ts';

const DIALS = 30;
const WRITES = 1000;
const ENVELOPES_PER_BATCH = 50;
const JOINING_NODES = 2600;
const ADDRESSED_BLOCKS = 10_000;
const STEP_TIMEOUT_MS = 60_000;

export async function connectionCosts() {
  const key = parseKeyFile(newKeyFile(), 'key');
  const arrived = new Condition();
  let missing = 0;
  const start = async ({ address: host, port }: Host) => {
    const links = await ControlLinks.create({ listen: { host, port }, advertise: host, key: key.control });
    await links.listen({
      received: () => --missing === 0 && arrived.notify(),
      broken() {},
      unreachable() {},
      skipped() {},
      greeted() {},
    });
    return links;
  };
  const [a, b] = (await Promise.all((await loopbackHosts(2)).map(start))) as [ControlLinks, ControlLinks];
  const server = new BlockPort(new BlockServer(serverSettings(key.blocks), new BlockPool(), async () => undefined));
  const client = new BlockClient(key.blocks, new BlockPool());
  await server.open(blockAddress(b.self), false);

  const message = { type: 'join', key: keyOf('', ''), blocks: 0, reading: false, sizeBytes: 3e9 } as const;
  const from = { ...a.self, incarnation: 0, alive: true };
  const envelope: Envelope = { type: 'envelope', from, to: b.self, ack: 0, body: { serial: 1, after: 0, message } };
  const write = (count: number) => {
    missing = count;
    a.send(b.self, Array(count).fill(envelope));
    return arrived.until(() => missing === 0, AbortSignal.timeout(STEP_TIMEOUT_MS));
  };
  try {
    const dialMs = (await meanMs(DIALS, () => a.dial(b.self))) / 2;
    const subscribeMs = (await meanMs(DIALS, () => client.probe(b.self))) / 2;
    const oneMs = (await meanMs(WRITES, () => write(1))) / 2;
    const batchMs = (await meanMs(WRITES / 10, () => write(ENVELOPES_PER_BATCH))) / 2;
    const itemMs = (batchMs - oneMs) / (ENVELOPES_PER_BATCH - 1);
    return { dialMs, subscribeMs, writeMs: oneMs - itemMs, itemMs };
  } finally {
    server.close();
    await Promise.all([a.close(), b.close()]);
  }
}

/** Times all that the coordinator of a large job does in a simulated run, and shares that among its envelopes. */
export async function decisionCosts() {
  const manifest = new Manifest(randomBytes(ADDRESSED_BLOCKS * DIGEST_BYTES));
  const addressMs = await meanMs(1, () => manifest.cid(ADDRESSED_BLOCKS * BLOCK_BYTES));

  const cluster = new SimCluster({ seed: 1, nodes: JOINING_NODES, bytesPerSecond: 300e6, jitterMs: 0.5 });
  const agents = cluster.establish();
  const file = simFile(64);
  const { loop, links } = cluster.coordinatorOf(file) as (typeof agents)[number];
  const [run, itemsBefore] = [loop.run.bind(loop), links.itemCount];
  let spentMs = 0;
  const timed = (action: () => void) => {
    const startMs = performance.now();
    action();
    spentMs += performance.now() - startMs;
  };
  loop.run = (action, costMs) => run(() => timed(action), costMs);
  cluster.finish(agents.map((agent) => agent.fetch(file)));

  return { decideMs: spentMs / (links.itemCount - itemsBefore), addressBlockMs: addressMs / ADDRESSED_BLOCKS };
}

/** Of the main thread, with no warm-up: an agent does few of these before it needs them. */
async function meanMs(times: number, work: () => Promise<unknown>): Promise<number> {
  const spentMs = () => Number.parseInt(readFileSync('/proc/self/schedstat', 'utf8'), 10) / 1e6;
  const beforeMs = spentMs();
  for (let count = 0; count < times; count++) await work();
  return (spentMs() - beforeMs) / times;
}
