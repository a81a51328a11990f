/** Lists the keys under a prefix, and turns them into the paths of a directory. */

import { ListObjectsV2Command } from '@aws-sdk/client-s3';
import { DcacheError } from '../../api/errors.ts';
import { percentDecode } from '../../api/percent.ts';
import type { Listing } from '../directory/listing.ts';
import { checkEntryCount } from '../failures.ts';
import type { FileEntry, OriginFile } from '../origin.ts';
import type { S3Path } from './s3-origin.ts';

/** Keys that stand for a folder: the console's, and those of s3n and EMR. */
const FOLDER_MARKER = /(\/|_\$folder\$)$/;

export interface ListedObject {
  readonly key: string;
  readonly etag: string;
  readonly sizeBytes: number;
}

export async function hasKeys(prefix: S3Path, signal: AbortSignal): Promise<boolean> {
  return !(await objectsUnder(prefix, signal, 1).next()).done;
}

export async function fillListing(
  listing: Listing,
  prefix: S3Path,
  fileOf: (object: ListedObject) => OriginFile,
  signal: AbortSignal,
): Promise<void> {
  let found = prefix.key === '';
  const keysByPath = new Map<string, string>();
  const empties: FileEntry[] = [];
  for await (const object of objectsUnder(prefix, signal)) {
    found = true;
    const { key, sizeBytes } = object;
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
    const entry: FileEntry = { type: 'file', path, sizeBytes, file: fileOf(object) };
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
    // XML cannot carry every key, so they are asked for in a URL's encoding.
    const input = { Bucket: bucket.name, Prefix: prefix, MaxKeys: pageKeys, ContinuationToken: token };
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
