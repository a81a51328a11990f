/** One agent's member list, as its differences from a list that all share. 10,000 whole lists would not fit in memory. */

import type { MemberMap } from '../../src/cluster/membership/member-list.ts';
import type { Member } from '../../src/cluster/message-fields.ts';
import type { HashedPeer } from '../../src/cluster/rendezvous.ts';

export class SharedMemberMap implements MemberMap {
  private readonly removed = new Set<HashedPeer<Member>>();
  private readonly added = new Map<string, HashedPeer<Member>>();

  constructor(private readonly shared: ReadonlyMap<string, HashedPeer<Member>>) {}

  get size(): number {
    return this.shared.size - this.removed.size + this.added.size;
  }

  get(id: string): HashedPeer<Member> | undefined {
    const member = this.shared.get(id);
    return member && !this.removed.has(member) ? member : this.added.get(id);
  }

  set(id: string, member: HashedPeer<Member>): void {
    this.delete(id);
    this.added.set(id, member);
  }

  delete(id: string): void {
    const member = this.shared.get(id);
    if (member) this.removed.add(member);
    this.added.delete(id);
  }

  values(): Iterable<HashedPeer<Member>> {
    if (this.removed.size + this.added.size === 0) return this.shared.values();
    return [...this.shared.values()].filter((member) => !this.removed.has(member)).concat([...this.added.values()]);
  }
}
