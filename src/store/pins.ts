/** Keeps entries from eviction while a running request needs them. */

/** One request's pins. */
export interface Hold {
  readonly isActive: boolean;
  add(cid: string): void;
  release(): void;
}

export class Pins {
  private readonly counts = new Map<string, number>();
  private readonly onceFree = new Map<string, () => void>();

  /** Acts now, or when the last request that has the CID pinned lets go. */
  whenFree(cid: string, action: () => void): void {
    if (this.counts.has(cid)) this.onceFree.set(cid, action);
    else action();
  }

  cids(): Iterable<string> {
    return this.counts.keys();
  }

  hold(): Hold {
    const cids = new Set<string>();
    const hold = {
      isActive: true,
      add: (cid: string) => {
        if (!hold.isActive || cids.has(cid)) return;
        cids.add(cid);
        this.count(cid, 1);
      },
      release: () => {
        hold.isActive = false;
        for (const cid of cids) this.count(cid, -1);
        cids.clear();
      },
    };
    return hold;
  }

  private count(cid: string, change: number): void {
    const count = (this.counts.get(cid) ?? 0) + change;
    if (count > 0) {
      this.counts.set(cid, count);
      return;
    }
    this.counts.delete(cid);
    const action = this.onceFree.get(cid);
    this.onceFree.delete(cid);
    action?.();
  }
}
