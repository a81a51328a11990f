/**
 * Lets a data thread serve a file that the main thread has opened. The thread reads each block from the disk as soon as any
 * thread has written it. For all else it asks the main thread: a small file's blocks, a file's end, and every failure.
 */
import { unlessAborted } from '../../async/waiting.ts';
import { Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import { BlockTable } from '../../content/block-table.ts';
import { type Content, Manifest } from '../../content/manifest.ts';
import type { BlockSource, SharedFile } from '../../content/source.ts';
import { BorrowedFile, readBlock, readBlockSync } from '../../store/io/file-io.ts';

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

/** Every read of it is under the same signal. */
class BorrowedSource implements BlockSource {
  /** A block that has just been written is in the page cache, from where a copy costs less than a call on the thread pool. */
  readonly readNow: BlockSource['readNow'];
  private opening: Promise<void> | undefined;
  private disk: { readonly file: BorrowedFile; readonly manifest: Manifest; readonly sizeBytes: number } | undefined;
  private table: BlockTable | undefined;
  /** A file that is arriving is read one block at a time. */
  private awaited = 0;
  private isClosed = false;

  constructor(
    private readonly pool: BlockPool,
    private readonly giveBack: () => void,
    readonly sizeBytes: number,
    private readonly isArriving: boolean,
    private readonly readOnMain: Read,
    private readonly askToShare: Share | undefined,
  ) {
    if (isArriving && askToShare) this.readNow = this.readWritten;
  }

  async read(index: number, signal: AbortSignal): Promise<Block | Content> {
    if (this.askToShare && !this.disk) {
      this.opening ??= this.open(this.askToShare, signal);
      await this.opening;
    }
    const block = await (this.table ? this.readArriving(this.table, index, signal) : this.readStored(index));
    const next = block ?? (await unlessAborted(this.readOnMain(index), signal));
    return next instanceof Uint8Array ? Block.ofFrame(index, next) : next;
  }

  isStarvedOf(index: number): boolean {
    return this.table ? this.table.stateOf(index) === 'missing' : this.isArriving;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.disk?.file.close();
    this.giveBack();
  }

  private async readArriving(table: BlockTable, index: number, signal: AbortSignal): Promise<Block | undefined> {
    this.awaited = index;
    while (index < blockCount(table.memory.sizeBytes) && !signal.aborted) {
      const changed = table.whileUnsettled(index);
      if (changed) await changed;
      else break;
    }
    return this.readWritten(index);
  }

  private readWritten(index: number): Block | undefined {
    const { disk, table } = this;
    if (!disk || table?.stateOf(index) !== 'written') return undefined;
    try {
      return readBlockSync(disk.file.fd, disk.manifest, this.pool.take(index, blockLength(index, disk.sizeBytes)));
    } catch {
      return undefined; // If the main thread cannot read it either, it checks its copy.
    }
  }

  /** A stored file may have to come from a slow disk, which must not silence this thread. */
  private async readStored(index: number): Promise<Block | undefined> {
    const { disk } = this;
    if (!disk || index >= blockCount(disk.sizeBytes)) return undefined;
    const block = this.pool.take(index, blockLength(index, disk.sizeBytes));
    return readBlock(disk.file, disk.manifest, block).catch(() => undefined);
  }

  private async open(share: Share, signal: AbortSignal): Promise<void> {
    const shared = await unlessAborted(share(), signal);
    if (!shared || this.isClosed) return;
    const { fd, sizeBytes, digests } = shared;
    const manifest = new Manifest(Buffer.from(digests.buffer, digests.byteOffset, digests.length));
    this.disk = { file: new BorrowedFile(fd), manifest, sizeBytes };
    if ('states' in shared) this.table = new BlockTable(shared);
    signal.addEventListener('abort', () => this.table?.wake(this.awaited));
  }
}
