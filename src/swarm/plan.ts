/**
 * Who takes which blocks from whom, for one key. Nodes that start together form a wave of two trees. A later wave hangs
 * from a node that has the file, or else from the spare upload of the wave before it, which is already ahead.
 * A node that is slow, or cannot reach its parent, leaves its wave and becomes a leaf that nobody depends on.
 */
import { blockCount } from '../content/block.ts';
import { parentOf, type Stripe, spareFor } from './two-trees.ts';

/** Joining a wave may hold one of its members back to the newcomer's pace, so a wave closes after this much. */
const WAVE_FRACTION = 0.02;
/** A node that cannot reach this many others is the one that is cut off. */
const MAX_DETOURS = 4;
/** A shorter lead would be used up on the way down the trees. */
const MIN_WAVE_BLOCKS = 8;

/** Each node in a chain adds one block's time. Up to this share of the file, that costs less than the trees do. */
const CHAIN_FRACTION = 1 / 32;

/**
 * How many nodes are simply put in a row, as waves of one. A link that carries a single flow stays full, where two flows
 * that share it each lose time that no later node can make up.
 */
export function chainLength(sizeBytes: number | undefined): number {
  return blockCount(sizeBytes ?? 0) * CHAIN_FRACTION;
}

export function waveLeadBlocks(sizeBytes: number | undefined): number {
  return Math.max(MIN_WAVE_BLOCKS, blockCount(sizeBytes ?? 0) * WAVE_FRACTION);
}

export interface Placement {
  /** The parents for even and odd blocks. A node with none reads the origin. */
  readonly parents: readonly [string, string] | undefined;
  readonly leadsWave: boolean;
}

interface Wave {
  /** Finished members keep their places, so that no edge moves when they finish. */
  members: string[];
  open: boolean;
  /** A holder that feeds the head. */
  source: string | undefined;
}

export class Plan {
  /** Nodes with the whole file. */
  readonly holders = new Set<string>();
  private waves: Wave[] = [];
  private readonly waiting = new Set<string>();
  /** Waiting nodes that are in no wave, each with the nodes that it cannot reach. */
  private readonly sidelined = new Map<string, Set<string>>();
  /** Nodes that feed others only if nobody else can. */
  private readonly demoted = new Set<string>();

  get reader(): string | undefined {
    return this.holders.size === 0 ? this.waves[0]?.members[0] : undefined;
  }

  leaves(): Iterable<string> {
    return this.sidelined.keys();
  }

  isDemoted(node: string): boolean {
    return this.demoted.has(node);
  }

  isWaiting(node: string): boolean {
    return this.waiting.has(node);
  }

  /** Gives each newcomer an idle holder of its own while there is one, and a place in the last wave after that. */
  add(newcomers: readonly string[], random: () => number, chainLength = 0): void {
    for (const node of newcomers) if (this.holders.has(node)) this.remove(node);
    const busy = new Set([...this.placements().values()].flatMap(({ parents }) => parents ?? []));
    const idle = [...this.holders].filter((holder) => !busy.has(holder) && !this.demoted.has(holder));
    for (const node of newcomers) {
      if (this.waiting.has(node)) continue;
      this.waiting.add(node);
      const [source] = idle.splice(Math.floor(random() * idle.length), 1);
      if (this.waves.length < chainLength) this.waves.push({ members: [node], open: true, source });
      else this.seat(node, source);
    }
  }

  closeWaveOf(head: string): void {
    for (const wave of this.waves) if (wave.members[0] === head) wave.open = false;
  }

  finish(node: string): void {
    this.holders.add(node);
    if (!this.waiting.delete(node)) return;
    this.sidelined.delete(node);
    this.closeWaveOf(node);
    this.tidy();
  }

  remove(node: string): void {
    const wasHolder = this.holders.delete(node);
    if (!this.waiting.delete(node) && !wasHolder) return;
    this.sidelined.delete(node);
    this.demoted.delete(node);
    this.vacate(node);
    this.reseatThoseCutOffFrom(node);
    this.tidy();
  }

  /** Has nobody depend on the node. A reader hands the read over. */
  demote(node: string): void {
    if (!this.waiting.has(node) && !this.holders.has(node)) return;
    this.demoted.add(node);
    this.sideline(node);
    if (this.waiting.has(node)) this.reseatThoseCutOffFrom(node);
    this.tidy();
  }

  /** Feeds the child from somewhere other than the parent. Returns how many nodes cannot reach that parent. */
  detour(child: string, parent: string): number {
    if (this.waiting.has(child) && this.reader !== child) this.sideline(child);
    this.sidelined.get(child)?.add(parent);
    this.tidy();
    return [...this.sidelined.values()].filter((unreachable) => unreachable.has(parent)).length;
  }

  /** The place of every waiting node, but for leaves that can reach no source. */
  placements(): Map<string, Placement> {
    const placements = new Map<string, Placement>();
    const trusted = [...this.holders].filter((holder) => !this.demoted.has(holder));
    const [anyHolder] = trusted.length > 0 ? trusted : this.holders;
    let spare: Placement['parents'] = anyHolder === undefined ? undefined : [anyHolder, anyHolder];
    for (const { members, source } of this.waves) {
      const both = (choose: (stripe: Stripe) => number) =>
        [members[choose(0)] as string, members[choose(1)] as string] as const;
      const feeders = source === undefined ? spare : ([source, source] as const);
      for (const [place, node] of members.entries()) {
        if (!this.waiting.has(node)) continue;
        const parents = place === 0 ? feeders : both((stripe) => parentOf(place, stripe, members.length));
        placements.set(node, { parents, leadsWave: place === 0 });
      }
      spare = both((stripe) => spareFor(stripe, members.length));
    }
    this.placeLeaves(placements, this.waves.length > 0 ? spare : undefined, trusted);
    return placements;
  }

  /** Leaves share the last wave's spare upload, and once the waves have finished, a holder each. */
  private placeLeaves(placements: Map<string, Placement>, spare: Placement['parents'], holders: string[]): void {
    if (this.sidelined.size === 0) return;
    const anyone = [...holders, ...[...placements.keys()].reverse(), ...this.holders];
    for (const [index, [leaf, unreachable]] of [...this.sidelined].entries()) {
      if (unreachable.size >= MAX_DETOURS) continue;
      const isReachable = (node: string | undefined) => node !== undefined && !unreachable.has(node);
      const [even, odd] = [0, 1].map(
        (stripe) => [spare?.[stripe], holders[index % holders.length]].find(isReachable) ?? anyone.find(isReachable),
      );
      if (even && odd) placements.set(leaf, { parents: [even, odd], leadsWave: false });
    }
  }

  private seat(node: string, source?: string): void {
    const last = this.waves.at(-1);
    if (source === undefined && last?.open) last.members.push(node);
    else this.waves.push({ members: [node], open: true, source });
  }

  private sideline(node: string): void {
    if (this.waiting.has(node) && !this.sidelined.has(node)) this.sidelined.set(node, new Set());
    this.vacate(node);
  }

  /** The last member of its wave takes the node's place, which moves only a handful of edges. */
  private vacate(node: string): void {
    for (const wave of this.waves) {
      if (wave.source === node) wave.source = undefined;
      const place = wave.members.indexOf(node);
      if (place < 0) continue;
      const last = wave.members.pop() as string;
      if (last !== node) wave.members[place] = last;
    }
  }

  private reseatThoseCutOffFrom(parent: string): void {
    for (const [leaf, unreachable] of this.sidelined) {
      if (!unreachable.delete(parent) || unreachable.size > 0 || this.demoted.has(leaf)) continue;
      this.sidelined.delete(leaf);
      this.seat(leaf);
    }
  }

  /** Drops the waves that have finished. If that leaves no source at all, a leaf must read. */
  private tidy(): void {
    this.waves = this.waves.filter(({ members }, index) => {
      if (members.some((node) => this.waiting.has(node))) return true;
      const next = this.waves[index + 1];
      if (next) next.source ??= members[spareFor(0, members.length)];
      return false;
    });
    if (this.waves.length > 0 || this.holders.size > 0) return;
    const leaves = [...this.sidelined.keys()];
    const reader = leaves.find((leaf) => !this.demoted.has(leaf)) ?? leaves[0];
    if (reader !== undefined && this.sidelined.delete(reader)) this.seat(reader);
  }
}
