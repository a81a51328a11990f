/** Hashes and writes an origin's reply on the data thread that receives it. */
import { BLOCK_BYTES, type BlockPool, blockLength, cutIntoBlocks } from '../../content/block.ts';
import type { OnChunk, Span } from '../../origin/network/thread-request.ts';
import type { ThreadWriter } from '../../store/downloads/thread-writer.ts';

/** The main thread measures the rate from its chunks, and asks for the next range by them. */
const CHUNK_MS = 10;

/** What is no whole block of the span goes to the main thread as bytes, for it to judge. */
export async function storeBody(
  body: AsyncIterable<Uint8Array>,
  { start, end }: Span,
  writer: ThreadWriter,
  pool: BlockPool,
  onChunk: OnChunk,
): Promise<void> {
  let [length, toldAtMs] = [0, performance.now()];
  const tell = () => {
    if (length > 0) void onChunk({ isStored: true, length });
    [length, toldAtMs] = [0, performance.now()];
  };
  for await (const block of cutIntoBlocks(body, start / BLOCK_BYTES, pool)) {
    const { index, lengthBytes } = block;
    if (index * BLOCK_BYTES < end && lengthBytes === blockLength(index, writer.sizeBytes)) {
      await writer.put(block);
      length += lengthBytes;
      if (performance.now() - toldAtMs >= CHUNK_MS) tell();
    } else {
      tell();
      await onChunk(new Uint8Array(block.data));
      block.release();
    }
  }
  tell();
}
