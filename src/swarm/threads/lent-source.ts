/**
 * Lets a data thread serve a file that the main thread has opened. The thread reads each block from the disk as soon as any
 * thread has written it. For all else it asks the main thread: a small file's blocks, a file's end, and every failure.
 */
import { unlessAborted } from '../../async/waiting.ts';
import { Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import { BlockTable } from '../../content/block-table.ts';
import { type Content, Manifest } from '../../content/manifest.ts';
import type { BlockSource, SharedFile } from '../../content/source.ts';
import { readBlockSync } from '../../store/io/file-io.ts';

type Read = (index: number) => Promise<Uint8Array | Content>;
type Share = () => Promise<SharedFile | undefined>;

/** The thread has the source until this settles. */
export type Borrow = (sizeBytes: number, isArriving: boolean, read: Read, share: Share | undefined) => Promise<void>;

/** This runs on the main thread, and closes the source afterwards. */
export async function lend(source: BlockSource, isShared: boolean, borrow: Borrow): Promise<void> {
  const returned = new AbortController();
  const read: Read = async (index) => {
    const next = await source.read(index, returned.signal);
    if (!(next instanceof Block)) return next;
    const frame = new Uint8Array(next.frame);
    next.release();
    return frame;
  };
  const share = async () => source.share?.(returned.signal);
  try {
    await borrow(source.sizeBytes, source.isStarvedOf !== undefined, read, isShared ? share : undefined);
  } finally {
    returned.abort('the source was closed');
    await source.close();
  }
}

/** This runs on the data thread. `ask` calls the main thread, which does not lend a file that it lacks. */
export function borrow(ask: (borrow: Borrow) => Promise<void>, pool: BlockPool): Promise<BlockSource | undefined> {
  return new Promise((resolve, reject) =>
    ask((...lent) => new Promise((giveBack) => resolve(new BorrowedSource(pool, giveBack, ...lent)))).then(
      () => resolve(undefined),
      reject,
    ),
  );
}

/** It is read one block at a time, under one signal. */
class BorrowedSource implements BlockSource {
  private disk: { readonly fd: number; readonly manifest: Manifest; readonly sizeBytes: number } | undefined;
  private table: BlockTable | undefined;
  private awaited = 0;

  constructor(
    private readonly pool: BlockPool,
    private readonly giveBack: () => void,
    readonly sizeBytes: number,
    private readonly isArriving: boolean,
    private readonly readOnMain: Read,
    private unopened: Share | undefined,
  ) {}

  /** The block is most often in the page cache, from where a copy costs less than a call on the thread pool. */
  readNow(index: number): Block | undefined {
    const { disk, table } = this;
    if (!disk || !this.isInFile(index) || (table && table.stateOf(index) !== 'written')) return undefined;
    const block = this.pool.take(index, blockLength(index, disk.sizeBytes));
    try {
      return readBlockSync(disk.fd, disk.manifest, block);
    } catch {
      return undefined; // If the main thread cannot read it either, it checks its copy.
    }
  }

  async read(index: number, signal: AbortSignal): Promise<Block | Content> {
    if (this.unopened) await this.open(this.unopened, signal);
    this.awaited = index;
    while (this.isInFile(index) && !signal.aborted) {
      const changed = this.table?.whileUnsettled(index);
      if (changed) await changed;
      else break;
    }
    const next = this.readNow(index) ?? (await unlessAborted(this.readOnMain(index), signal));
    return next instanceof Uint8Array ? Block.ofFrame(index, next) : next;
  }

  isStarvedOf(index: number): boolean {
    return this.table ? this.table.stateOf(index) === 'missing' : this.isArriving;
  }

  async close(): Promise<void> {
    this.giveBack();
  }

  private isInFile(index: number): boolean {
    return index < blockCount(this.disk?.sizeBytes ?? 0);
  }

  private async open(share: Share, signal: AbortSignal): Promise<void> {
    this.unopened = undefined;
    const shared = await unlessAborted(share(), signal);
    if (!shared) return;
    const { fd, sizeBytes, digests } = shared;
    this.disk = {
      fd,
      sizeBytes,
      manifest: new Manifest(Buffer.from(digests.buffer, digests.byteOffset, digests.length)),
    };
    if ('states' in shared) this.table = new BlockTable(shared);
    signal.addEventListener('abort', () => this.table?.wake(this.awaited));
  }
}
