/** One agent's member list, as its differences from a list that all share. 10,000 whole lists would not fit in memory. */

import type { Seats } from '../../src/cluster/membership/member-list.ts';
import type { Member } from '../../src/cluster/messages.ts';
import type { Seat } from '../../src/cluster/rendezvous.ts';

export class SharedSeats implements Seats {
  private readonly removed = new Set<Seat<Member>>();
  private readonly added = new Map<string, Seat<Member>>();

  constructor(private readonly shared: ReadonlyMap<string, Seat<Member>>) {}

  get size(): number {
    return this.shared.size - this.removed.size + this.added.size;
  }

  get(id: string): Seat<Member> | undefined {
    const seat = this.shared.get(id);
    return seat && !this.removed.has(seat) ? seat : this.added.get(id);
  }

  set(id: string, seat: Seat<Member>): void {
    this.delete(id);
    this.added.set(id, seat);
  }

  delete(id: string): void {
    const seat = this.shared.get(id);
    if (seat) this.removed.add(seat);
    this.added.delete(id);
  }

  values(): Iterable<Seat<Member>> {
    if (this.removed.size + this.added.size === 0) return this.shared.values();
    return [...this.shared.values()].filter((seat) => !this.removed.has(seat)).concat([...this.added.values()]);
  }
}
