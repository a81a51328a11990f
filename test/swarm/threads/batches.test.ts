import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BLOCK_BYTES } from '../../../src/content/block.ts';
import { inBatches } from '../../../src/swarm/threads/batches.ts';
import { noise } from '../../materialize/builders.ts';

const file = noise(40 * BLOCK_BYTES);
const step = fc.record({ bytes: fc.integer({ min: 1, max: 12 * BLOCK_BYTES }), isStored: fc.boolean() });

test('whatever the chunks, batches put each byte in its place, round what is stored already', async () => {
  const property = fc.asyncProperty(fc.array(step), fc.nat(3), async (steps, firstIndex) => {
    const written = Buffer.alloc(file.length);
    let [position, running, mostRunning] = [firstIndex * BLOCK_BYTES, 0, 0];
    async function* chunks() {
      for (const { bytes, isStored } of steps) {
        // What is stored begins and ends at a block's edge.
        const edge = Math.ceil(position / BLOCK_BYTES) * BLOCK_BYTES;
        const end = isStored ? edge + Math.ceil(bytes / BLOCK_BYTES) * BLOCK_BYTES : position + bytes;
        if (end > file.length) return;
        yield file.subarray(position, isStored ? edge : end);
        if (isStored) yield { isStored, length: file.copy(written, edge, edge, end) };
        position = end;
      }
    }
    await inBatches(chunks(), firstIndex, 2, async (index, buffer, lengthBytes) => {
      mostRunning = Math.max(mostRunning, ++running);
      await new Promise(setImmediate);
      Buffer.from(buffer, 0, lengthBytes).copy(written, index * BLOCK_BYTES);
      running--;
      return buffer;
    });
    const [got, wanted] = [written, file].map((bytes) => bytes.subarray(firstIndex * BLOCK_BYTES, position));
    expect([got.equals(wanted), running, mostRunning <= 3]).toEqual([true, 0, true]);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});
