/** Lists the keys under a prefix, and turns them into the paths of a directory. */

import { ListObjectsV2Command } from '@aws-sdk/client-s3';
import { DcacheError } from '../../api/errors.ts';
import { percentDecode } from '../../api/percent.ts';
import type { Listing } from '../directory/listing.ts';
import { checkEntryCount } from '../failures.ts';
import type { FileEntry, OriginFile } from '../origin.ts';
import type { Bucket } from './s3-bucket.ts';

/** Keys that stand for a folder: the console's, and those of s3n and EMR. */
const FOLDER_MARKER = /(\/|_\$folder\$)$/;

export interface ListedObject {
  readonly key: string;
  readonly etag: string;
  readonly sizeBytes: number;
}

export class Prefix {
  constructor(
    private readonly bucket: Bucket,
    private readonly prefix: string,
    private readonly name: string,
  ) {}

  async hasKeys(signal: AbortSignal): Promise<boolean> {
    return !(await this.objects(signal, 1).next()).done;
  }

  async fill(listing: Listing, fileOf: (object: ListedObject) => OriginFile, signal: AbortSignal): Promise<void> {
    let found = this.prefix === '';
    const keysByPath = new Map<string, string>();
    const empties: FileEntry[] = [];
    for await (const object of this.objects(signal)) {
      found = true;
      const { key, sizeBytes } = object;
      const suffix = key.slice(this.prefix.length);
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
        throw new DcacheError('USAGE', `${this.name} holds the keys ${both}, which would be one file`);
      }
      checkEntryCount(this.name, keysByPath.set(path, key).size);
      const entry: FileEntry = { type: 'file', path, sizeBytes, file: fileOf(object) };
      if (sizeBytes === 0) empties.push(entry);
      else listing.add(entry);
    }
    // An empty key with others below it is a folder marker too, so the longer paths go first.
    for (const entry of empties.sort((a, b) => b.path.length - a.path.length)) {
      if (!listing.isDirectory(entry.path)) listing.add(entry);
    }
    if (!found) {
      throw new DcacheError('NOT_FOUND', `${this.bucket.locate(this.name)} was not found (no key has this prefix)`);
    }
  }

  private async *objects(abortSignal: AbortSignal, pageKeys?: number): AsyncGenerator<ListedObject> {
    let token: string | undefined;
    do {
      const command = new ListObjectsV2Command({
        Bucket: this.bucket.name,
        Prefix: this.prefix,
        MaxKeys: pageKeys,
        ContinuationToken: token,
        // XML cannot carry every key.
        EncodingType: 'url',
      });
      const page = await this.bucket.remote.retrying(abortSignal, () =>
        this.bucket.call(this.name, abortSignal, (client) => client.send(command, { abortSignal })),
      );
      for (const { Key: listed = '', ETag: etag, Size: sizeBytes } of page.Contents ?? []) {
        const key = page.EncodingType === 'url' ? percentDecode(listed.replaceAll('+', ' ')) : listed;
        if (!key.startsWith(this.prefix) || !etag || sizeBytes === undefined) throw this.badListing();
        yield { key, etag, sizeBytes };
      }
      if (page.IsTruncated && (page.NextContinuationToken ?? token) === token) throw this.badListing();
      token = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (token !== undefined);
  }

  private badListing(): DcacheError {
    const name = this.bucket.locate(this.name);
    return new DcacheError('ORIGIN_DOWN', `the listing of ${name} does not follow ListObjectsV2`);
  }
}

/** Doubled slashes count as one, as in a file system. */
function collapsed(suffix: string): string {
  return suffix.replace(/\/+/g, '/').replace(/^\/|\/$/g, '');
}
