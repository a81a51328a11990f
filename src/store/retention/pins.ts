/** Keeps entries from eviction while a running request needs them. */
import { Condition } from '../../async/waiting.ts';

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
  /** When each active set pinned each of its CIDs. */
  private readonly pinnedAtMs = new Map<PinSet, Map<string, number>>();
  private readonly peerSets = new Set<PinSet>();
  private readonly released = new Condition();
  private readonly onceFree = new Map<string, () => void>();

  /** Acts now, or when the last request that has the CID pinned lets go. */
  whenFree(cid: string, action: () => void): void {
    if (this.pinned.has(cid)) this.onceFree.set(cid, action);
    else action();
  }

  setsOn(cid: string, byMs: number): PinSet[] {
    return [...this.pinnedAtMs].flatMap(([set, cids]) => ((cids.get(cid) ?? Infinity) <= byMs ? [set] : []));
  }

  /** Waits briefly for peers' pins to end, so that a task is not refused room because of them. */
  async waitForPeers(): Promise<void> {
    const sets = [...this.peerSets];
    if (sets.length === 0) return;
    const haveEnded = () => sets.every(({ isActive }) => !isActive);
    await this.released.until(haveEnded, AbortSignal.timeout(MAX_PEER_WAIT_MS)).catch(() => {});
  }

  open(owner: 'task' | 'peer' = 'task'): PinSet {
    const cids = new Map<string, number>();
    const set = {
      isActive: true,
      add: (cid: string) => {
        if (!set.isActive || cids.has(cid)) return;
        this.pinnedAtMs.set(set, cids.set(cid, performance.now()));
        this.pinned.change(cid, 1);
        if (owner === 'peer') this.peerSets.add(set);
      },
      release: () => {
        set.isActive = false;
        this.pinnedAtMs.delete(set);
        for (const cid of cids.keys()) this.unpin(cid);
        cids.clear();
        if (this.peerSets.delete(set)) this.released.notify();
      },
    };
    return set;
  }

  private unpin(cid: string): void {
    this.pinned.change(cid, -1);
    if (this.pinned.has(cid)) return;
    const action = this.onceFree.get(cid);
    this.onceFree.delete(cid);
    action?.();
  }
}

/** Counts how many pins or leases each CID has. */
export class UseCounts {
  private readonly counts = new Map<string, number>();

  has(cid: string): boolean {
    return this.counts.has(cid);
  }

  cids(): Iterable<string> {
    return this.counts.keys();
  }

  change(cid: string, by: 1 | -1): void {
    const count = (this.counts.get(cid) ?? 0) + by;
    if (count > 0) this.counts.set(cid, count);
    else this.counts.delete(cid);
  }
}
