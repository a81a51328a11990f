/** What all simulated agents share: time, chance, the origin, and which of them can reach which. */

import type { Address } from '../../src/cluster/address.ts';
import type { Content } from '../../src/content/manifest.ts';
import { seededRandom } from '../rig/chance.ts';
import type { SimAgent } from './agent.ts';
import type { BlockConnection } from './block-connection.ts';
import type { Costs } from './costs.ts';
import { Flows } from './flows.ts';
import { Hardware } from './hardware.ts';
import { Invariants } from './invariants.ts';
import type { FrozenDisk } from './sickness.ts';
import { VirtualClock } from './time.ts';

export interface WorldOptions {
  seed: number;
  /** Of each direction of each node's link. */
  bytesPerSecond: number;
  /** As a node's, by default. */
  originBytesPerSecond?: number;
  /** The most that the origin sends to one node. */
  clientBytesPerSecond?: number;
  /** Every node asks the origin for the version. */
  originRequestsPerSecond: number;
  /** One way, between two nodes of a zone, or a node and the origin. */
  latencyMs: number;
  zoneLatencyMs: number;
  /** Each write to a control link is up to this much later still. */
  jitterMs: number;
  /** That all nodes share. With Infinity, each is a machine of its own. */
  cores: number;
  /** Each agent's data threads. With none, its main thread moves the blocks. */
  threads: number;
  /** This many blocks move as one, which makes a long run quicker. */
  batch: number;
  costs: Costs;
}

export interface SimFile {
  readonly key: string;
  readonly content: Content;
}

export class World {
  readonly clock = new VirtualClock();
  readonly random: () => number;
  readonly hardware: Hardware;
  readonly flows = new Flows(this);
  readonly invariants = new Invariants(this);
  /** Set once a node has died, stopped, frozen or lost its link or its disk. */
  hasHadFaults = false;
  /** Every agent that ever ran, by id. */
  readonly agents = new Map<string, SimAgent>();
  /** The latest on each host. */
  readonly agentAt = new Map<string, SimAgent>();
  /** Its uplink and its server are devices. */
  readonly origin: { uplink: number; server: number; blocksServed: number; isUp: boolean };
  readonly counts = { peerBlocks: 0, dials: 0, dialsToTheDead: 0, refusedSubscriptions: 0, damagedBlocks: 0 };
  /** What agents have told their operators. */
  readonly warnings: { by: SimAgent; subject: Address | undefined; text: string }[] = [];
  readonly frozenDisks = new Map<SimAgent, FrozenDisk>();
  /** The open connections from each parent. */
  readonly uploads = new Map<SimAgent, Set<BlockConnection>>();
  /** Hosts that can reach each other, and nobody else. */
  island = new Set<string>();
  /** Whether two nodes can neither connect nor exchange messages. */
  isRouteCut: (a: SimAgent, b: SimAgent) => boolean = () => false;
  /** Whether a child is kept from a parent's block port alone, as by a firewall. */
  isFirewalled: (child: SimAgent, parent: SimAgent) => boolean = () => false;

  constructor(readonly options: WorldOptions) {
    this.random = seededRandom(options.seed);
    this.hardware = new Hardware(this.clock, options.cores);
    const uplink = this.hardware.add(options.originBytesPerSecond ?? options.bytesPerSecond);
    this.origin = { uplink, server: this.hardware.add(options.originRequestsPerSecond), blocksServed: 0, isUp: true };
  }

  get isPartitioned(): boolean {
    return this.island.size > 0;
  }

  get originBytes(): number {
    return this.hardware.doneUnits(this.origin.uplink);
  }

  connects(a: SimAgent, b: SimAgent): boolean {
    if (a.isUnplugged || b.isUnplugged) return a === b;
    if (this.isRouteCut(a, b)) return false;
    return !this.isPartitioned || this.island.has(a.self.host) === this.island.has(b.self.host);
  }

  latencyMs(a: SimAgent, b: SimAgent): number {
    return a.self.zone === b.self.zone ? this.options.latencyMs : this.options.zoneLatencyMs;
  }

  messageDelayMs(a: SimAgent, b: SimAgent): number {
    return this.latencyMs(a, b) + this.random() * this.options.jitterMs;
  }

  /** When a request that is made now, on a new connection, has its answer. */
  askOrigin(): number {
    const { latencyMs } = this.options;
    return this.hardware.book(this.origin.server, this.clock.nowMs + 3 * latencyMs, 1) + latencyMs;
  }
}
