/** Gathers a stream's bytes into runs of whole blocks, in buffers that can be moved to another thread and back. */
import { BLOCK_BYTES, blockCount, type Chunk } from '../../content/block.ts';

const MAX_BATCH_BYTES = 8 * BLOCK_BYTES;
/** Children wait for a batch, so one that fills more slowly than this is followed by a shorter one. */
const FILL_MS = 5;

type Store = (firstIndex: number, buffer: ArrayBuffer, lengthBytes: number) => Promise<ArrayBuffer>;

/** Takes no more chunks while over `maxRunning` batches are being stored. */
export async function inBatches(chunks: AsyncIterable<Chunk>, firstIndex: number, maxRunning: number, store: Store) {
  const running: Promise<ArrayBuffer>[] = [];
  let batch = new Uint8Array(new ArrayBuffer(MAX_BATCH_BYTES), 0, BLOCK_BYTES);
  let [index, filledBytes, beganAtMs] = [firstIndex, 0, performance.now()];
  const flush = async () => {
    if (filledBytes === 0) return;
    const blocks = blockCount(filledBytes);
    const nextBlocks = performance.now() - beganAtMs < FILL_MS ? 2 * blocks : Math.ceil(blocks / 2);
    const stored = store(index, batch.buffer, filledBytes);
    stored.catch(() => {}); // Its failure is seen when its turn comes, or no longer matters.
    running.push(stored);
    const buffer = running.length > maxRunning ? await running.shift() : undefined;
    const nextBytes = Math.min(nextBlocks * BLOCK_BYTES, MAX_BATCH_BYTES);
    batch = new Uint8Array(buffer ?? new ArrayBuffer(MAX_BATCH_BYTES), 0, nextBytes);
    [index, filledBytes, beganAtMs] = [index + blocks, 0, performance.now()];
  };
  for await (const chunk of chunks) {
    if ('isStored' in chunk) {
      await flush();
      index += blockCount(chunk.length);
      continue;
    }
    for (let offset = 0; offset < chunk.length; ) {
      const piece = chunk.subarray(offset, offset + batch.length - filledBytes);
      batch.set(piece, filledBytes);
      offset += piece.length;
      filledBytes += piece.length;
      if (filledBytes === batch.length) await flush();
    }
  }
  await flush();
  await Promise.all(running);
}
