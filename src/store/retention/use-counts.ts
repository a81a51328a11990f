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
