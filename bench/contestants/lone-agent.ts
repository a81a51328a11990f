/** One agent with no cluster, the ways to ask it, and the stopwatch for things too quick to time one by one. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import type { Resource } from '../../src/api/resource.ts';
import type { FetchReply } from '../../src/api/socket-api.ts';
import { Connection } from '../../src/client/connection/connection.ts';
import { connectUnix } from '../../src/os/unix-socket.ts';
import { ClusterNode } from '../rig/cluster.ts';
import type { Host } from '../rig/host.ts';
import { Child } from '../rig/process.ts';
import { atGate, race, secondsSince, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';

export const ONE_NODE = { nodes: 1, rate: Number.POSITIVE_INFINITY };
/** An agent with no key opens no port. */
const HERE: Host = { address: '127.0.0.1', port: 1, enter: [] };
/** More than any case stores. */
const QUOTA_BYTES = 2 ** 40;

export type Ask = <Reply>(path: string, body?: object) => Promise<Reply>;

export interface LoneAgent {
  node: ClusterNode;
  agent: Child;
  /** On one kept connection. */
  ask: Ask;
  /** From the start of its process until its first answer. */
  startSeconds: number;
}

export async function planLoneAgent(scope: Scope, threads: number | undefined): Promise<ClusterNode> {
  return new ClusterNode({ ...HERE, threads }, await scope.directory(), ['--quota', `${QUOTA_BYTES}`]);
}

/** `args` override the node's own. */
export async function startLoneAgent(scope: Scope, node: ClusterNode, ...args: string[]): Promise<LoneAgent> {
  const agent = await atGate(scope, HERE, [...node.agentCommand, ...args]);
  const startMs = performance.now();
  agent.sendLine();
  const ask = await connectTo(scope, node.socket, agent);
  await ask('/v1/status');
  return { node, agent, ask, startSeconds: secondsSince(startMs) };
}

export async function stop({ agent }: LoneAgent): Promise<void> {
  agent.kill('SIGTERM');
  await agent.output();
}

/** The floor for any request: a Node server that reads the body, and answers with an empty object. */
export async function startEmptyServer(scope: Scope): Promise<Ask> {
  const socket = join(await scope.directory(), 'empty.sock');
  const program = `require('node:http').createServer({ keepAliveTimeout: 0 }, (request, response) =>
    request.resume().on('end', () =>
      response.setHeader('content-type', 'application/x-ndjson').end('{}\\n'))).listen(process.argv[1])`;
  return connectTo(scope, socket, new Child(scope, [process.execPath, '-e', program, socket]));
}

/** The command's own client, which is leaner than node:http and so hides less of a server's time. */
export async function connectTo(scope: Scope, path: string, server: Child): Promise<Ask> {
  for (;;) {
    const socket = await connectUnix(path);
    if (socket) {
      const connection = new Connection(socket, path);
      scope.defer(() => connection.close());
      return (path, body) => connection.call(path, body, { signal: scope.signal });
    }
    if (!server.running) throw new Error(`nothing came to listen at ${path}\n${server.stderr}`);
    await sleep(5);
  }
}

/** Fails unless every resource came from `source`, so that no miss is timed as a hit. */
export async function fetchFrom(source: 'cache' | 'origin', ask: Ask, request: object): Promise<FetchReply> {
  const reply = await ask<FetchReply>('/v1/fetch', request);
  const other = reply.resources.find((resource) => resource.source !== source);
  if (other) throw new Error(`${other.uri} came from the ${other.source}, and not from the ${source}`);
  return reply;
}

/** Files of which no two, in this directory or another, are alike. */
export function smallFiles(directory: string, count: number, sizeBytes: number): Resource[] {
  mkdirSync(directory, { recursive: true });
  return Array.from({ length: count }, (_, index) => {
    const path = join(directory, `${index}.txt`);
    writeFileSync(path, path.padEnd(sizeBytes));
    return { uri: pathToFileURL(path).href, name: `${index}.txt`, kind: 'file' };
  });
}

/** Does the work and gives the seconds that it took. */
export type Timed = () => Promise<number>;

export function command(scope: Scope, argv: () => readonly string[]): Timed {
  return async () => slowestSeconds(await race(scope, [await atGate(scope, HERE, argv())]));
}

/** A node's command line as users give it, which is through the launcher and not straight to Node. */
export function launched([, ...argv]: readonly string[]): string[] {
  return argv;
}

export function call(work: () => Promise<unknown>): Timed {
  return async () => {
    const startMs = performance.now();
    await work();
    return secondsSince(startMs);
  };
}

export function repeated(count: number, timed: Timed): Timed {
  return async () => {
    let seconds = 0;
    for (let done = 0; done < count; done++) seconds += await timed();
    return seconds;
  };
}

/** Each one's seconds in each run. They take turns, so that a drift in the machine's speed hits them alike. */
export async function takeTurns<Name extends string>(runs: number, field: Record<Name, Timed>) {
  const times = Object.entries<Timed>(field).map(([name, timed]) => ({ name, timed, seconds: [] as number[] }));
  for (let run = 0; run < runs; run++) for (const { timed, seconds } of times) seconds.push(await timed());
  return Object.fromEntries(times.map(({ name, seconds }) => [name, seconds])) as Record<Name, number[]>;
}
