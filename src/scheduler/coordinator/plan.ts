/**
 * Says who takes which blocks from whom, for one key. Nodes of one zone that start together form a cohort of two trees. A later
 * cohort hangs from a node that has the file, or else from the spare upload of the cohort before it, which is already ahead.
 * Zones follow each other in the same way, so one copy crosses into each.
 * A node that is slow, or cannot reach its parent, is sidelined: it leaves its cohort, and nobody depends on it.
 */
import { blockCount } from '../../content/block.ts';
import { Cohort, type Parents } from './cohort.ts';

/** Joining a cohort may hold one of its members back to the newcomer's progress, so a cohort closes after this share of the file. */
const COHORT_FRACTION = 0.02;
/** A node that cannot reach this many others is the one that is cut off. */
const MAX_UNREACHABLE = 4;
/** A shorter lead would be used up on the way down the trees. */
const MIN_COHORT_BLOCKS = 8;

/** Each node in a chain adds one block's time. Up to this share of the file, that costs less than the trees do. */
const CHAIN_FRACTION = 1 / 32;
/** A larger cluster will mostly need the trees anyway, and a chain before them would only delay them. */
const MAX_CHAINED_MEMBERS = 32;

/** A job of this many files has its readers all round a ring, so a node is on average only half way down a chain. */
const MIN_RING_FILES = 3;
/** Beyond this, a ring's depth costs more than the trees' shared links do. */
const RING_LENGTH = 16;

/** The first nodes are simply put in a row, as cohorts of one. */
export interface Chain {
  readonly length: number;
  /** They follow the reader in the order of their ids, so all of a job's files reach a node from the same parent. */
  readonly isRing: boolean;
}

const NO_CHAIN: Chain = { length: 0, isRing: false };

/** A link that one parent feeds stays full, where two that share it each lose time that no later node can make up. */
export function chainFor(sizeBytes: number | undefined, memberCount: number, jobFiles: number): Chain {
  if (memberCount > MAX_CHAINED_MEMBERS) return NO_CHAIN;
  const isRing = jobFiles >= MIN_RING_FILES;
  const length = blockCount(sizeBytes ?? 0) * CHAIN_FRACTION;
  return { length: isRing ? Math.max(length, RING_LENGTH) : length, isRing };
}

export function cohortLeadBlocks(sizeBytes: number | undefined): number {
  return Math.max(MIN_COHORT_BLOCKS, blockCount(sizeBytes ?? 0) * COHORT_FRACTION);
}

export interface Placement {
  /** A node with no parents reads the origin. */
  readonly parents: Parents | undefined;
  readonly leadsCohort: boolean;
}

type Zone = string | undefined;

export class Plan {
  /** Nodes with the whole file. */
  readonly holders = new Set<string>();
  /** The cohorts that someone is waiting in. Zones and cohorts are both in the order in which they are fed. */
  private readonly zones = new Map<Zone, Cohort[]>();
  private readonly cohortOf = new Map<string, Cohort>();
  /** Waiting nodes that are in no cohort, each with the nodes that it cannot reach. */
  private readonly sidelined = new Map<string, Set<string>>();
  /** Nodes that feed others only if nobody else can. */
  private readonly demoted = new Set<string>();

  constructor(private readonly zoneOf: (node: string) => Zone = () => undefined) {}

  get reader(): string | undefined {
    return this.holders.size === 0 ? this.zones.values().next().value?.[0]?.head : undefined;
  }

  sidelinedNodes(): Iterable<string> {
    return this.sidelined.keys();
  }

  isDemoted(node: string): boolean {
    return this.demoted.has(node);
  }

  isWaiting(node: string): boolean {
    return this.sidelined.has(node) || (this.cohortOf.has(node) && !this.holders.has(node));
  }

  /** Gives each newcomer an idle holder of its own while its zone has one, and a place in the last cohort after that. */
  add(newcomers: readonly string[], random: () => number, chain = NO_CHAIN): void {
    for (const node of newcomers) if (this.holders.has(node)) this.remove(node);
    const busy = new Set(
      this.holders.size > 0 ? [...this.placements().values()].flatMap(({ parents }) => parents ?? []) : [],
    );
    const trusted = this.trustedByZone();
    const idle = new Map([...trusted].map(([zone, holders]) => [zone, holders.filter((holder) => !busy.has(holder))]));
    let cohortCount = this.cohorts().length;
    for (const node of newcomers) {
      if (this.isWaiting(node)) continue;
      const zone = this.zoneOf(node);
      const isFirstInZone = !trusted.has(zone) && !this.zones.has(zone);
      const choice = (isFirstInZone ? [...idle.values()].find(({ length }) => length > 0) : idle.get(zone)) ?? [];
      const [source] = choice.splice(Math.floor(random() * choice.length), 1);
      const isChained = cohortCount++ < chain.length;
      if (isChained && chain.isRing && source === undefined) this.addToRing(node);
      else this.addToCohort(node, source, isChained);
    }
  }

  closeCohortOf(head: string): void {
    const cohort = this.cohortOf.get(head);
    if (cohort?.head === head) cohort.isOpen = false;
  }

  finish(node: string): void {
    const cohort = this.holders.has(node) ? undefined : this.cohortOf.get(node);
    this.holders.add(node);
    this.sidelined.delete(node);
    if (!cohort) return;
    this.closeCohortOf(node);
    this.stopWaitingIn(cohort);
  }

  remove(node: string): void {
    if (!this.isWaiting(node) && !this.holders.has(node)) return;
    this.vacate(node);
    this.holders.delete(node);
    this.sidelined.delete(node);
    this.demoted.delete(node);
    this.readmitThoseCutOffFrom(node);
    this.ensureReader();
  }

  /** Moves the node's children to other parents. A reader hands the read over. */
  demote(node: string): void {
    if (!this.isWaiting(node) && !this.holders.has(node)) return;
    this.demoted.add(node);
    this.sideline(node);
    if (this.isWaiting(node)) this.readmitThoseCutOffFrom(node);
    this.ensureReader();
  }

  /** Feeds the child from somewhere other than the parent. Returns how many nodes cannot reach that parent. */
  avoidParent(child: string, parent: string): number {
    if (this.isWaiting(child) && this.reader !== child) this.sideline(child);
    this.sidelined.get(child)?.add(parent);
    this.ensureReader();
    return [...this.sidelined.values()].filter((unreachable) => unreachable.has(parent)).length;
  }

  /** The place of every waiting node, but for sidelined nodes that can reach no source. */
  placements(): Map<string, Placement> {
    const placements = new Map<string, Placement>();
    if (this.zones.size === 0 && this.sidelined.size === 0) return placements;
    const trusted = this.trustedByZone();
    const [anyHolder] = trusted.values().next().value ?? this.holders;
    let spare = both(anyHolder);
    for (const [zone, cohorts] of this.zones) {
      const [ownHolder] = trusted.get(zone) ?? [];
      spare = both(ownHolder) ?? spare;
      for (const cohort of cohorts) {
        const { source } = cohort;
        const feeders = source && (!ownHolder || this.zoneOf(source) === zone) ? both(source) : spare;
        for (const [place, node] of cohort.members.entries()) {
          if (this.holders.has(node)) continue;
          placements.set(node, { parents: place === 0 ? feeders : cohort.parentsOf(place), leadsCohort: place === 0 });
        }
        spare = cohort.spare();
      }
    }
    this.placeSidelined(placements, trusted);
    return placements;
  }

  /** Sidelined nodes hang from the bottom of the last cohort, and once the cohorts have finished, from a holder each. */
  private placeSidelined(placements: Map<string, Placement>, trusted: ReadonlyMap<Zone, string[]>): void {
    if (this.sidelined.size === 0) return;
    const holders = [...trusted.values()].flat();
    const anyone = [...holders, ...[...placements.keys()].reverse(), ...this.holders];
    const lastCohort = this.cohorts().at(-1);
    for (const [turn, [node, unreachable]] of [...this.sidelined].entries()) {
      if (unreachable.size >= MAX_UNREACHABLE) continue;
      const zone = this.zoneOf(node);
      const sources = [
        this.zones.get(zone)?.at(-1)?.spare(turn),
        both(roundRobin(trusted.get(zone) ?? [], turn)),
        lastCohort?.spare(turn),
        both(roundRobin(holders, turn)),
      ];
      const isReachable = (parent: string | undefined) => parent !== undefined && !unreachable.has(parent);
      const [even, odd] = [0, 1].map(
        (stripe) => sources.map((parents) => parents?.[stripe]).find(isReachable) ?? anyone.find(isReachable),
      );
      if (even && odd) placements.set(node, { parents: [even, odd], leadsCohort: false });
    }
  }

  private cohorts(): Cohort[] {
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

  private addToCohort(node: string, source?: string, alone = false): void {
    const last = this.zones.get(this.zoneOf(node))?.at(-1);
    this.enrol(node, !alone && source === undefined && last?.isOpen ? last : this.newCohort(node, source));
  }

  /** The node goes ahead only of nodes that have hardly begun, since they must then wait for it. */
  private addToRing(node: string): void {
    const cohorts = this.zones.get(this.zoneOf(node)) ?? [];
    const first = cohorts[0]?.head ?? node;
    const rank = (id = first) => `${id >= first ? 0 : 1}${id}`;
    const staysAhead = ({ head, isOpen, source, members }: Cohort) =>
      !isOpen || source !== undefined || members.length > 1 || rank(head) < rank(node);
    this.enrol(node, this.newCohort(node, undefined, cohorts.findLastIndex(staysAhead) + 1));
  }

  private newCohort(head: string, source: string | undefined, place = Infinity): Cohort {
    const cohort = new Cohort(this.zoneOf(head), source);
    const cohorts = this.zones.get(cohort.zone) ?? [];
    this.zones.set(cohort.zone, cohorts);
    cohorts.splice(place, 0, cohort);
    return cohort;
  }

  private enrol(node: string, cohort: Cohort): void {
    cohort.members.push(node);
    cohort.waitingCount++;
    this.cohortOf.set(node, cohort);
  }

  private sideline(node: string): void {
    if (this.isWaiting(node) && !this.sidelined.has(node)) this.sidelined.set(node, new Set());
    this.vacate(node);
  }

  private vacate(node: string): void {
    const isHolder = this.holders.has(node);
    for (const cohort of isHolder ? this.cohorts() : []) if (cohort.source === node) cohort.source = undefined;
    const cohort = this.cohortOf.get(node);
    if (!cohort) return;
    this.cohortOf.delete(node);
    cohort.remove(node);
    if (!isHolder) this.stopWaitingIn(cohort);
  }

  /** A cohort that has finished is dropped, and what hung from it keeps its parent. */
  private stopWaitingIn(cohort: Cohort): void {
    if (--cohort.waitingCount > 0) return;
    const cohorts = this.zones.get(cohort.zone) as Cohort[];
    const place = cohorts.indexOf(cohort);
    cohorts.splice(place, 1);
    for (const node of cohort.members) this.cohortOf.delete(node);
    const zones = [...this.zones.values()];
    const [next, nextZone] = [cohorts[place], zones[zones.indexOf(cohorts) + 1]?.[0]];
    if (next) next.source ??= cohort.spare()?.[0];
    // The next zone need not wait for this one's latecomers.
    if (nextZone) nextZone.source ??= next ? cohort.head : cohort.spare()?.[0];
    if (cohorts.length === 0) this.zones.delete(cohort.zone);
  }

  private readmitThoseCutOffFrom(parent: string): void {
    for (const [node, unreachable] of this.sidelined) {
      if (!unreachable.delete(parent) || unreachable.size > 0 || this.demoted.has(node)) continue;
      this.sidelined.delete(node);
      this.addToCohort(node);
    }
  }

  /** If there is no source at all, a sidelined node must read. */
  private ensureReader(): void {
    if (this.zones.size > 0 || this.holders.size > 0) return;
    const nodes = [...this.sidelined.keys()];
    const reader = nodes.find((node) => !this.demoted.has(node)) ?? nodes[0];
    if (reader !== undefined && this.sidelined.delete(reader)) this.addToCohort(reader);
  }
}

function both(parent: string | undefined): Parents | undefined {
  return parent === undefined ? undefined : [parent, parent];
}

function roundRobin(nodes: readonly string[], turn: number): string | undefined {
  return nodes[turn % nodes.length];
}
