/** Hashes and writes an origin's reply on the data thread that receives it. */
import type { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { BLOCK_BYTES, type Block, BlockCutter, type BlockPool, blockLength } from '../../content/block.ts';
import type { OnChunk, Span } from '../../origin/network/thread-request.ts';
import type { ThreadWriter } from '../../store/downloads/thread-writer.ts';

/** The main thread measures the rate from its chunks, and asks for the next range by them. */
const CHUNK_MS = 10;
const FEW_THREADS = 4;

/** What is no whole block of the span goes to the main thread as bytes, for it to judge. */
export async function storeBody(
  body: Readable,
  { start, end }: Span,
  writer: ThreadWriter,
  pool: BlockPool,
  onChunk: OnChunk,
  threadCount: number,
): Promise<void> {
  let [length, toldAtMs] = [0, performance.now()];
  const tell = () => {
    if (length > 0) void onChunk({ isStored: true, length });
    [length, toldAtMs] = [0, performance.now()];
  };
  const take = (block: Block) => {
    const { index, lengthBytes } = block;
    if (index * BLOCK_BYTES < end && lengthBytes === blockLength(index, writer.sizeBytes)) {
      length += lengthBytes;
      if (performance.now() - toldAtMs >= CHUNK_MS) tell();
      return writer.put(block);
    }
    tell();
    return onChunk(new Uint8Array(block.data));
  };
  const cutter = new BlockCutter(start / BLOCK_BYTES, pool);
  // The compiler would leave out an array that went nowhere.
  const garbage: unknown[] = [];
  const resume = () => body.resume();
  // Iterating over the body would stop and start its socket for each chunk.
  body.on('data', (chunk: Buffer) => {
    if (threadCount > FEW_THREADS || chunk.length <= BLOCK_BYTES) hastenCollection(chunk.length, garbage);
    for (const block of cutter.add(chunk)) {
      const backlog = take(block);
      if (!backlog) continue;
      body.pause();
      backlog.then(resume, resume);
    }
  });
  await finished(body);
  for (const block of cutter.end()) await take(block);
  tell();
}

/**
 * Node gives each chunk a new buffer. V8 frees those when a thread's young objects fill their space, or else only once the thread
 * has 32 MiB of them. An array in proportion to each chunk fills that space sooner, which saves eight threads 100 MiB.
 * It costs a tenth of the speed, so a few threads do without it while their chunks are large, as among few connections.
 */
function hastenCollection(chunkBytes: number, garbage: unknown[]): void {
  garbage[0] = new Array(chunkBytes >> 6);
}
