/** Divides the work on a local directory into batches, each of which is one message to a thread. */

import type { Disk } from './disk-reader.ts';

/** Either limit is a few milliseconds of work, which hides the cost of the message. */
export const MAX_BATCH_ENTRIES = 256;
const MAX_BATCH_BYTES = 1024 * 1024;

export type BulkDisk = Pick<Disk, 'list' | 'inspect' | 'follow' | 'readWhole'>;

export function batchesOf<T>(items: readonly T[], bytesOf = (_: T) => 0): T[][] {
  const batches: T[][] = [];
  let lastBytes = 0;
  for (const item of items) {
    const last = batches.at(-1);
    lastBytes += bytesOf(item);
    if (last && last.length < MAX_BATCH_ENTRIES && lastBytes <= MAX_BATCH_BYTES) last.push(item);
    else {
      batches.push([item]);
      lastBytes = bytesOf(item);
    }
  }
  return batches;
}

/** Repeats `work`, which may return results for only the first items, until all have one. */
export async function untilAllDone<T, R>(items: T[], work: (items: T[]) => Promise<R[]>): Promise<R[]> {
  const results: R[] = [];
  while (results.length < items.length) results.push(...(await work(items.slice(results.length))));
  return results;
}
