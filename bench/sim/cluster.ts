/** A simulated cluster, and the questions that a scenario asks of it. */
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { type Cache, type Fetch, SimAgent } from './agent.ts';
import { type SimFile, World, type WorldOptions } from './world.ts';

/** Whatever takes longer in virtual time has hung. */
const HANG_MS = 120_000;

export interface SimOptions extends WorldOptions {
  nodes: number;
  seeds: 'one' | 'all';
  replicas: number;
}

const DEFAULTS = { seeds: 'one', replicas: 3, bytesPerSecond: 12.5e6, latencyMs: 0.2, jitterMs: 5 } as const;

export class SimCluster {
  readonly world: World;
  readonly hosts: string[];
  private readonly options: SimOptions;
  private readonly caches = new Map<string, Cache>();

  /** Starts no agent. */
  constructor(options: Pick<SimOptions, 'seed' | 'nodes'> & Partial<SimOptions>) {
    this.options = { ...DEFAULTS, ...options };
    this.world = new World(this.options);
    this.hosts = Array.from({ length: options.nodes }, (_, index) => `host${index}`);
  }

  /** The agents that are neither dead nor frozen nor unplugged. */
  get healthy(): SimAgent[] {
    return [...this.world.agents.values()].filter((agent) => agent.isRunning && !agent.isUnplugged);
  }

  /** Starts or restarts the host's agent. */
  boot(host: string): SimAgent {
    const { seeds, replicas } = this.options;
    const cache = this.caches.get(host) ?? new Map();
    this.caches.set(host, cache);
    const seedHosts = seeds === 'all' ? this.hosts : this.hosts.slice(0, 1);
    return new SimAgent(this.world, { host, seedHosts, replicas, cache });
  }

  /** Boots the hosts, and waits until all know all. */
  start(hosts = this.hosts): SimAgent[] {
    const agents = hosts.map((host) => this.boot(host));
    this.converge();
    return agents;
  }

  /** Waits until each healthy agent's members are exactly the healthy agents. */
  converge(): void {
    const { healthy } = this;
    const agrees = ({ control: { hasJoined, membership } }: SimAgent) =>
      hasJoined &&
      healthy.every(({ self }) => membership.isMember(self.id)) &&
      membership.members().length === healthy.length;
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

  holdersOf(key: string): SimAgent[] {
    return this.healthy.filter((agent) => agent.has(key));
  }

  readerOf({ key }: SimFile): SimAgent | undefined {
    return this.healthy.find(({ workers }) => workers.get(key)?.isReading);
  }

  coordinatorOf({ key }: SimFile): SimAgent | undefined {
    return this.world.agents.get(this.healthy[0]?.control.membership.coordinatorOf(key).id ?? '');
  }

  /** The nodes that have children, other than the reader. */
  forwardersOf(file: SimFile): SimAgent[] {
    const parents = new Set(this.healthy.flatMap(({ workers }) => workers.get(file.key)?.parents ?? []));
    return [...parents].filter((parent) => parent !== this.readerOf(file));
  }

  private hang(awaited: string): Error {
    return new Error(`gave up waiting for ${awaited} (seed ${this.options.seed})`);
  }
}

/** Files of one `name` have the same bytes, whatever their `uri`. */
export function simFile(blocks: number, name = 'a', uri = name): SimFile {
  return { key: `k${uri}`, content: { cid: `b${name}`, sizeBytes: blocks * BLOCK_BYTES } };
}
