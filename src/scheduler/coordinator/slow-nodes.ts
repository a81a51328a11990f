/** Finds the nodes that hold others up, from the block latencies that children report. */
import type { BlockLatency, MessageOf } from '../scheduler-messages.ts';
import type { Plan } from './plan.ts';

/** A sound edge takes up to three times the usual, when it shares a link with others. Sharing explains no stall. */
const SLOW_FACTOR = { running: 4, stalled: 1.25 };
/** A node has two parents and two children. In a small cohort, one slow node's edges are the majority. */
const EDGES_PER_NODE = 4;
/**
 * On fast links the disks and cores set the pace, and a few edges' best windows are several times as fast as their others.
 * To demote a sound reader for that would have the origin send again all that it was ahead by.
 */
const MIN_BEST_MS = 4;
/** The children at a slow node's edges all report within this time of each other. */
const OTHER_EDGES_MS = 700;
/** A demoted node may be slow to leave its parents, which share their links between it and its children until then. */
const LEAVING_MS = 2000;

interface Edge {
  readonly parent: string;
  readonly child: string;
  readonly latency: BlockLatency;
}

interface Reported extends Edge {
  readonly bestMs: number;
  /** Its latency when it was last kept busy. Single blocks can pass faster than a stream of them. */
  readonly steadyMs: number | undefined;
}

const ENDS = ['parent', 'child'] as const;
type IsSlowAt = (edge: Edge, end: (typeof ENDS)[number]) => boolean;

interface Verdict {
  readonly edge: Edge;
  /** The end that is to blame. */
  readonly node: string;
  readonly isClear: boolean;
}

export class SlowNodeDetector {
  /** The edges by child, then by parent. Those of nodes that have finished stay, and show what is usual. */
  private readonly edges = new Map<string, Map<string, Reported>>();
  /** When each edge that is slow will be acted on. */
  private dueAtMs = new Map<string, number>();
  /** Until when each parent may still be sending to a node that was demoted. */
  private readonly sharesUntilMs = new Map<string, number>();

  note(child: string, reports: MessageOf<'latency'>['edges']): void {
    const byParent = this.edges.get(child) ?? new Map<string, Reported>();
    for (const { parent, latency } of reports) {
      const before = byParent.get(parent);
      const bestMs = Math.min(blockMsOf(latency), before?.bestMs ?? Infinity);
      const steadyMs = latency.isLimiting ? blockMsOf(latency) : before?.steadyMs;
      byParent.set(parent, { parent, child, latency, bestMs, steadyMs });
    }
    this.edges.set(child, byParent);
  }

  forget(child: string): void {
    this.edges.delete(child);
  }

  /**
   * The nodes to demote, and how soon to judge again. Where a verdict is not clear, the other edges of its two ends get
   * time to be reported, which may be `spreadMs` longer.
   */
  judge(plan: Plan, nowMs: number, spreadMs: number): { slowNodes: Set<string>; againInMs: number } {
    const dueBefore = this.dueAtMs;
    const outcome = { slowNodes: new Set<string>(), againInMs: Infinity };
    this.dueAtMs = new Map();
    for (const { edge, node, isClear } of this.verdictsIn(plan)) {
      const name = `${edge.parent} ${edge.child}`;
      const reportedAtMs = dueBefore.get(name) ?? nowMs + OTHER_EDGES_MS + spreadMs;
      const dueAtMs = Math.max(reportedAtMs, this.sharesUntilMs.get(edge.parent) ?? 0);
      this.dueAtMs.set(name, dueAtMs);
      if (isClear || dueAtMs <= nowMs) outcome.slowNodes.add(node);
      else outcome.againInMs = Math.min(outcome.againInMs, Math.ceil(dueAtMs - nowMs));
    }
    for (const node of outcome.slowNodes) {
      for (const parent of plan.placements().get(node)?.parents ?? [])
        this.sharesUntilMs.set(parent, nowMs + LEAVING_MS);
    }
    return outcome;
  }

  private verdictsIn(plan: Plan): Verdict[] {
    const all = [...this.edges.values()].flatMap((byParent) => [...byParent.values()]);
    const usualMs = usualMsOf(all);
    const isSlowAt: IsSlowAt = ({ latency }, end) =>
      latency[`${end}Ms`] > usualMs * SLOW_FACTOR[latency.isParentStalled ? 'stalled' : 'running'];
    const isSlow = (edge: Edge) => edge.latency.isLimiting && ENDS.some((end) => isSlowAt(edge, end));
    if (!all.some(isSlow)) return [];
    const [placements, sidelined] = [plan.placements(), new Set(plan.sidelinedNodes())];
    const isCurrent = ({ parent, child }: Edge) =>
      !sidelined.has(child) && !plan.isDemoted(parent) && placements.get(child)?.parents?.includes(parent);
    const parents = new Set([...placements.values()].flatMap(({ parents }) => parents ?? []));
    // An edge that was slow goes on counting, so a node that is slow under a second parent takes the blame.
    const blame = blameAmong(
      all.filter((edge) => isCurrent(edge) || isSlow(edge)),
      isSlowAt,
      parents,
    );
    return all.filter((edge) => isCurrent(edge) && isSlow(edge)).flatMap(blame);
  }
}

/** With so few edges that all could be one node's, what they have managed before is the measure. */
function usualMsOf(edges: readonly Reported[]): number {
  const soundMs = ascending(edges.map(({ latency, steadyMs }) => steadyMs ?? blockMsOf(latency))).slice(
    0,
    -EDGES_PER_NODE,
  );
  const bestMs = ascending(edges.map(({ bestMs }) => bestMs));
  return soundMs[soundMs.length >> 1] ?? Math.max(MIN_BEST_MS, bestMs[0] ?? Infinity);
}

/**
 * A slow edge is the fault of the end that has more slow edges and fewer sound ones. If they are level, it is the
 * parent's, unless the child feeds nobody and so has no other edge to show.
 */
function blameAmong(edges: readonly Edge[], isSlowAt: IsSlowAt, parents: ReadonlySet<string>) {
  const scores = new Map<string, number>();
  const scoreOf = (node: string) => scores.get(node) ?? 0;
  for (const edge of edges) {
    for (const end of ENDS) scores.set(edge[end], scoreOf(edge[end]) + (isSlowAt(edge, end) ? 1 : -1));
  }
  // These have lately had time to spare, so their other edges are not just late in being reported.
  const keepingUp = new Set(
    edges.filter((edge) => !edge.latency.isLimiting && !isSlowAt(edge, 'parent')).map(({ parent }) => parent),
  );
  return (edge: Edge): Verdict[] => {
    const { parent, child, latency } = edge;
    const lead = scoreOf(parent) - scoreOf(child);
    const end = latency.isParentStalled || lead > 0 || (lead === 0 && parents.has(child)) ? 'parent' : 'child';
    const verdict = { edge, node: edge[end] };
    const hasOtherSlowEdges = scoreOf(edge[end]) > 1;
    if (ENDS.every((end) => isSlowAt(edge, end)))
      return [
        { ...verdict, isClear: latency.isParentStalled || hasOtherSlowEdges || (lead > 0 && keepingUp.has(child)) },
      ];
    // The other end is busy with other files, which may be all that is wrong with this edge.
    return isSlowAt(edge, end) && hasOtherSlowEdges ? [{ ...verdict, isClear: false }] : [];
  };
}

function blockMsOf({ parentMs, childMs }: BlockLatency): number {
  return Math.min(parentMs, childMs);
}

function ascending(values: number[]): number[] {
  return values.sort((a, b) => a - b);
}
