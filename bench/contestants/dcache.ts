/** Real `dcache-p2p fetch` commands against agents with empty caches, in each pattern of arrival. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Archive, checkTrees } from '../rig/archives.ts';
import {
  type Cluster,
  type ClusterNode,
  type ClusterOptions,
  parseFetched,
  planCluster,
  startCluster,
} from '../rig/cluster.ts';
import { checkCopies } from '../rig/data.ts';
import { warmFreeMemory } from '../rig/memory.ts';
import type { Published } from '../rig/origin.ts';
import type { Child } from '../rig/process.ts';
import { atGate, type Finish, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { flushDisks, type Outcome, type Stage } from '../rig/stage.ts';

/** Enough for a command to start, and for its node to be made the reader. */
const HEAD_START_MS = 400;

export interface DcacheOutcome extends Outcome {
  /** Of the agent that used most. */
  peakMemoryBytes: number;
}

/** Every node of a running cluster fetches: at once, or with the starts spread over `spreadSeconds`. */
export async function fetchOnEveryNode(scope: Scope, stage: Stage, spreadSeconds = 0): Promise<DcacheOutcome> {
  const cluster = await startCluster(scope, stage.hosts, { agentArgs: roomFor(stage), env: stage.origin.env });
  const published = await stage.origin.publish(stage.file.path);
  const fetches = await fetchesAtGate(scope, cluster.nodes, published);
  await warmFreeMemory(scope, stage, fetches.length);
  return judge(scope, stage, cluster, published, await race(scope, fetches, spreadSeconds));
}

/** One node locks the file, which is timed, and then every node must have it by that lock. */
export async function lockOnOneNode(scope: Scope, stage: Stage): Promise<DcacheOutcome> {
  const cluster = await startCluster(scope, stage.hosts, { agentArgs: roomFor(stage) });
  const published = await stage.origin.publish(stage.file.path);
  const lockFile = join(await scope.directory(), 'job.lock');
  const atGates = (nodes: readonly ClusterNode[], commandOf: (node: ClusterNode) => string[]) =>
    Promise.all(nodes.map((node) => atGate(scope, node.host, commandOf(node))));
  const locked = await race(
    scope,
    await atGates(cluster.nodes.slice(0, 1), (node) => node.command('lock', published.url)),
  );
  await writeFile(lockFile, locked[0]?.stdout ?? '');
  const fetched = await race(scope, await atGates(cluster.nodes, (node) => node.fetchCommand('--lock', lockFile)));
  await checkCopies(scope, stage.file, linksOf(fetched));
  return outcomeOf(cluster, published, locked);
}

/** Every node of a running cluster fetches at once, with the bytes that meanwhile crossed into the zone that took most. */
export async function fetchInZones(scope: Scope, stage: Stage): Promise<DcacheOutcome & { zoneBytes: number }> {
  const cluster = await startCluster(scope, stage.hosts, { agentArgs: roomFor(stage) });
  const published = await stage.origin.publish(stage.file.path);
  const zones = [...new Set(stage.hosts.flatMap((host) => host.zone ?? []))];
  const before = await Promise.all(zones.map((zone) => zone.bytesEntered()));
  const finishes = await race(scope, await fetchesAtGate(scope, cluster.nodes, published));
  const outcome = await judge(scope, stage, cluster, published, finishes);
  const entered = await Promise.all(
    zones.map(async (zone, index) => (await zone.bytesEntered()) - (before[index] ?? 0)),
  );
  return { ...outcome, zoneBytes: Math.max(...entered) };
}

/** Every node fetches, but one that has an upload limit starts a moment sooner, and so begins as the reader. */
export async function fetchBehindLimit(scope: Scope, stage: Stage, bytesPerSecond: number): Promise<DcacheOutcome> {
  const options = { agentArgs: roomFor(stage), firstAgentArgs: ['--upload-limit', `${bytesPerSecond}`] };
  const cluster = await startCluster(scope, stage.hosts, options);
  const published = await stage.origin.publish(stage.file.path);
  const fetches = await fetchesAtGate(scope, cluster.nodes, published);
  const [limited, others] = await Promise.all([
    race(scope, fetches.slice(0, 1)),
    sleep(HEAD_START_MS, undefined, { signal: scope.signal }).then(() => race(scope, fetches.slice(1))),
  ]);
  if (!limited.every((finish) => parseFetched(finish.stdout).bytesFrom.origin))
    throw new Error("the limited node never read the origin, so it may have been in nobody's way");
  return judge(scope, stage, cluster, published, [...limited, ...others]);
}

/** Every node of a running cluster fetches an archive at once, and is done when its tree is ready. */
export async function unpackOnEveryNode(scope: Scope, { hosts, origin, file }: Stage<Archive>): Promise<DcacheOutcome> {
  const cluster = await startCluster(scope, hosts);
  const published = await origin.publish(file.path);
  const finishes = await race(scope, await fetchesAtGate(scope, cluster.nodes, published, '--archives'));
  await checkTrees(scope, file, linksOf(finishes));
  return outcomeOf(cluster, published, finishes);
}

/** The agents and their fetches all start in the same instant. */
export async function fetchWhileBooting(scope: Scope, stage: Stage, seeds: 'one' | 'all'): Promise<DcacheOutcome> {
  const nodes = await planCluster(scope, stage.hosts, { seeds, agentArgs: roomFor(stage) });
  const published = await stage.origin.publish(stage.file.path);
  const agents = await Promise.all(nodes.map((node) => atGate(scope, node.host, node.agentCommand)));
  const fetches = await fetchesAtGate(scope, nodes, published);
  for (const agent of agents) agent.sendLine();
  return judge(scope, stage, { nodes, agents }, published, await race(scope, fetches));
}

/** The first node fetches untimed; then the others are timed as they take the file from it. */
export async function fetchFromPeer(scope: Scope, stage: Stage, agentArgs: string[] = []): Promise<DcacheOutcome> {
  const { cluster, published } = await clusterWithOneHolder(scope, stage, { agentArgs });
  const fetches = await fetchesAtGate(scope, cluster.nodes.slice(1), published);
  await warmFreeMemory(scope, stage, fetches.length);
  const finishes = await race(scope, fetches);
  for (const { source } of finishes.map((finish) => parseFetched(finish.stdout))) {
    if (source !== 'peers') throw new Error(`the timed fetch was served by the ${source}, not by a peer`);
  }
  return judge(scope, stage, cluster, published, finishes);
}

/** A running cluster in which the first node alone has the file. */
export async function clusterWithOneHolder(scope: Scope, stage: Stage, options: ClusterOptions) {
  // With more replicas, the file would be on its way to the others before their clocks start.
  const agentArgs = [...roomFor(stage), '--replicas', '1', ...(options.agentArgs ?? [])];
  const cluster = await startCluster(scope, stage.hosts, { ...options, agentArgs });
  const published = await stage.origin.publish(stage.file.path);
  await race(scope, await fetchesAtGate(scope, cluster.nodes.slice(0, 1), published));
  await flushDisks(scope);
  return { cluster, published };
}

export function roomFor({ file }: Stage): string[] {
  return ['--quota', String(2 * file.sizeBytes + 2 ** 30)];
}

export function fetchesAtGate(
  scope: Scope,
  nodes: readonly ClusterNode[],
  { url, uri = url }: Published,
  ...options: string[]
): Promise<Child[]> {
  return Promise.all(nodes.map((node) => atGate(scope, node.host, node.fetchCommand(...options, uri))));
}

export async function judge(
  scope: Scope,
  { file }: Stage,
  cluster: Cluster,
  published: Published,
  finishes: readonly Finish[],
): Promise<DcacheOutcome> {
  await checkCopies(scope, file, linksOf(finishes));
  return outcomeOf(cluster, published, finishes);
}

function linksOf(finishes: readonly Finish[]): string[] {
  return finishes.map((finish) => parseFetched(finish.stdout).link);
}

export async function outcomeOf(
  { agents }: Cluster,
  published: Pick<Published, 'bytesSent'>,
  finishes: readonly Finish[],
): Promise<DcacheOutcome> {
  return {
    seconds: slowestSeconds(finishes),
    originBytes: await published.bytesSent(),
    peakMemoryBytes: Math.max(...(await Promise.all(agents.map((agent) => agent.peakMemoryBytes())))),
  };
}
