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
  { seeds = 'one', agentArgs = [] }: ClusterOptions = {},
): Promise<ClusterNode[]> {
  const keyFile = join(await scope.directory(), 'cluster.key');
  await run(scope, [...DCACHE_P2P, 'keygen', keyFile]);
  const peers = (seeds === 'all' ? hosts : hosts.slice(0, 1)).map(endpoint).join(',');
  const args = ['--key-file', keyFile, '--peers', peers, ...agentArgs];
  const nodes: ClusterNode[] = [];
  for (const host of hosts) nodes.push(new ClusterNode(host, await scope.directory(), args));
  return nodes;
}

/** Starts an agent with an empty cache on each host, and waits until all know all. */
export async function startCluster(
  scope: Scope,
  hosts: readonly Host[],
  options: ClusterOptions = {},
): Promise<Cluster> {
  const nodes = await planCluster(scope, hosts, options);
  const agents = await Promise.all(nodes.map((node) => startAgent(scope, node, nodes.length, options)));
  return { nodes, agents };
}

/** Starts or restarts one node's agent, and waits until it knows `memberCount` members. */
export async function startAgent(
  scope: Scope,
  node: ClusterNode,
  memberCount: number,
  options?: ChildOptions,
): Promise<Child> {
  const agent = new Child(scope, [...node.host.enter, ...node.agentCommand], options);
  const awaited = `the agent at ${endpoint(node.host)} to know ${memberCount} members`;
  await agent.until(awaited, async () => (await node.status()).memberCount >= memberCount);
  return agent;
}

/** The one resource in the output of a successful `fetchCommand`. */
export function parseFetched(stdout: string): Fetched {
  return v.parse(v.object({ resources: v.strictTuple([Fetched]) }), JSON.parse(stdout)).resources[0];
}
