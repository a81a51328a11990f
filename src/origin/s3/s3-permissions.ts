/**
 * Proves that a caller may read every object under a prefix. The right to list is not the right to read, and the bytes
 * may come from the cache or a peer. Caching by principal instead would cost one read for each node with its own role.
 */

import { hash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import pMap from 'p-map';
import { PARALLEL } from '../directory/listing.ts';
import { MAX_ENTRIES } from '../failures.ts';
import type { FileEntry, OriginDirectory } from '../origin.ts';
import { TransientError } from '../retry-policy.ts';

export class Permissions {
  /** Holds the largest directory. Bounded by size, since a bound by count would be allocated at once. */
  private readonly proven = new LRUCache<string, true>({ maxSize: MAX_ENTRIES, sizeCalculation: () => 1 });

  /** Calls `ask` for each file whose version `signer` has not yet been allowed to read. */
  async prove(signer: string, { entries }: OriginDirectory, ask: (entry: FileEntry) => Promise<unknown>) {
    const files = entries.filter((entry) => entry.type === 'file');
    const sample = files.find(({ sizeBytes }) => sizeBytes > 0) ?? files[0];
    let proofs = 0;
    const proveOne = async (entry: FileEntry) => {
      const key = hash('sha256', JSON.stringify([signer, entry.file.identity, entry.file.version]), 'base64');
      // One is always asked for, to notice a right that has been taken away from the whole prefix.
      if (entry === sample) this.proven.delete(key);
      else if (this.proven.get(key)) return;
      for (;;) {
        const proofsBefore = proofs;
        try {
          await ask(entry);
          proofs++;
          this.proven.set(key, true);
          return;
        } catch (error) {
          // A large cluster is throttled, which is no failure while other keys get through.
          if (!(error instanceof TransientError) || proofs === proofsBefore) throw error;
        }
      }
    };
    await pMap(files, proveOne, PARALLEL);
  }
}
