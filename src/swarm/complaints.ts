/** Decides whose fault it is when a child gets nothing from its parent: the parent is asked before it is blamed. */
import type { Environment } from '../cluster/view.ts';
import type { Cancel } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';

/** Two failures of one edge that are further apart than this are two accidents. */
const STRIKE_LIFE_MS = 30_000;

export interface Verdicts {
  /** The parent does not answer the coordinator either. */
  silent(parent: Peer): void;
  /** The parent is there, and the child should subscribe again. */
  retry(child: string): void;
  /** The parent is there, and this child cannot reach it. */
  cutOff(child: string, parent: string): void;
}

export class Complaints {
  private readonly hearings = new Map<string, { children: Set<string>; cancel: Cancel }>();
  /** When each edge last failed. */
  private readonly strikes = new Map<string, number>();

  constructor(
    private readonly key: string,
    private readonly env: Environment,
    private readonly verdicts: Verdicts,
  ) {}

  lodge(child: string, parent: Peer, answerMs: number): void {
    const hearing = this.hearings.get(parent.id) ?? {
      children: new Set<string>(),
      cancel: this.env.clock.after(answerMs, () => this.verdicts.silent(parent)),
    };
    this.hearings.set(parent.id, hearing);
    hearing.children.add(child);
    this.env.send(parent, { type: 'check', key: this.key });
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
    const hearing = this.hearings.get(parent);
    this.hearings.delete(parent);
    hearing?.cancel();
    return hearing?.children ?? [];
  }

  stop(): void {
    for (const parent of this.hearings.keys()) this.close(parent);
  }
}
