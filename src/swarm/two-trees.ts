/**
 * The shape of one wave. Even and odd blocks flow down two binary trees below the head, member 0. Every other member
 * forwards in one tree and is a leaf of the other, so each uploads no more than it downloads, at depth log N.
 *
 * A tree is a binary heap of positions 1, 2, 3..., and position 1 hangs from the head. Its forwarders fill the first
 * positions: odd-numbered members in the even tree, even-numbered members in the odd tree. The shape depends only on
 * the member count, and one more member moves at most one existing edge.
 */

export type Stripe = 0 | 1;

/** The member from which `member` (1 or more) takes the stripe, in a wave of `count`. */
export function parentOf(member: number, stripe: Stripe, count: number): number {
  return forwarderAt(Math.floor(positionOf(member, stripe, count) / 2), stripe);
}

/** The member that has upload to spare for the stripe. A wave of any size can feed exactly one more node. */
export function spareFor(stripe: Stripe, count: number): number {
  return count % 2 === 0 ? count - 1 : forwarderAt((count - 1) / 2, stripe);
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
