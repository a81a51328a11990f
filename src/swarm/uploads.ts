/** Opens the files that children ask for, whether they are in the cache or still arriving. */
import type { Logger } from 'pino';
import type { BlockSource } from '../content/source.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { Store } from '../store/store.ts';
import type { Subscription } from '../transport/blocks/block-channel.ts';
import type { Download } from './download.ts';
import { type DataThreads, isWorthThreads } from './threads/data-threads.ts';
import { type Borrow, lend } from './threads/lent-source.ts';

export class Uploads {
  constructor(
    private readonly store: Store,
    private readonly downloads: ReadonlyMap<string, Download>,
    private readonly threads: DataThreads,
    private readonly log: Logger,
  ) {}

  async open(subscription: Subscription): Promise<BlockSource | undefined> {
    const { key, cid } = subscription;
    const entry = this.store.catalog.byKey(cid ?? key);
    const source = entry ? await this.openStored(entry) : this.openArriving(subscription);
    if (!source) return undefined;
    const release = this.threads.use(key, source.sizeBytes);
    return { ...source, close: () => source.close().finally(release) };
  }

  /** Opens the file for a data thread. */
  async lend(subscription: Subscription, borrow: Borrow): Promise<void> {
    const source = await this.open(subscription);
    if (source) await lend(source, isWorthThreads(source.sizeBytes), borrow);
  }

  verify(key: string): void {
    const entry = this.store.catalog.byKey(key);
    this.log.warn({ key }, 'a peer could not be sent a sound block; checking the copy here');
    this.downloads.get(key)?.distrustDisk();
    if (entry) this.store.files.rehash(entry).catch((err) => this.log.error({ err, key }, 'cannot check the copy'));
  }

  private openArriving({ key, background }: Subscription): BlockSource | undefined {
    const download = this.downloads.get(key);
    if (!background) download?.transfer.promote();
    return download?.file.openBlocks(download.stats.sizeBytes);
  }

  private async openStored(entry: Entry): Promise<BlockSource | undefined> {
    const { files } = this.store;
    const failed = (error: unknown): never => {
      this.verify(entry.cid);
      throw error;
    };
    // An open file can be read to its end even if it is evicted meanwhile.
    const pins = this.store.pin('peer');
    try {
      const source = (await files.find(entry.cid, pins)) && (await files.openBlocks(entry).catch(failed));
      return source && { ...source, read: (index) => source.read(index).catch(failed) };
    } finally {
      pins.release();
    }
  }
}
