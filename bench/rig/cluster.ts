/** A cluster of real agents on any kind of host, and the commands that drive it. */
import { once } from 'node:events';
import { get } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import * as v from 'valibot';
import { endpoint, type Host } from './host.ts';
import { Child, type ChildOptions, run } from './process.ts';
import type { Scope } from './scope.ts';

export const DCACHE_P2P = [process.execPath, fileURLToPath(new URL('../../bin/dcache-p2p.cjs', import.meta.url))];

/** An agent that takes longer over its status is asked again. */
const STATUS_TIMEOUT_MS = 5000;

const Status = v.looseObject({ id: v.string(), memberCount: v.number() });
const Fetched = v.looseObject({
  link: v.string(),
  path: v.string(),
  cid: v.string(),
  sizeBytes: v.number(),
  source: v.picklist(['cache', 'peers', 'origin']),
  /** By "origin", or by a peer's HOST:PORT. */
  bytesFrom: v.record(v.string(), v.number()),
});
export type Fetched = v.InferOutput<typeof Fetched>;

export interface ClusterOptions extends ChildOptions {
  /** Which nodes every agent is told about: the first, by default. */
  seeds?: 'one' | 'all';
  /** More options for every agent. */
  agentArgs?: readonly string[];
  /** Still more for the first. */
  firstAgentArgs?: readonly string[];
}

/** One node's place in a cluster. Its agent may or may not be running. */
export class ClusterNode {
  readonly socket: string;
  readonly cacheDir: string;
  /** Where `fetchCommand` has its links made. */
  readonly taskDir: string;
  readonly agentCommand: string[];

  constructor(
    readonly host: Host,
    directory: string,
    agentArgs: readonly string[],
  ) {
    this.socket = join(directory, 'agent.sock');
    this.cacheDir = join(directory, 'cache');
    this.taskDir = join(directory, 'task');
    this.agentCommand = this.command('agent', '--cache-dir', this.cacheDir, '--listen', endpoint(host), ...agentArgs);
    if (host.zone) this.agentCommand.push('--zone', host.zone.name);
    if (host.threads !== undefined) this.agentCommand.push('--threads', `${host.threads}`);
  }

  /** The command line of a subcommand that uses this node's socket. */
  command(subcommand: string, ...args: string[]): string[] {
    return [...DCACHE_P2P, subcommand, '--socket', this.socket, ...args];
  }

  /** Its output is for `parseFetched`. */
  fetchCommand(...resources: string[]): string[] {
    return this.command('fetch', '--dir', this.taskDir, '--json', ...resources);
  }

  async status(): Promise<v.InferOutput<typeof Status>> {
    const signal = AbortSignal.timeout(STATUS_TIMEOUT_MS);
    const [response] = await once(
      get({ socketPath: this.socket, path: '/v1/status', agent: false, signal }),
      'response',
    );
    return v.parse(Status, await json(response));
  }

  async knows(memberCount: number): Promise<boolean> {
    return (await this.status()).memberCount >= memberCount;
  }
}

export interface Cluster {
  nodes: ClusterNode[];
  /** In the order of `nodes`. */
  agents: Child[];
}

/** Gives each host a directory and the cluster's key, and starts nothing. */
export async function planCluster(
  scope: Scope,
  hosts: readonly Host[],
  { seeds = 'one', agentArgs = [], firstAgentArgs = [] }: ClusterOptions = {},
): Promise<ClusterNode[]> {
  const keyFile = join(await scope.directory(), 'cluster.key');
  await run(scope, [...DCACHE_P2P, 'keygen', keyFile]);
  const peers = (seeds === 'all' ? hosts : hosts.slice(0, 1)).map(endpoint).join(',');
  const args = ['--key-file', keyFile, '--peers', peers, ...agentArgs];
  const nodes: ClusterNode[] = [];
  for (const host of hosts)
    nodes.push(new ClusterNode(host, await scope.directory(), host === hosts[0] ? [...args, ...firstAgentArgs] : args));
  return nodes;
}

/** Starts an agent with an empty cache on each host, and waits until all know all. */
export async function startCluster(
  scope: Scope,
  hosts: readonly Host[],
  options: ClusterOptions = {},
): Promise<Cluster> {
  const nodes = await planCluster(scope, hosts, options);
  const agents = nodes.map((node) => new Child(scope, [...node.host.enter, ...node.agentCommand], options));
  await untilAllAreReady(agents);
  await untilAllKnowAll({ nodes, agents });
  return { nodes, agents };
}

/** Reads their logs, which costs the agents nothing. */
export async function untilAllAreReady(agents: readonly Child[]): Promise<void> {
  const isReady = async (agent: Child) => agent.stderr.includes('"msg":"ready"');
  await Promise.all(agents.map((agent) => agent.until('an agent to be ready', () => isReady(agent))));
}

/** Polls only one laggard at a time, since polling all would take the CPU that they need to meet. */
export async function untilAllKnowAll({ nodes, agents }: Cluster): Promise<void> {
  for (let laggards = nodes; laggards[0]; ) {
    await untilKnows(agents[nodes.indexOf(laggards[0])] as Child, laggards[0], nodes.length);
    const others = laggards.slice(1);
    const know = await Promise.all(others.map((node) => node.knows(nodes.length).catch(() => false)));
    laggards = others.filter((_, index) => !know[index]);
  }
}

/** Starts or restarts one node's agent, and waits until it knows `memberCount` members. */
export async function startAgent(
  scope: Scope,
  node: ClusterNode,
  memberCount: number,
  options?: ChildOptions,
): Promise<Child> {
  const agent = new Child(scope, [...node.host.enter, ...node.agentCommand], options);
  await untilKnows(agent, node, memberCount);
  return agent;
}

function untilKnows(agent: Child, node: ClusterNode, memberCount: number): Promise<void> {
  const awaited = `the agent at ${endpoint(node.host)} to know ${memberCount} members`;
  return agent.until(awaited, () => node.knows(memberCount));
}

/** The one resource in the output of a successful `fetchCommand`. */
export function parseFetched(stdout: string): Fetched {
  return v.parse(v.object({ resources: v.strictTuple([Fetched]) }), JSON.parse(stdout)).resources[0];
}

/** The same for several resources, in the order in which they were named. */
export function parseAllFetched(stdout: string): Fetched[] {
  return v.parse(v.object({ resources: v.array(Fetched) }), JSON.parse(stdout)).resources;
}
