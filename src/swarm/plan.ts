/**
 * Who takes which blocks from whom, for one key. Nodes that start together form a wave of two trees. A later wave hangs
 * from a node that has the file, or else from the spare upload of the wave before it, which is already ahead.
 */
import { blockCount } from '../content/block.ts';
import { parentOf, type Stripe, spareFor } from './two-trees.ts';

/** Joining a wave may hold one of its members back to the newcomer's pace, so a wave closes after this much. */
const WAVE_FRACTION = 0.02;
/** A shorter lead would be used up on the way down the trees. */
const MIN_WAVE_BLOCKS = 8;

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

  get isIdle(): boolean {
    return this.waiting.size === 0;
  }

  isWaiting(node: string): boolean {
    return this.waiting.has(node);
  }

  /** Gives each newcomer an idle holder of its own while there is one, and a place in the last wave after that. */
  add(newcomers: readonly string[], random: () => number): void {
    for (const node of newcomers) if (this.holders.has(node)) this.remove(node);
    const busy = new Set([...this.placements().values()].flatMap(({ parents }) => parents ?? []));
    const idle = [...this.holders].filter((holder) => !busy.has(holder));
    for (const node of newcomers) {
      if (this.waiting.has(node)) continue;
      this.waiting.add(node);
      const [source] = idle.splice(Math.floor(random() * idle.length), 1);
      const last = this.waves.at(-1);
      if (source === undefined && last?.open) last.members.push(node);
      else this.waves.push({ members: [node], open: true, source });
    }
  }

  closeWaveOf(head: string): void {
    for (const wave of this.waves) if (wave.members[0] === head) wave.open = false;
  }

  finish(node: string): void {
    this.holders.add(node);
    if (!this.waiting.delete(node)) return;
    this.closeWaveOf(node);
    this.dropFinishedWaves();
  }

  /** The last member of its wave takes the node's place, which moves only a handful of edges. */
  remove(node: string): void {
    this.holders.delete(node);
    this.waiting.delete(node);
    for (const wave of this.waves) {
      if (wave.source === node) wave.source = undefined;
      const place = wave.members.indexOf(node);
      if (place < 0) continue;
      const last = wave.members.pop() as string;
      if (last !== node) wave.members[place] = last;
    }
    this.dropFinishedWaves();
  }

  /** The place of every node that is still waiting. */
  placements(): Map<string, Placement> {
    const placements = new Map<string, Placement>();
    const [anyHolder] = this.holders;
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
    return placements;
  }

  private dropFinishedWaves(): void {
    this.waves = this.waves.filter(({ members }, index) => {
      if (members.some((node) => this.waiting.has(node))) return true;
      const next = this.waves[index + 1];
      if (next) next.source ??= members[spareFor(0, members.length)];
      return false;
    });
  }
}
