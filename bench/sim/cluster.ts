/** A simulated cluster, and the questions that a scenario asks of it. */

import { type Address, DEFAULT_PORT, type Peer } from '../../src/cluster/address.ts';
import { MemberList } from '../../src/cluster/membership/member-list.ts';
import { hashPeer } from '../../src/cluster/rendezvous.ts';
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { type Cache, type Fetch, SimAgent } from './agent.ts';
import { measuredCosts } from './costs.ts';
import { SharedMemberMap } from './shared-member-map.ts';
import { type SimFile, World, type WorldOptions } from './world.ts';

/** Whatever takes longer in virtual time has hung. */
const HANG_MS = 120_000;
/** Long enough for agents to pair with their neighbours. */
const SETTLE_MS = 4000;

export interface SimOptions extends WorldOptions {
  nodes: number;
  seeds: 'one' | 'all';
  replicas: number;
  zones: number;
}

const DEFAULTS = {
  seeds: 'one',
  replicas: 3,
  zones: 1,
  bytesPerSecond: 12.5e6,
  originRequestsPerSecond: 20_000,
  latencyMs: 0.2,
  zoneLatencyMs: 1,
  jitterMs: 5,
  cores: Infinity,
  threads: 0,
  batch: 1,
  costs: measuredCosts(),
} as const;

export class SimCluster {
  readonly world: World;
  readonly hosts: string[];
  readonly options: SimOptions;
  private readonly caches = new Map<string, Cache>();

  /** Starts no agent. */
  constructor(options: Pick<SimOptions, 'seed' | 'nodes'> & Partial<SimOptions>) {
    this.options = { ...DEFAULTS, ...options };
    this.world = new World(this.options);
    this.hosts = Array.from({ length: options.nodes }, (_, index) => `host${String(index).padStart(5, '0')}`);
  }

  /** The agents that are neither dead nor frozen nor unplugged. */
  get healthy(): SimAgent[] {
    return [...this.world.agents.values()].filter((agent) => agent.isRunning && !agent.isUnplugged);
  }

  /** Starts or restarts the host's agent. */
  boot(host: string, knownPeers: readonly Address[] = []): SimAgent {
    const seeds = this.hosts
      .slice(0, this.options.seeds === 'all' ? Infinity : 1)
      .map((seed) => ({ host: seed, port: DEFAULT_PORT }));
    return new SimAgent(this.world, {
      ...this.options,
      self: this.identityOn(host),
      seeds,
      knownPeers,
      cache: this.cacheOn(host),
    });
  }

  /** Boots the hosts, and waits until all know all. */
  start(hosts = this.hosts): SimAgent[] {
    const agents = hosts.map((host) => this.boot(host));
    this.converge();
    return agents;
  }

  /** A cluster that has long been up. Its agents are given their member list, so that a large one need not boot. */
  establish(): SimAgent[] {
    const peers = this.hosts.map((host) => this.identityOn(host));
    const members = new Map(peers.map((peer) => [peer.id, hashPeer({ ...peer, incarnation: 0, alive: true })]));
    const agents = peers.map((self) => {
      const memberList = new MemberList(new SharedMemberMap(members));
      return new SimAgent(this.world, { ...this.options, self, seeds: [], cache: this.cacheOn(self.host), memberList });
    });
    this.run(SETTLE_MS);
    return agents;
  }

  /** Waits until each healthy agent's members are exactly the healthy agents. */
  converge(): void {
    const { healthy } = this;
    const agrees = ({ control: { hasJoined, mesh } }: SimAgent) =>
      hasJoined && healthy.every(({ self }) => mesh.isMember(self.id)) && mesh.memberCount === healthy.length;
    for (let waitedMs = 0; !healthy.every(agrees); waitedMs += 100) {
      if (waitedMs > HANG_MS) throw this.hang('one member list');
      this.run(100);
    }
  }

  run(durationMs: number): void {
    this.world.clock.runUntil(() => false, durationMs);
  }

  runUntil(awaited: string, holds: () => boolean, limitMs = HANG_MS): void {
    if (!this.world.clock.runUntil(holds, limitMs)) throw this.hang(awaited);
  }

  /** Waits for the fetches, which must all succeed, and returns how long the slowest took. */
  finish(fetches: readonly Fetch[]): number {
    this.runUntil('the fetches', () => fetches.every(({ endMs }) => endMs !== undefined));
    const failed = fetches.find(({ failure }) => failure);
    if (failed) throw new Error(`a fetch failed with ${failed.failure} (seed ${this.options.seed})`);
    return Math.max(...fetches.map(({ startMs, endMs = Infinity }) => endMs - startMs));
  }

  oneDownloadMs({ content }: SimFile): number {
    return (1000 * content.sizeBytes) / this.options.bytesPerSecond;
  }

  /** From the origin or other zones, into the zone that has taken most. */
  get zoneBytes(): number {
    const byZone = new Map<string | undefined, number>();
    for (const { self, load } of this.world.agents.values())
      byZone.set(self.zone, (byZone.get(self.zone) ?? 0) + load.importedBytes);
    return Math.max(0, ...byZone.values());
  }

  holdersOf(key: string): SimAgent[] {
    return this.healthy.filter((agent) => agent.has(key));
  }

  readerOf({ key }: SimFile): SimAgent | undefined {
    return this.healthy.find(({ downloads }) => downloads.get(key)?.transfer.isReading);
  }

  coordinatorOf({ key }: SimFile): SimAgent | undefined {
    return this.world.agents.get(this.healthy[0]?.control.mesh.coordinatorOf(key).id ?? '');
  }

  /** The nodes that have children, other than the reader. */
  forwardersOf(file: SimFile): SimAgent[] {
    const parents = new Set(this.healthy.flatMap(({ downloads }) => downloads.get(file.key)?.parents ?? []));
    return [...parents].filter((parent) => parent !== this.readerOf(file));
  }

  /** Hosts take their zones in turn. */
  private identityOn(host: string): Peer {
    const id = `${Math.floor(this.world.random() * 2 ** 48).toString(36)}`;
    const zone = this.options.zones > 1 ? `zone${Number(host.replace(/\D/g, '')) % this.options.zones}` : undefined;
    return { id, host, port: DEFAULT_PORT, zone };
  }

  private cacheOn(host: string): Cache {
    const cache = this.caches.get(host) ?? new Map();
    this.caches.set(host, cache);
    return cache;
  }

  private hang(awaited: string): Error {
    return new Error(`gave up waiting for ${awaited} (seed ${this.options.seed})`);
  }
}

/** Files of one `name` have the same bytes, whatever their `uri`. */
export function simFile(blocks: number, name = 'a', uri = name): SimFile {
  return { key: `k${uri}`, content: { cid: `b${name}`, sizeBytes: blocks * BLOCK_BYTES } };
}
