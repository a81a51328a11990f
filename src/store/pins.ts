/** Keeps entries from eviction while a running request needs them. */
import { UseCounts } from './use-counts.ts';

/** One request's pins. */
export interface Hold {
  readonly isActive: boolean;
  add(cid: string): void;
  release(): void;
}

export class Pins {
  readonly pinned = new UseCounts();
  private readonly onceFree = new Map<string, () => void>();

  /** Acts now, or when the last request that has the CID pinned lets go. */
  whenFree(cid: string, action: () => void): void {
    if (this.pinned.has(cid)) this.onceFree.set(cid, action);
    else action();
  }

  hold(): Hold {
    const cids = new Set<string>();
    const hold = {
      isActive: true,
      add: (cid: string) => {
        if (!hold.isActive || cids.has(cid)) return;
        cids.add(cid);
        this.pinned.change(cid, 1);
      },
      release: () => {
        hold.isActive = false;
        for (const cid of cids) this.unpin(cid);
        cids.clear();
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
