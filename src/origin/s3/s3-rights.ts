/**
 * Proves that a caller may read every object under a prefix. The right to list is not the right to read, and the bytes
 * may come from the cache or a peer. Caching by principal instead would cost one read for each node with its own role.
 */

import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { MAX_ENTRIES } from '../failures.ts';
import type { OriginDirectory, OriginFile } from '../origin.ts';
import { inParallel } from '../parallel.ts';
import { TransientError } from '../retry-policy.ts';

export class Rights {
  /** Holds the largest directory. Bounded by size, since a bound by count would be allocated at once. */
  private readonly proven = new LRUCache<string, true>({ maxSize: MAX_ENTRIES, sizeCalculation: () => 1 });

  /** Calls `ask` for each file whose version `signer` has not yet been allowed to read. */
  async prove(
    signer: string,
    { entries }: OriginDirectory,
    ask: (file: OriginFile) => Promise<unknown>,
  ): Promise<void> {
    const files = entries.filter((entry) => entry.type === 'file');
    const sample = files.find(({ sizeBytes }) => sizeBytes > 0) ?? files[0];
    let proofs = 0;
    await inParallel(files, async (entry) => {
      const right = rightTo(entry.file, signer);
      // One is always asked for, to notice a right that has been taken away from the whole prefix.
      if (entry === sample) this.proven.delete(right);
      else if (this.proven.get(right)) return;
      for (;;) {
        const proofsBefore = proofs;
        try {
          await ask(entry.file);
          proofs++;
          this.proven.set(right, true);
          return;
        } catch (error) {
          // A large cluster is throttled, which is no failure while other keys get through.
          if (!(error instanceof TransientError) || proofs === proofsBefore) throw error;
        }
      }
    });
  }
}

function rightTo({ identity, version }: OriginFile, signer: string): string {
  return createHash('sha256')
    .update(JSON.stringify([signer, identity, version]))
    .digest('base64');
}
