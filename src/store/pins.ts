/** Keeps entries from eviction while a running request needs them. */
import { Condition } from '../async/waiting.ts';
import { UseCounts } from './use-counts.ts';

/** A peer's pin lasts for milliseconds, unless the file must be hashed first. */
const MAX_PEER_WAIT_MS = 2000;

/** One request's pins. */
export interface PinSet {
  readonly isActive: boolean;
  add(cid: string): void;
  release(): void;
}

export class Pins {
  readonly pinned = new UseCounts();
  /** For each active hold, when it pinned each of its CIDs. */
  private readonly pinnedAtMs = new Map<PinSet, Map<string, number>>();
  private readonly peersHolds = new Set<PinSet>();
  private readonly released = new Condition();
  private readonly onceFree = new Map<string, () => void>();

  /** Acts now, or when the last request that has the CID pinned lets go. */
  whenFree(cid: string, action: () => void): void {
    if (this.pinned.has(cid)) this.onceFree.set(cid, action);
    else action();
  }

  /** The holds that have the CID pinned, and had by the given time. */
  holdsOf(cid: string, byMs: number): PinSet[] {
    return [...this.pinnedAtMs].flatMap(([hold, cids]) => ((cids.get(cid) ?? Infinity) <= byMs ? [hold] : []));
  }

  /** No task should be refused room because a replica is just being published, or a file opened for a peer. */
  async outlastPeers(): Promise<void> {
    const holds = [...this.peersHolds];
    if (holds.length === 0) return;
    const haveEnded = () => holds.every(({ isActive }) => !isActive);
    await this.released.until(haveEnded, AbortSignal.timeout(MAX_PEER_WAIT_MS)).catch(() => {});
  }

  open(holder: 'task' | 'peer' = 'task'): PinSet {
    const cids = new Map<string, number>();
    const hold = {
      isActive: true,
      add: (cid: string) => {
        if (!hold.isActive || cids.has(cid)) return;
        this.pinnedAtMs.set(hold, cids.set(cid, performance.now()));
        this.pinned.change(cid, 1);
        if (holder === 'peer') this.peersHolds.add(hold);
      },
      release: () => {
        hold.isActive = false;
        this.pinnedAtMs.delete(hold);
        for (const cid of cids.keys()) this.unpin(cid);
        cids.clear();
        if (this.peersHolds.delete(hold)) this.released.notify();
      },
    };
    return hold;
  }

  private unpin(cid: string): void {
    this.pinned.change(cid, -1);
    if (this.pinned.has(cid)) return;
    const action = this.onceFree.get(cid);
    this.onceFree.delete(cid);
    action?.();
  }
}
