/** A node's connections to its parents for one file, kept in line with its latest order. */
import { performance } from 'node:perf_hooks';
import type { Peer } from '../cluster/address.ts';
import type { MessageOf, Subscription } from '../cluster/messages.ts';
import { type Block, fitsOneBlock } from '../content/block.ts';
import type { Content } from '../content/manifest.ts';
import type { EdgeSample, Sample } from '../scheduler/node/block-latency.ts';
import type { ArrivingFile } from '../store/downloads/arriving-file.ts';
import type { BlockClient } from '../transport/blocks/block-client.ts';
import { type Route, routesFor } from './stripes.ts';

export interface SubscriptionEvents {
  block(parent: Peer, block: Block): Promise<void> | undefined;
  trickled(): void;
  timed(parent: Peer, sample: Sample): void;
  ended(content: Content): void;
  failed(parent: Peer, error: unknown): void;
}

export class Subscriptions {
  private readonly open = new Map<string, AbortController | 'ended'>();

  constructor(
    private readonly client: BlockClient,
    private readonly file: ArrivingFile,
    private readonly events: SubscriptionEvents,
  ) {}

  follow({ key, parents, content }: MessageOf<'follow'>, sizeBytes: number | undefined, background: boolean): void {
    const routes = routesFor(parents, sizeBytes, this.file.scatteredBlocks, (id) => this.open.has(id));
    this.closeAllBut(routes.map(({ id }) => id));
    const isSmall = !background && fitsOneBlock(sizeBytes);
    for (const route of routes)
      if (!this.open.has(route.id)) void this.subscribe(route, { key, cid: content?.cid, background }, isSmall);
  }

  close(): void {
    this.closeAllBut([]);
  }

  private workedMs(): { disk: number; thread: number } {
    return { disk: this.file.totalWritingMs, thread: performance.eventLoopUtilization().active };
  }

  private closeAllBut(wanted: readonly string[]): void {
    for (const [id, subscription] of this.open) {
      if (wanted.includes(id)) continue;
      this.open.delete(id);
      if (subscription !== 'ended') subscription.abort();
    }
  }

  private async subscribe(
    { id, parent, stripe, step }: Route,
    subject: Omit<Subscription, 'first' | 'step'>,
    isSmall: boolean,
  ): Promise<void> {
    const subscription = new AbortController();
    this.open.set(id, subscription);
    const request = { ...subject, first: this.file.firstMissing(stripe, step), step };
    let before = this.workedMs();
    const sink = {
      isSmall,
      take: (block: Block) => this.events.block(parent, block),
      trickled: () => this.events.trickled(),
      timed: (sample: EdgeSample) => {
        const now = this.workedMs();
        const workedMs = Math.max(now.disk - before.disk, now.thread - before.thread);
        before = now;
        this.events.timed(parent, { ...sample, workedMs });
      },
    };
    try {
      const content = await this.client.subscribe(parent, request, sink, subscription.signal);
      if (!subscription.signal.aborted) this.open.set(id, 'ended');
      this.events.ended(content);
    } catch (error) {
      if (subscription.signal.aborted) return;
      this.open.delete(id);
      this.events.failed(parent, error);
    }
  }
}
