/** Decides whose fault it is when a child gets nothing from its parent: the parent is asked before it is blamed. */

import type { Peer } from '../../cluster/address.ts';
import type { Environment } from '../scheduler-messages.ts';

/** Two failures of one edge that are further apart than this are two accidents. */
const FAILURE_MEMORY_MS = 30_000;

export interface FailureOutcomes {
  /** The parent is there, and the child should subscribe again. */
  retry(child: string): void;
  /** The parent is there, and this child cannot reach it. */
  cutOff(child: string, parent: string): void;
}

export class FailureReports {
  /** The children that wait for each parent's answer. A parent that gives none becomes suspect, and leaves the plan. */
  private readonly waitingChildren = new Map<string, Set<string>>();
  /** When each edge last failed. */
  private readonly failedAtMs = new Map<string, number>();

  constructor(
    private readonly key: string,
    private readonly env: Environment,
    private readonly outcomes: FailureOutcomes,
  ) {}

  add(child: string, parent: Peer): void {
    this.waitingChildren.set(parent.id, (this.waitingChildren.get(parent.id) ?? new Set<string>()).add(child));
    this.env.send(parent, { type: 'check', key: this.key });
    this.env.mesh.probe(parent);
  }

  answered(parent: string): void {
    const nowMs = this.env.clock.nowMs();
    for (const [edge, atMs] of this.failedAtMs) if (nowMs - atMs > FAILURE_MEMORY_MS) this.failedAtMs.delete(edge);
    for (const child of this.close(parent)) {
      const edge = `${parent} ${child}`;
      if (this.failedAtMs.delete(edge)) this.outcomes.cutOff(child, parent);
      else this.failedAtMs.set(edge, nowMs);
      this.outcomes.retry(child);
    }
  }

  /** Stops waiting for the parent's answer, and returns the children that were waiting for it. */
  close(parent: string): Iterable<string> {
    const children = this.waitingChildren.get(parent) ?? [];
    this.waitingChildren.delete(parent);
    return children;
  }
}
