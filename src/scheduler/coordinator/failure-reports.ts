/** Decides whose fault it is when a child gets nothing from its parent: the parent is asked before it is blamed. */

import type { Peer } from '../../cluster/address.ts';
import type { Environment, View } from '../../cluster/view.ts';

/** Two failures of one edge that are further apart than this are two accidents. */
const STRIKE_LIFE_MS = 30_000;

export interface Verdicts {
  /** The parent is there, and the child should subscribe again. */
  retry(child: string): void;
  /** The parent is there, and this child cannot reach it. */
  cutOff(child: string, parent: string): void;
}

export class Complaints {
  /** The children that wait for each parent's answer. A parent that gives none becomes suspect, and leaves the topic. */
  private readonly hearings = new Map<string, Set<string>>();
  /** When each edge last failed. */
  private readonly strikes = new Map<string, number>();

  constructor(
    private readonly key: string,
    private readonly env: Environment,
    private readonly view: View,
    private readonly verdicts: Verdicts,
  ) {}

  lodge(child: string, parent: Peer): void {
    this.hearings.set(parent.id, (this.hearings.get(parent.id) ?? new Set<string>()).add(child));
    this.env.send(parent, { type: 'check', key: this.key });
    this.view.probe(parent);
  }

  answered(parent: string): void {
    const nowMs = this.env.clock.nowMs();
    for (const [edge, atMs] of this.strikes) if (nowMs - atMs > STRIKE_LIFE_MS) this.strikes.delete(edge);
    for (const child of this.close(parent)) {
      const edge = `${parent} ${child}`;
      if (this.strikes.delete(edge)) this.verdicts.cutOff(child, parent);
      else this.strikes.set(edge, nowMs);
      this.verdicts.retry(child);
    }
  }

  /** Ends the parent's hearing, and returns the children that were waiting for it. */
  close(parent: string): Iterable<string> {
    const children = this.hearings.get(parent) ?? [];
    this.hearings.delete(parent);
    return children;
  }
}
