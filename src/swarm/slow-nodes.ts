/** Finds the nodes that hold a transfer back, from the paces that children report. */
import type { MessageOf, Pace } from '../net/messages.ts';
import { median, SLOW_FACTOR } from './pace.ts';
import type { Plan } from './plan.ts';

const FAST_FACTOR = 2;
/** Two parents and two children. */
const EDGES_PER_NODE = 4;

export class Paces {
  /** By child, then by parent. */
  private readonly paces = new Map<string, Map<string, Pace>>();

  note(child: string, edges: MessageOf<'pace'>['edges']): void {
    const byParent = this.paces.get(child) ?? new Map();
    for (const { parent, pace } of edges) byParent.set(parent, pace);
    this.paces.set(child, byParent);
  }

  forget(child: string): void {
    this.paces.delete(child);
  }

  slowNodesIn(plan: Plan): string[] {
    const leaves = new Set(plan.leaves());
    const edges = [...plan.placements()]
      .filter(([child]) => !leaves.has(child))
      .flatMap(([child, { parents }]) =>
        [...new Set(parents)].map((parent) => ({ parent, child, pace: this.paces.get(child)?.get(parent) })),
      );
    const finished = new Map(
      Array.from(plan.holders, (holder) => [holder, [...(this.paces.get(holder)?.values() ?? [])]]),
    );
    // Flows that share a link get very unequal parts of it. Blaming a reader for that would repeat part of the read.
    const isSurelySlow = (node: string) => findSlowNodes(edges.map(asIfAlone), finished).includes(node);
    return findSlowNodes(edges, finished).filter((slow) =>
      slow === plan.reader ? isSurelySlow(slow) : !(plan.holders.has(slow) && plan.isDemoted(slow)),
    );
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
    // Nothing speaks for a parent that has finished, but a second slow edge at the child speaks against the child.
    const edgesAtChild = slowEdges.filter(
      (edge) => edge.parent === child || (edge.child === child && finished.has(edge.parent)),
    );
    return fast.has(parent) || (finished.has(parent) && edgesAtChild.length > 1);
  };
  const takers = slowEdges.filter(takesSlowly);
  return [...new Set([...givers, ...takers.map(({ child }) => child)])];
}

function asIfAlone({ pace, ...ends }: Edge): Edge {
  return { ...ends, pace: pace && { ...pace, dragMs: pace.dragMs / Math.max(1, pace.transfers) } };
}
