/**
 * Proves that a caller may read every object under a prefix, since a listing does not, and the bytes may come from the
 * cache or a peer. A cache for each principal would instead cost a download for each role.
 */

import { hash } from 'node:crypto';
import pMap from 'p-map';
import { boundedMap } from '../../async/bounded-map.ts';
import { PARALLEL } from '../directory/listing.ts';
import { MAX_ENTRIES } from '../failures.ts';
import type { FileEntry, OriginDirectory, OriginFile } from '../origin.ts';
import { TransientError } from '../retry-policy.ts';

export class Permissions {
  /** It fits the largest directory. */
  private readonly proven = boundedMap<string, true>(MAX_ENTRIES);

  /** Calls `ask` for each file whose version `signer` has not yet been allowed to read. */
  async prove(signer: string, { entries }: OriginDirectory, ask: (file: OriginFile) => Promise<unknown>) {
    const files = entries.filter((entry) => entry.type === 'file');
    const sample = files.find(({ sizeBytes }) => sizeBytes > 0) ?? files[0];
    let proofs = 0;
    const proveOne = async ({ file }: FileEntry) => {
      const key = hash('sha256', JSON.stringify([signer, file.identity, file.version]), 'base64');
      // One file is always checked, to notice when access to the whole prefix is revoked.
      if (file === sample?.file) this.proven.delete(key);
      else if (this.proven.get(key)) return;
      for (;;) {
        const proofsBefore = proofs;
        try {
          await ask(file);
          proofs++;
          this.proven.set(key, true);
          return;
        } catch (error) {
          // S3 throttles a large cluster, so this keeps trying while other keys get through.
          if (!(error instanceof TransientError) || proofs === proofsBefore) throw error;
        }
      }
    };
    await pMap(files, proveOne, PARALLEL);
  }
}
