/** Makes a directory of the keys under a prefix, and checks that the caller may read them. */

import { hash } from 'node:crypto';
import { ListObjectsV2Command } from '@aws-sdk/client-s3';
import pMap from 'p-map';
import { DcacheError } from '../../api/errors.ts';
import { percentDecode } from '../../api/percent.ts';
import { boundedMap } from '../../async/bounded-map.ts';
import { type Listing, PARALLEL } from '../directory/listing.ts';
import { checkEntryCount, MAX_ENTRIES } from '../failures.ts';
import type { FileEntry, OriginDirectory, OriginFile } from '../origin.ts';
import { TransientError } from '../retry-policy.ts';
import type { S3Path } from './s3-origin.ts';

/** Keys that stand for a folder: the console's, and those of s3n and EMR. */
const FOLDER_MARKER = /(\/|_\$folder\$)$/;

export async function hasKeys(prefix: S3Path, signal: AbortSignal): Promise<boolean> {
  return !(await objectsUnder(prefix, signal, 1).next()).done;
}

export async function fillListing(listing: Listing, prefix: S3Path, signal: AbortSignal): Promise<void> {
  let found = prefix.key === '';
  const keysByPath = new Map<string, string>();
  const empties: FileEntry[] = [];
  for await (const { key, etag, sizeBytes } of objectsUnder(prefix, signal)) {
    found = true;
    const suffix = key.slice(prefix.key.length);
    const isMarker = FOLDER_MARKER.test(suffix) && (sizeBytes === 0 || suffix.endsWith('/'));
    const path = collapsed(isMarker ? suffix.replace(FOLDER_MARKER, '') : suffix);
    if (path === '') continue;
    if (isMarker) {
      listing.add({ type: 'directory', path });
      continue;
    }
    const twin = keysByPath.get(path);
    if (twin !== undefined) {
      const both = `${JSON.stringify(twin)} and ${JSON.stringify(key)}`;
      throw new DcacheError('USAGE', `${prefix.name} holds the keys ${both}, which would be one file`);
    }
    checkEntryCount(prefix.name, keysByPath.set(path, key).size);
    const entry: FileEntry = { type: 'file', path, sizeBytes, file: prefix.listedFile(key, { etag, sizeBytes }) };
    if (sizeBytes === 0) empties.push(entry);
    else listing.add(entry);
  }
  // An empty key with others below it is a folder marker too, so the longer paths go first.
  for (const entry of empties.sort((a, b) => b.path.length - a.path.length)) {
    if (!listing.isDirectory(entry.path)) listing.add(entry);
  }
  if (!found) {
    throw new DcacheError('NOT_FOUND', `${prefix.bucket.locate(prefix.name)} was not found (no key has this prefix)`);
  }
}

async function* objectsUnder({ bucket, key: prefix, name }: S3Path, abortSignal: AbortSignal, pageKeys?: number) {
  const badListing = () =>
    new DcacheError('ORIGIN_DOWN', `the listing of ${bucket.locate(name)} does not follow ListObjectsV2`);
  let token: string | undefined;
  do {
    const input = { Bucket: bucket.name, Prefix: prefix, MaxKeys: pageKeys, ContinuationToken: token };
    // XML cannot carry every key.
    const command = new ListObjectsV2Command({ ...input, EncodingType: 'url' });
    const page = await bucket.remote.retrying(abortSignal, () =>
      bucket.call(name, abortSignal, (client) => client.send(command, { abortSignal })),
    );
    for (const { Key: listed = '', ETag: etag, Size: sizeBytes } of page.Contents ?? []) {
      const key = page.EncodingType === 'url' ? percentDecode(listed.replaceAll('+', ' ')) : listed;
      if (!key.startsWith(prefix) || !etag || sizeBytes === undefined) throw badListing();
      yield { key, etag, sizeBytes };
    }
    if (page.IsTruncated && (page.NextContinuationToken ?? token) === token) throw badListing();
    token = page.IsTruncated ? page.NextContinuationToken : undefined;
  } while (token !== undefined);
}

/** Doubled slashes count as one, as in a file system. */
function collapsed(suffix: string): string {
  return suffix.replace(/\/+/g, '/').replace(/^\/|\/$/g, '');
}

/**
 * Proves that a caller may read every object under a prefix, since a listing does not, and the bytes may come from the
 * cache or a peer. A cache for each principal would instead cost a download for each role.
 */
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
