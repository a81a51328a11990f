/**
 * Who takes which blocks from whom, for one key. Nodes of one zone that start together form a wave of two trees. A later
 * wave hangs from a node that has the file, or else from the spare upload of the wave before it, which is already ahead.
 * Zones follow each other in the same way, so one copy crosses into each.
 * A node that is slow, or cannot reach its parent, leaves its wave and becomes a leaf that nobody depends on.
 */
import { blockCount } from '../../content/block.ts';
import { type Parents, Wave } from './cohort.ts';

/** Joining a wave may hold one of its members back to the newcomer's pace, so a wave closes after this much. */
const WAVE_FRACTION = 0.02;
/** A node that cannot reach this many others is the one that is cut off. */
const MAX_DETOURS = 4;
/** A shorter lead would be used up on the way down the trees. */
const MIN_WAVE_BLOCKS = 8;

/** Each node in a chain adds one block's time. Up to this share of the file, that costs less than the trees do. */
const CHAIN_FRACTION = 1 / 32;
/** A cluster of more will mostly need the trees anyway, and a chain before them would only delay them. */
const MAX_CHAINED_MEMBERS = 32;

/**
 * How many nodes are simply put in a row, as waves of one. A link that carries a single flow stays full, where two flows
 * that share it each lose time that no later node can make up.
 */
export function chainLength(sizeBytes: number | undefined, memberCount: number): number {
  return memberCount > MAX_CHAINED_MEMBERS ? 0 : blockCount(sizeBytes ?? 0) * CHAIN_FRACTION;
}

export function waveLeadBlocks(sizeBytes: number | undefined): number {
  return Math.max(MIN_WAVE_BLOCKS, blockCount(sizeBytes ?? 0) * WAVE_FRACTION);
}

export interface Placement {
  /** A node with none reads the origin. */
  readonly parents: Parents | undefined;
  readonly leadsWave: boolean;
}

type Zone = string | undefined;

export class Plan {
  /** Nodes with the whole file. */
  readonly holders = new Set<string>();
  /** The waves that someone is waiting in. Zones and waves are both in the order in which they are fed. */
  private readonly zones = new Map<Zone, Wave[]>();
  private readonly waveOf = new Map<string, Wave>();
  /** Waiting nodes that are in no wave, each with the nodes that it cannot reach. */
  private readonly sidelined = new Map<string, Set<string>>();
  /** Nodes that feed others only if nobody else can. */
  private readonly demoted = new Set<string>();

  constructor(private readonly zoneOf: (node: string) => Zone = () => undefined) {}

  get reader(): string | undefined {
    return this.holders.size === 0 ? this.zones.values().next().value?.[0]?.head : undefined;
  }

  leaves(): Iterable<string> {
    return this.sidelined.keys();
  }

  isDemoted(node: string): boolean {
    return this.demoted.has(node);
  }

  isWaiting(node: string): boolean {
    return this.sidelined.has(node) || (this.waveOf.has(node) && !this.holders.has(node));
  }

  /** Gives each newcomer an idle holder of its own while its zone has one, and a place in the last wave after that. */
  add(newcomers: readonly string[], random: () => number, chainLength = 0): void {
    for (const node of newcomers) if (this.holders.has(node)) this.remove(node);
    const busy = new Set(
      this.holders.size > 0 ? [...this.placements().values()].flatMap(({ parents }) => parents ?? []) : [],
    );
    const trusted = this.trustedByZone();
    const idle = new Map([...trusted].map(([zone, holders]) => [zone, holders.filter((holder) => !busy.has(holder))]));
    let waveCount = this.waves().length;
    for (const node of newcomers) {
      if (this.isWaiting(node)) continue;
      const zone = this.zoneOf(node);
      const isFirstInZone = !trusted.has(zone) && !this.zones.has(zone);
      const choice = (isFirstInZone ? [...idle.values()].find(({ length }) => length > 0) : idle.get(zone)) ?? [];
      const [source] = choice.splice(Math.floor(random() * choice.length), 1);
      this.seat(node, source, waveCount++ < chainLength);
    }
  }

  closeWaveOf(head: string): void {
    const wave = this.waveOf.get(head);
    if (wave?.head === head) wave.isOpen = false;
  }

  finish(node: string): void {
    const wave = this.holders.has(node) ? undefined : this.waveOf.get(node);
    this.holders.add(node);
    this.sidelined.delete(node);
    if (!wave) return;
    this.closeWaveOf(node);
    this.stopWaitingIn(wave);
  }

  remove(node: string): void {
    if (!this.isWaiting(node) && !this.holders.has(node)) return;
    this.vacate(node);
    this.holders.delete(node);
    this.sidelined.delete(node);
    this.demoted.delete(node);
    this.reseatThoseCutOffFrom(node);
    this.ensureReader();
  }

  /** Has nobody depend on the node. A reader hands the read over. */
  demote(node: string): void {
    if (!this.isWaiting(node) && !this.holders.has(node)) return;
    this.demoted.add(node);
    this.sideline(node);
    if (this.isWaiting(node)) this.reseatThoseCutOffFrom(node);
    this.ensureReader();
  }

  /** Feeds the child from somewhere other than the parent. Returns how many nodes cannot reach that parent. */
  detour(child: string, parent: string): number {
    if (this.isWaiting(child) && this.reader !== child) this.sideline(child);
    this.sidelined.get(child)?.add(parent);
    this.ensureReader();
    return [...this.sidelined.values()].filter((unreachable) => unreachable.has(parent)).length;
  }

  /** The place of every waiting node, but for leaves that can reach no source. */
  placements(): Map<string, Placement> {
    const placements = new Map<string, Placement>();
    if (this.zones.size === 0 && this.sidelined.size === 0) return placements;
    const trusted = this.trustedByZone();
    const [anyHolder] = trusted.values().next().value ?? this.holders;
    let spare = both(anyHolder);
    for (const [zone, waves] of this.zones) {
      const [ownHolder] = trusted.get(zone) ?? [];
      spare = both(ownHolder) ?? spare;
      for (const wave of waves) {
        const { source } = wave;
        const feeders = source && (!ownHolder || this.zoneOf(source) === zone) ? both(source) : spare;
        for (const [place, node] of wave.members.entries()) {
          if (this.holders.has(node)) continue;
          placements.set(node, { parents: place === 0 ? feeders : wave.parentsOf(place), leadsWave: place === 0 });
        }
        spare = wave.spare();
      }
    }
    this.placeLeaves(placements, trusted);
    return placements;
  }

  /** Leaves hang from the bottom of the last wave, and once the waves have finished, from a holder each. */
  private placeLeaves(placements: Map<string, Placement>, trusted: ReadonlyMap<Zone, string[]>): void {
    if (this.sidelined.size === 0) return;
    const holders = [...trusted.values()].flat();
    const anyone = [...holders, ...[...placements.keys()].reverse(), ...this.holders];
    const lastWave = this.waves().at(-1);
    for (const [turn, [leaf, unreachable]] of [...this.sidelined].entries()) {
      if (unreachable.size >= MAX_DETOURS) continue;
      const zone = this.zoneOf(leaf);
      const sources = [
        this.zones.get(zone)?.at(-1)?.spare(turn),
        both(inTurn(trusted.get(zone) ?? [], turn)),
        lastWave?.spare(turn),
        both(inTurn(holders, turn)),
      ];
      const isReachable = (node: string | undefined) => node !== undefined && !unreachable.has(node);
      const [even, odd] = [0, 1].map(
        (stripe) => sources.map((parents) => parents?.[stripe]).find(isReachable) ?? anyone.find(isReachable),
      );
      if (even && odd) placements.set(leaf, { parents: [even, odd], leadsWave: false });
    }
  }

  private waves(): Wave[] {
    return [...this.zones.values()].flat();
  }

  private trustedByZone(): Map<Zone, string[]> {
    const byZone = new Map<Zone, string[]>();
    for (const holder of this.holders) {
      if (this.demoted.has(holder)) continue;
      const zone = this.zoneOf(holder);
      if (!byZone.get(zone)?.push(holder)) byZone.set(zone, [holder]);
    }
    return byZone;
  }

  private seat(node: string, source?: string, alone = false): void {
    const zone = this.zoneOf(node);
    const waves = this.zones.get(zone) ?? [];
    this.zones.set(zone, waves);
    if (alone || source !== undefined || !waves.at(-1)?.isOpen) waves.push(new Wave(zone, source));
    const wave = waves.at(-1) as Wave;
    wave.members.push(node);
    wave.waitingCount++;
    this.waveOf.set(node, wave);
  }

  private sideline(node: string): void {
    if (this.isWaiting(node) && !this.sidelined.has(node)) this.sidelined.set(node, new Set());
    this.vacate(node);
  }

  private vacate(node: string): void {
    const isHolder = this.holders.has(node);
    for (const wave of isHolder ? this.waves() : []) if (wave.source === node) wave.source = undefined;
    const wave = this.waveOf.get(node);
    if (!wave) return;
    this.waveOf.delete(node);
    wave.remove(node);
    if (!isHolder) this.stopWaitingIn(wave);
  }

  /** A wave that has finished is dropped, and what hung from it keeps its parent. */
  private stopWaitingIn(wave: Wave): void {
    if (--wave.waitingCount > 0) return;
    const waves = this.zones.get(wave.zone) as Wave[];
    const place = waves.indexOf(wave);
    waves.splice(place, 1);
    for (const node of wave.members) this.waveOf.delete(node);
    const zones = [...this.zones.values()];
    const [next, nextZone] = [waves[place], zones[zones.indexOf(waves) + 1]?.[0]];
    if (next) next.source ??= wave.spare()?.[0];
    // The next zone need not wait for this one's latecomers.
    if (nextZone) nextZone.source ??= next ? wave.head : wave.spare()?.[0];
    if (waves.length === 0) this.zones.delete(wave.zone);
  }

  private reseatThoseCutOffFrom(parent: string): void {
    for (const [leaf, unreachable] of this.sidelined) {
      if (!unreachable.delete(parent) || unreachable.size > 0 || this.demoted.has(leaf)) continue;
      this.sidelined.delete(leaf);
      this.seat(leaf);
    }
  }

  /** If there is no source at all, a leaf must read. */
  private ensureReader(): void {
    if (this.zones.size > 0 || this.holders.size > 0) return;
    const leaves = [...this.sidelined.keys()];
    const reader = leaves.find((leaf) => !this.demoted.has(leaf)) ?? leaves[0];
    if (reader !== undefined && this.sidelined.delete(reader)) this.seat(reader);
  }
}

function both(parent: string | undefined): Parents | undefined {
  return parent === undefined ? undefined : [parent, parent];
}

function inTurn(nodes: readonly string[], turn: number): string | undefined {
  return nodes[turn % nodes.length];
}
