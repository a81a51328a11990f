/** Counts what all threads send, so that each child can be told how much of the link went to other files. */
import { hash } from 'node:crypto';
import { sharedIntegers } from '../../async/shared-memory.ts';
import { BLOCK_BYTES } from '../../content/block.ts';

/** Keys are hashed to counters. Two files that share one merely go uncounted in each other's heartbeats. */
const KEY_COUNTERS = 4096;
const TOTAL = KEY_COUNTERS;
const UNIT_BYTES = 1024;

export class UploadCounts {
  constructor(readonly memory = sharedIntegers(KEY_COUNTERS + 1)) {}

  of(key: string) {
    const { memory } = this;
    const own = hash('sha256', key, 'buffer').readUInt32BE() % KEY_COUNTERS;
    const others = () => Atomics.load(memory, TOTAL) - Atomics.load(memory, own);
    let before = others();
    return {
      add(lengthBytes: number): void {
        for (const counter of [own, TOTAL]) Atomics.add(memory, counter, lengthBytes / UNIT_BYTES);
      },
      /** How many blocks of other files were sent since the last call. */
      takeOtherBlocks(): number {
        // The counters wrap around, and another thread may have raised only one of the two yet.
        const units = Math.max(0, (others() - before) | 0);
        before += units;
        return (units * UNIT_BYTES) / BLOCK_BYTES;
      },
    };
  }
}
