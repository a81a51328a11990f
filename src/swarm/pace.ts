/**
 * Finds the node that holds a transfer back. A parent writes each block at once, so the time from a block's first byte
 * to its last measures that edge alone, however slowly blocks are coming. That tells a slow reader from a slow origin,
 * and a slow node from those that merely wait behind it.
 */
import type { Pace } from '../net/messages.ts';

/** A transfer that is over sooner is not worth replanning. */
const WINDOW_MS = 400;
/** The fewest whose lower median ignores one stall. */
const MIN_SAMPLES = 2;
/** An edge that is idle for more than the rest of the time holds nobody back. */
const MIN_BUSY_FRACTION = 0.15;
/** Shorter times say more about the event loop than about the link. */
const NOISE_MS = 1;
/** A steady edge is reported once, so that a coordinator's load does not grow with the length of a transfer. */
const NEWS_FACTOR = 1.5;
/** An edge that merely wavers is reported ever less often: a busy machine makes all of them waver. */
const FIRST_HUSH_MS = 5000;
const FAST_FACTOR = 2;
/** A healthy edge that shares its links with others takes up to three times the usual. */
const SLOW_FACTOR = 4;
/** Two parents and two children. */
const EDGES_PER_NODE = 4;

/** Times the blocks from one parent. */
export class PaceMeter {
  private samples: number[] = [];
  private sinceMs = 0;
  private reported: Pace | undefined;
  private hushMs = FIRST_HUSH_MS;
  private hushedUntilMs = -Infinity;

  /** Returns the edge's pace whenever that is news. */
  add(blockMs: number, nowMs: number): Pace | undefined {
    // The fast blocks before a sudden slowdown would hide it for a whole window.
    if (blockMs > Math.max(WINDOW_MS / 4, SLOW_FACTOR * (this.samples.at(-1) ?? Infinity))) this.samples = [];
    if (this.samples.length === 0) this.sinceMs = nowMs - blockMs;
    const windowMs = nowMs - this.sinceMs;
    if (this.samples.push(blockMs) < MIN_SAMPLES || windowMs < WINDOW_MS) return undefined;
    const busyMs = this.samples.reduce((sum, sample) => sum + sample);
    const meanMs = Math.max(NOISE_MS, busyMs / this.samples.length);
    const dragMs = busyMs < MIN_BUSY_FRACTION * windowMs ? 0 : Math.min(meanMs, median(this.samples));
    this.samples = [];
    if (!this.isNews({ meanMs, dragMs }, nowMs)) return undefined;
    this.reported = { meanMs, dragMs };
    this.hushedUntilMs = nowMs + this.hushMs;
    this.hushMs *= 2;
    return this.reported;
  }

  private isNews({ meanMs, dragMs }: Pace, nowMs: number): boolean {
    const last = this.reported;
    if (!last) return true;
    // These can turn a verdict.
    if (dragMs > SLOW_FACTOR * last.meanMs || SLOW_FACTOR * meanMs < last.dragMs) return true;
    return nowMs >= this.hushedUntilMs && !(isNear(meanMs, last.meanMs) && isNear(dragMs, last.dragMs));
  }
}

export interface Edge {
  readonly parent: string;
  readonly child: string;
  /** Unset until the child has reported it. */
  readonly pace: Pace | undefined;
}

/**
 * The nodes all of whose edges in one direction are slow, while a node at their other end is known to be fast.
 * `finished` are the paces of nodes that have the file: in the end, only slow nodes and their children are left.
 */
export function findSlowNodes(
  edges: readonly Edge[],
  finished: ReadonlyMap<string, readonly Pace[]> = new Map(),
): string[] {
  const meansMs = [...edges.flatMap(({ pace }) => pace ?? []), ...[...finished.values()].flat()]
    .map(({ meanMs }) => meanMs)
    .sort((a, b) => a - b);
  // In a small wave, the slow node's own edges are the majority.
  const usualMs = Math.min(median(meansMs), meansMs[Math.max(0, meansMs.length - 1 - EDGES_PER_NODE)] ?? Infinity);
  const isSlow = ({ pace }: Edge) => pace !== undefined && pace.dragMs > SLOW_FACTOR * usualMs;
  const slowEdges = edges.filter(isSlow);
  if (slowEdges.length === 0) return [];
  const fastEdges = edges.filter(({ pace }) => pace && pace.meanMs <= FAST_FACTOR * usualMs);
  const fast = new Set(fastEdges.flatMap(({ parent, child }) => [parent, child]));
  const otherEdges = edges.filter((edge) => !isSlow(edge));
  const givesWell = new Set(otherEdges.map(({ parent }) => parent));
  const takesWell = new Set(otherEdges.map(({ child }) => child));
  const givesSlowly = ({ parent, child }: Edge) => {
    if (givesWell.has(parent) || !fast.has(child)) return false;
    // One slow edge may be the child's fault, unless nothing speaks for the parent.
    return !fast.has(parent) || slowEdges.some((edge) => edge.parent === parent && edge.child !== child);
  };
  const givers = new Set(slowEdges.filter(givesSlowly).map(({ parent }) => parent));
  const takesSlowly = ({ parent, child }: Edge) => {
    if (takesWell.has(child) || givers.has(parent)) return false;
    // Nothing speaks for a parent that has finished, but two of them are hardly both slow.
    return fast.has(parent) || slowEdges.filter((edge) => edge.child === child && finished.has(edge.parent)).length > 1;
  };
  const takers = slowEdges.filter(takesSlowly);
  return [...new Set([...givers, ...takers.map(({ child }) => child)])];
}

function isNear(a: number, b: number): boolean {
  return Math.max(a, b, NOISE_MS) <= NEWS_FACTOR * Math.max(Math.min(a, b), NOISE_MS);
}

function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[(values.length - 1) >> 1] ?? Infinity;
}
