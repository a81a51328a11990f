/**
 * Lets a data thread serve a file that the main thread has opened. The thread reads each block from the disk as soon as any
 * thread has written it. For all else it asks the main thread: a small file's blocks, a file's end, and every failure.
 */
import { unlessAborted } from '../../async/waiting.ts';
import { Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import { BlockTable } from '../../content/block-table.ts';
import { type Content, Manifest } from '../../content/manifest.ts';
import type { BlockSource, SharedFile } from '../../content/source.ts';
import { BorrowedFile, readBlock } from '../../store/io/file-io.ts';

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

class BorrowedSource implements BlockSource {
  private readonly opened: Promise<void> | undefined;
  private disk: { readonly file: BorrowedFile; readonly manifest: Manifest; readonly sizeBytes: number } | undefined;
  private table: BlockTable | undefined;
  private isClosed = false;

  constructor(
    private readonly pool: BlockPool,
    private readonly giveBack: () => void,
    readonly sizeBytes: number,
    private readonly isArriving: boolean,
    private readonly readOnMain: Read,
    share: Share | undefined,
  ) {
    this.opened = share?.().then(
      (shared) => this.open(shared),
      () => {}, // The main thread gives the same failure when it is asked for a block.
    );
  }

  async read(index: number, signal: AbortSignal): Promise<Block | Content> {
    if (this.opened && !this.disk) await unlessAborted(this.opened, signal);
    const block = await this.readFromDisk(index, signal);
    if (block) return block;
    const next = await unlessAborted(this.readOnMain(index), signal);
    return next instanceof Uint8Array ? Block.ofFrame(index, next) : next;
  }

  isStarvedOf(index: number): boolean {
    return this.table?.isMissing(index) ?? this.isArriving;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.disk?.file.close();
    this.giveBack();
  }

  private async readFromDisk(index: number, signal: AbortSignal): Promise<Block | undefined> {
    const { disk, table, pool } = this;
    if (!disk || index >= blockCount(disk.sizeBytes)) return undefined;
    if (table && !(await table.isWritten(index, signal))) return undefined;
    const block = pool.take(index, blockLength(index, disk.sizeBytes));
    // If the read fails there too, the main thread checks its copy.
    return readBlock(disk.file, disk.manifest, block).catch(() => undefined);
  }

  private open(shared: SharedFile | undefined): void {
    if (!shared || this.isClosed) return;
    const { fd, sizeBytes, digests } = shared;
    const manifest = new Manifest(Buffer.from(digests.buffer, digests.byteOffset, digests.length));
    this.disk = { file: new BorrowedFile(fd), manifest, sizeBytes };
    if ('states' in shared) this.table = new BlockTable(shared);
  }
}
