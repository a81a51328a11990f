/** The hosts and the origin that all trials share, and the agents that one trial runs on them. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Status } from '../../src/api/socket-api.ts';
import type { Figure } from '../report.ts';
import { type ClusterNode, type Fetched, parseFetched, startAgent } from '../rig/cluster.ts';
import { checkCopies, type TestFile } from '../rig/data.ts';
import { createNetwork, type NetworkHost } from '../rig/network.ts';
import { startNginx } from '../rig/nginx.ts';
import type { Origin } from '../rig/origin.ts';
import type { Child } from '../rig/process.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';

export const RATE = 100e6;
const HOSTS = 16;
const POLL_MS = 100;

export interface Trial {
  name: string;
  summary: string;
  run(scope: Scope, arena: Arena, random: () => number): Promise<Figure[]>;
}

export interface Arena {
  hosts: NetworkHost[];
  originHost: NetworkHost;
  origin: Origin;
  /** The least size of a file in whose transfer a fault is inflicted. */
  minSizeBytes: number;
  /** The time of a fetch with no fault, once a trial has measured it. */
  calmSeconds?: number;
  /** Loses all traffic between the two sides. By default, the other side is everybody else. */
  sever(side: readonly NetworkHost[], other?: readonly NetworkHost[]): Promise<unknown>;
  /** Undoes all that was done to the network. */
  mend(): Promise<unknown>;
}

export async function createArena(scope: Scope, minSizeBytes = 0): Promise<Arena> {
  const all = await createNetwork(scope, HOSTS + 1, RATE);
  const [originHost, ...hosts] = all as [NetworkHost, ...NetworkHost[]];
  return {
    hosts,
    originHost,
    minSizeBytes,
    origin: await startNginx(scope, originHost),
    sever: (side, other = all.filter((host) => !side.includes(host))) =>
      Promise.all([...side.map((host) => host.cutOffFrom(other)), ...other.map((host) => host.cutOffFrom(side))]),
    mend: () => Promise.all(all.flatMap((host) => [host.cutOffFrom([]), host.setRate(RATE)])),
  };
}

/** A node with its running agent. */
export class Member {
  readonly host: NetworkHost;

  constructor(
    readonly node: ClusterNode,
    readonly agent: Child,
  ) {
    this.host = node.host as NetworkHost;
  }

  async status(): Promise<Status> {
    return (await this.node.status()) as unknown as Status;
  }
}

export function startMembers(scope: Scope, nodes: readonly ClusterNode[], total = nodes.length): Promise<Member[]> {
  return Promise.all(nodes.map(async (node) => new Member(node, await startAgent(scope, node, total))));
}

/** Fetches that start in one instant. Only those of the members that are later asked about have to succeed. */
export async function startFetches(scope: Scope, members: readonly Member[], uri: string, file: TestFile) {
  const clients = await Promise.all(members.map(({ node }) => atGate(scope, node.host, node.fetchCommand(uri))));
  const finishes = clients.map((client) => race(scope, [client]));
  for (const finish of finishes) finish.catch(() => {}); // A victim's may fail.
  return {
    isRunning: (member: Member) => clients[members.indexOf(member)]?.running === true,
    /** Checks their bytes, and gives the time of the slowest. */
    async finish(survivors = members): Promise<{ seconds: number; fetched: Fetched[] }> {
      const ends = (
        await Promise.all(finishes.filter((_, index) => survivors.includes(members[index] as Member)))
      ).flat();
      const fetched = ends.map(({ stdout }) => parseFetched(stdout));
      await checkCopies(
        scope,
        file,
        fetched.map(({ link }) => link),
      );
      return { seconds: slowestSeconds(ends), fetched };
    },
  };
}

/** The trial's own deadline ends the wait. */
export async function until<T>(scope: Scope, probe: () => Promise<T | undefined | false>): Promise<T> {
  for (;;) {
    const found = await probe();
    if (found) return found;
    await sleep(POLL_MS, undefined, { signal: scope.signal });
  }
}

export function statusesOf(members: readonly Member[]): Promise<Status[]> {
  return Promise.all(members.map((member) => member.status()));
}

/** A trial whose fault did not fire has shown nothing. */
export function prove(holds: boolean, claim: string): void {
  if (!holds) throw new Error(`the trial is void: it is not true that ${claim}`);
}

export function atMost(label: string, value: number, unit: Figure['unit'], bound: number): Figure {
  return { label, value, unit, target: { atMost: bound, met: value <= bound }, runs: [value] };
}
