/** Which connections a node needs for an order: one to each parent, or a single one where that will do. */

import type { Peer } from '../cluster/address.ts';
import { fitsOneBlock } from '../content/block.ts';

/** One connection brings both stripes from the first gap on, so it repeats the blocks that lie beyond that gap. */
const MAX_REPEATED_BLOCKS = 4;

/** Blocks `stripe`, `stripe + step`, and so on. */
export interface Route {
  readonly id: string;
  readonly parent: Peer;
  readonly stripe: number;
  readonly step: 1 | 2;
}

export function routesFor(
  [even, odd]: readonly [Peer, Peer],
  sizeBytes: number | undefined,
  blocksBeyondGap: number,
  isOpen: (id: string) => boolean,
): Route[] {
  const whole = route(even, 0, 1);
  const isOneParent = even.id === odd.id && (isOpen(whole.id) || blocksBeyondGap <= MAX_REPEATED_BLOCKS);
  return fitsOneBlock(sizeBytes) || isOneParent ? [whole] : [route(even, 0, 2), route(odd, 1, 2)];
}

function route(parent: Peer, stripe: number, step: 1 | 2): Route {
  return { id: `${parent.id} ${stripe} ${step}`, parent, stripe, step };
}
