/**
 * Nodes that started together. Even and odd blocks flow down two binary trees below the head, member 0. Every other
 * member forwards in one tree and is a leaf of the other, so it uploads no more than it downloads.
 *
 * A tree is a binary heap of positions 1, 2, 3..., and position 1 hangs from the head. Its forwarders fill the first
 * positions: odd-numbered members in the even tree, even-numbered members in the odd tree. The shape depends only on
 * the member count, and one more member moves at most one existing edge.
 */

type Stripe = 0 | 1;
/** The parent for even blocks, and the parent for odd ones. */
export type Parents = readonly [string, string];

export class Cohort {
  /** Finished members keep their places, so that no edge moves when they finish. */
  readonly members: string[] = [];
  waitingCount = 0;
  isOpen = true;

  constructor(
    readonly zone: string | undefined,
    /** A holder that feeds the head. */
    public source: string | undefined,
  ) {}

  get head(): string | undefined {
    return this.members[0];
  }

  /** The head has no parents within its cohort, so `place` is at least 1. */
  parentsOf(place: number): Parents {
    return this.both((stripe) => forwarderAt(Math.floor(positionOf(place, stripe, this.members.length) / 2), stripe));
  }

  /**
   * The members with upload to spare: a cohort of any size can feed exactly one more node. Later turns give other members
   * from the bottom of the trees, where an extra child holds the fewest back.
   */
  spare(turn = 0): Parents | undefined {
    const count = this.members.length - 2 * (turn % Math.ceil(this.members.length / 4));
    if (!count) return undefined;
    return this.both((stripe) => (count % 2 === 0 ? count - 1 : forwarderAt((count - 1) / 2, stripe)));
  }

  /** The last member takes the node's place, which moves only a handful of edges. */
  remove(node: string): void {
    const place = this.members.indexOf(node);
    const last = this.members.pop() as string;
    if (last !== node) this.members[place] = last;
  }

  private both(placeFor: (stripe: Stripe) => number): Parents {
    return [this.members[placeFor(0)] as string, this.members[placeFor(1)] as string];
  }
}

function forwarderAt(position: number, stripe: Stripe): number {
  return position === 0 ? 0 : 2 * position - 1 + stripe;
}

function positionOf(member: number, stripe: Stripe, count: number): number {
  if (member % 2 !== stripe) return Math.ceil(member / 2);
  // A leaf began at the end of the heap, and went to the end again whenever a new forwarder needed its position.
  const forwarders = Math.floor((count - stripe) / 2);
  let position = member;
  while (position <= forwarders) position = forwarderAt(position, stripe);
  return position;
}
