/** Chains of three hosts, in which the middle one is measured as it receives a file and forwards it. */
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type CpuUsage, watchCpu } from '../rig/cpu.ts';
import { checkCopies } from '../rig/data.ts';
import { warmFreeMemory } from '../rig/memory.ts';
import { bytesOnWire } from '../rig/network.ts';
import { Child } from '../rig/process.ts';
import { race, secondsSince } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import type { Stage } from '../rig/stage.ts';
import { clusterWithOneHolder, type DcacheOutcome, fetchesAtGate, judge } from './dcache.ts';

const BARE_PEER = [
  process.execPath,
  '--import',
  import.meta.resolve('tsx'),
  fileURLToPath(new URL('bare-tls-peer.ts', import.meta.url)),
];
const ROLES = ['source', 'forwarder', 'sink'] as const;
/** Allows for headers, acknowledgements and a few repeats. */
const COPIES_TOLERANCE = 0.05;

export interface ChainOutcome {
  /** Until the sink has the file. */
  seconds: number;
  /** Of the forwarder. */
  cpu: CpuUsage;
}

export async function forwardThroughBareTls(scope: Scope, stage: Stage): Promise<ChainOutcome> {
  const { file, hosts } = stage;
  const [directory, key] = [await scope.directory(), randomBytes(32).toString('hex')];
  const paths = ROLES.map((role) => (role === 'source' ? file.path : join(directory, role)));
  const peers = hosts.map(({ enter, port, address }, index) => {
    const args = [ROLES[index], paths[index], file.sizeBytes, key, port, address, hosts[index - 1]?.address ?? ''];
    return new Child(scope, [...enter, ...BARE_PEER, ...args.map(String)]);
  });
  await Promise.all(peers.map((peer) => peer.nextLine()));
  await warmFreeMemory(scope, stage, 2);

  const watches = await Promise.all(peers.map(watch));
  const startMs = performance.now();
  peers.at(-1)?.sendLine();
  await Promise.all(peers.slice(1).map((peer) => peer.nextLine()));
  const seconds = secondsSince(startMs);
  const cpu = forwarderOf(stage, await endAll(watches));
  await checkCopies(scope, file, paths.slice(1));
  return { seconds, cpu };
}

/**
 * The first node has the file, and is in a zone of its own. The others fetch at once. Only one copy enters their zone, so
 * whichever asks first forwards to the other, and goes on doing so after it has finished.
 */
export async function forwardThroughAgent(scope: Scope, stage: Stage): Promise<ChainOutcome & DcacheOutcome> {
  const { cluster, published } = await clusterWithOneHolder(scope, stage, { firstAgentArgs: ['--zone', 'source'] });
  const fetches = await fetchesAtGate(scope, cluster.nodes.slice(1), published);
  await warmFreeMemory(scope, stage, 2);

  const watches = await Promise.all(cluster.agents.map(watch));
  const finishes = await race(scope, fetches);
  const [source, one, other] = await endAll(watches);
  const cpu = forwarderOf(stage, one.sentBytes > other.sentBytes ? [source, one, other] : [source, other, one]);
  return { ...(await judge(scope, stage, cluster, published, finishes)), cpu };
}

interface Work {
  cpu: CpuUsage;
  /** By its host's interface counter. */
  sentBytes: number;
}

type Chain = [source: Work, forwarder: Work, sink: Work];

/** The function that it returns gives what the process has done since. */
async function watch(peer: Child): Promise<() => Promise<Work>> {
  const [cpuSince, sentBefore] = [await watchCpu(peer), await bytesOnWire(peer.pid)];
  return async () => ({ cpu: await cpuSince(), sentBytes: (await bytesOnWire(peer.pid)) - sentBefore });
}

function endAll(watches: readonly (() => Promise<Work>)[]): Promise<Chain> {
  return Promise.all(watches.map((end) => end())) as Promise<Chain>;
}

/** Fails unless one copy left the source, one left the forwarder, and none left the sink. */
function forwarderOf({ file }: Stage, chain: Chain): CpuUsage {
  const copies = chain.map(({ sentBytes }) => sentBytes / file.sizeBytes);
  if (copies.every((sent, index) => Math.abs(sent - (ROLES[index] === 'sink' ? 0 : 1)) <= COPIES_TOLERANCE))
    return chain[1].cpu;
  throw new Error(`the hosts formed no chain: they sent ${copies.map((sent) => sent.toFixed(3)).join(', ')} copies`);
}
