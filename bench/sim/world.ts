/** What all simulated agents share: time, chance, the origin, and which of them can reach which. */
import { BLOCK_BYTES } from '../../src/content/block.ts';
import type { Content } from '../../src/content/manifest.ts';
import type { SimAgent } from './agent.ts';
import { seededRandom, VirtualClock } from './time.ts';

export interface WorldOptions {
  seed: number;
  /** Of each direction of each link, the origin's included. */
  bytesPerSecond: number;
  /** One way, between any two nodes. */
  latencyMs: number;
  /** Each control message is up to this much later still. */
  jitterMs: number;
}

export interface SimFile {
  readonly key: string;
  readonly content: Content;
}

/** One direction of a node's link. Blocks take turns on it. */
export class Wire {
  freeAtMs = 0;

  constructor(public bytesPerSecond: number) {}

  /** Books the wire for one block, and returns when that block starts and ends. */
  book(earliestMs: number): [startMs: number, endMs: number] {
    const startMs = Math.max(earliestMs, this.freeAtMs);
    this.freeAtMs = startMs + (1000 * BLOCK_BYTES) / this.bytesPerSecond;
    return [startMs, this.freeAtMs];
  }
}

export class World {
  readonly clock = new VirtualClock();
  readonly random: () => number;
  /** Every agent that ever ran, by id. */
  readonly agents = new Map<string, SimAgent>();
  readonly origin: { uplink: Wire; blocksServed: number; isUp: boolean };
  readonly counts = { peerBlocks: 0, dialsToTheDead: 0, refusedSubscriptions: 0, damagedBlocks: 0 };
  /** Hosts that can reach each other, and nobody else. */
  island = new Set<string>();
  /** Whether a child is kept from a parent's block port alone, as by a firewall. */
  isFirewalled: (child: SimAgent, parent: SimAgent) => boolean = () => false;

  constructor(readonly options: WorldOptions) {
    this.random = seededRandom(options.seed);
    this.origin = { uplink: new Wire(options.bytesPerSecond), blocksServed: 0, isUp: true };
  }

  connects(a: SimAgent, b: SimAgent): boolean {
    return (
      a === b || (!a.isUnplugged && !b.isUnplugged && this.island.has(a.self.host) === this.island.has(b.self.host))
    );
  }

  messageDelayMs(): number {
    return this.options.latencyMs + this.random() * this.options.jitterMs;
  }

  /** Puts a block on two wires, and returns how long it takes to cross both. */
  carryMs(uplink: Wire, downlink: Wire): number {
    const nowMs = this.clock.nowMs();
    const [startMs, sentMs] = uplink.book(nowMs);
    return Math.max(sentMs, downlink.book(startMs)[1]) - nowMs;
  }
}
