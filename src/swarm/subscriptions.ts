/** A node's connections to its parents for one file, kept in line with its latest order. */
import type { Block } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import type { Peer } from '../net/address.ts';
import type { BlockClient } from '../net/block-client.ts';
import type { MessageOf, Subscription } from '../net/messages.ts';
import type { ArrivingFile } from '../store/arriving-file.ts';

/** One connection brings both stripes from the first gap on, so it repeats the blocks that lie beyond that gap. */
const MAX_REPEATED_BLOCKS = 4;

export interface SubscriptionEvents {
  block(parent: Peer, block: Block): Promise<void> | undefined;
  timed(parent: Peer, blockMs: number): void;
  ended(content: Content): void;
  failed(parent: Peer, error: unknown): void;
}

interface Lane {
  parent: Peer;
  first: 0 | 1;
  step: 1 | 2;
}

export class Subscriptions {
  private readonly open = new Map<string, AbortController>();

  constructor(
    private readonly client: BlockClient,
    private readonly file: ArrivingFile,
    private readonly events: SubscriptionEvents,
  ) {}

  follow({ key, parents: [even, odd], content }: MessageOf<'follow'>, background: boolean): void {
    const both: Lane = { parent: even, first: 0, step: 1 };
    const together =
      even.id === odd.id && (this.open.has(idOf(both)) || this.file.scatteredBlocks <= MAX_REPEATED_BLOCKS);
    const lanes: Lane[] = together
      ? [both]
      : [
          { parent: even, first: 0, step: 2 },
          { parent: odd, first: 1, step: 2 },
        ];
    this.closeAllBut(lanes.map(idOf));
    for (const lane of lanes)
      if (!this.open.has(idOf(lane))) void this.subscribe(lane, { key, cid: content?.cid, background });
  }

  close(): void {
    this.closeAllBut([]);
  }

  private closeAllBut(wanted: readonly string[]): void {
    for (const [id, subscription] of this.open) {
      if (wanted.includes(id)) continue;
      this.open.delete(id);
      subscription.abort();
    }
  }

  private async subscribe(lane: Lane, subject: Omit<Subscription, 'first' | 'step'>): Promise<void> {
    const { parent, step } = lane;
    const subscription = new AbortController();
    this.open.set(idOf(lane), subscription);
    const request = { ...subject, first: this.file.firstMissing(lane.first, step), step };
    const sink = {
      take: (block: Block) => this.events.block(parent, block),
      timed: (blockMs: number) => this.events.timed(parent, blockMs),
    };
    try {
      this.events.ended(await this.client.subscribe(parent, request, sink, subscription.signal));
    } catch (error) {
      if (subscription.signal.aborted) return;
      this.open.delete(idOf(lane));
      this.events.failed(parent, error);
    }
  }
}

function idOf({ parent, first, step }: Lane): string {
  return `${parent.id} ${first} ${step}`;
}
