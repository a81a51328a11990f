/** A node's subscriptions to its parents for one file, kept in line with its latest order. */
import type { Peer } from '../cluster/address.ts';
import { fitsOneBlock } from '../content/block.ts';
import type { MessageOf } from '../scheduler/scheduler-messages.ts';
import type { DataPlane, Stripe } from './data-plane.ts';

/** One subscription brings both stripes from the first gap on, so it repeats the blocks that lie beyond that gap. */
const MAX_REPEATED_BLOCKS = 4;

export class Subscriptions {
  /** A subscription stays here after its last block, so that it is not made again. */
  private readonly open = new Map<number, Stripe>();

  constructor(
    private readonly plane: DataPlane,
    private readonly nextId: () => number,
  ) {}

  parentOf(id: number): Peer | undefined {
    return this.open.get(id)?.parent;
  }

  follow(
    order: MessageOf<'follow'>,
    sizeBytes: number | undefined,
    scatteredBlocks: number,
    isBackground: boolean,
  ): void {
    const stripes = this.stripesFor(order, sizeBytes, scatteredBlocks);
    for (const [id, open] of this.open) if (!stripes.some((stripe) => isSame(stripe, open))) this.cancel(id);
    const isSmall = !isBackground && fitsOneBlock(sizeBytes);
    for (const stripe of stripes.filter((stripe) => !this.isOpen(stripe))) {
      const id = this.nextId();
      this.open.set(id, stripe);
      this.plane.send({ type: 'subscribe', id, ...stripe, cid: order.content?.cid, isBackground, isSmall });
    }
  }

  cancel(id: number): void {
    this.open.delete(id);
    this.plane.send({ type: 'cancel', id });
  }

  cancelAll(): void {
    for (const id of this.open.keys()) this.cancel(id);
  }

  /** There is one subscription for each parent, or a single one where that will do. */
  private stripesFor(
    { parents: [even, odd], run }: MessageOf<'follow'>,
    sizeBytes: number | undefined,
    scatteredBlocks: number,
  ): Stripe[] {
    const whole = { parent: even, stripe: 0, step: 1, run } as const;
    const hasOneParent = even.id === odd.id && (this.isOpen(whole) || scatteredBlocks <= MAX_REPEATED_BLOCKS);
    return fitsOneBlock(sizeBytes) || hasOneParent
      ? [whole]
      : [even, odd].map((parent, stripe) => ({ parent, stripe, step: 2, run }));
  }

  private isOpen(stripe: Stripe): boolean {
    return [...this.open.values()].some((open) => isSame(open, stripe));
  }
}

function isSame(a: Stripe, b: Stripe): boolean {
  return a.parent.id === b.parent.id && a.stripe === b.stripe && a.step === b.step && a.run === b.run;
}
