/** One agent's list of members, living and dead, and the rule by which news changes it. */
import type { Peer } from '../net/address.ts';
import type { Member } from '../net/messages.ts';

/** Far longer than any news takes to spread. */
const FORGET_DEAD_AFTER_MS = 10 * 60_000;
/** As many as fit in one message. */
const MAX_MEMBERS = 25_000;

export class Roster {
  readonly living = new Map<string, Member>();
  readonly dead = new Map<string, { member: Member; diedAtMs: number }>();

  get(id: string): Member | undefined {
    return this.living.get(id) ?? this.dead.get(id)?.member;
  }

  /** Records the claim if it is news. Only a member raises its own incarnation, and within one, death wins. */
  merge(claim: Member, nowMs: number): boolean {
    const known = this.get(claim.id);
    if (known && order(claim) <= order(known)) return false;
    if (!known && (claim.alive ? this.living : this.dead).size >= MAX_MEMBERS) return false;
    this.living.delete(claim.id);
    this.dead.delete(claim.id);
    if (claim.alive) this.living.set(claim.id, claim);
    else this.dead.set(claim.id, { member: claim, diedAtMs: nowMs });
    return true;
  }

  /** The next living member by id, round the circle. */
  successorOf(self: Peer): Member | undefined {
    let next: Member | undefined;
    const position = ({ id }: Peer) => (id > self.id ? `0${id}` : `1${id}`);
    for (const member of this.living.values()) {
      if (member.id !== self.id && (!next || position(member) < position(next))) next = member;
    }
    return next;
  }

  forgetOldDeaths(nowMs: number): void {
    for (const [id, { diedAtMs }] of this.dead) if (nowMs - diedAtMs > FORGET_DEAD_AFTER_MS) this.dead.delete(id);
  }
}

function order({ incarnation, alive }: Member): number {
  return 2 * incarnation + (alive ? 0 : 1);
}
