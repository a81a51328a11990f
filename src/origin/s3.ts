/** The s3://, s3a:// and s3n:// origin: objects and prefixes. */

import type { Readable } from 'node:stream';
import { GetObjectCommand, HeadObjectCommand, ListObjectsV2Command } from '@aws-sdk/client-s3';
import { LRUCache } from 'lru-cache';
import { DcacheError, hasCode } from '../model/errors.ts';
import { encodePath, percentDecode } from '../model/percent.ts';
import { redact } from '../model/redact.ts';
import { isCallerSetting, keyOf, type Settings } from '../model/settings.ts';
import { type Listing, listDirectory } from './directory.ts';
import { changed, goneIsChanged, guarded } from './failures.ts';
import type { HttpClients } from './http-client.ts';
import { extentOf, rangeHeader } from './http-version.ts';
import type { Mounts } from './mounts.ts';
import type { OriginDirectory, OriginFile, OriginResource } from './origin.ts';
import type { Piece } from './ranges.ts';
import type { Remotes } from './remote.ts';
import { accountFor } from './s3-account.ts';
import { Bucket } from './s3-bucket.ts';
import { Rights } from './s3-rights.ts';

/** One client for each bucket and set of settings. They expire so that edited credential files are read again. */
const CLIENTS = { max: 64, ttl: 5 * 60_000 };
/** Keys that stand for a folder: the console's, and those of s3n and EMR. */
const FOLDER_MARKER = /(\/|_\$folder\$)$/;

export class S3Origin {
  private readonly buckets = new LRUCache<string, Bucket>(CLIENTS);
  private readonly rights = new Rights();

  constructor(
    private readonly http: HttpClients,
    private readonly remotes: Remotes,
    private readonly mounts: Mounts,
  ) {}

  async probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource> {
    const { bucketName, key, versionId } = parse(uri);
    const id = bucketName + keyOf(settings, isCallerSetting);
    const bucket = this.buckets.get(id) ?? (await this.connect(id, bucketName, settings, signal));
    try {
      return await new Key(bucket, this.remotes, key, versionId).probe(this.rights, signal);
    } catch (error) {
      // The caller may mend a credentials file and try again at once.
      if (hasCode(error, 'FORBIDDEN')) this.buckets.delete(id);
      throw error;
    }
  }

  private async connect(id: string, name: string, settings: Settings, signal: AbortSignal): Promise<Bucket> {
    const http = this.http.for(settings);
    const bucket = new Bucket(name, await accountFor(settings, this.mounts, signal), http, this.remotes.patience);
    this.buckets.set(id, bucket);
    return bucket;
  }
}

/** What a listing and a HEAD both say of an object. */
interface Stat {
  readonly etag: string | undefined;
  readonly sizeBytes: number;
}

/** An object, or a prefix. */
class Key {
  constructor(
    private readonly bucket: Bucket,
    private readonly remotes: Remotes,
    private readonly key: string,
    private readonly versionId?: string,
  ) {}

  async probe(rights: Rights, signal: AbortSignal): Promise<OriginResource> {
    if (this.key === '' || this.key.endsWith('/')) return this.readable(await this.directory(signal), rights, signal);
    try {
      return this.file(await this.remotes.retrying(signal, () => this.stat(signal)));
    } catch (error) {
      if (!hasCode(error, 'NOT_FOUND') || this.versionId !== undefined) throw error;
      // Hadoop names directories without the slash.
      const prefix = this.child('/');
      const directory = await prefix
        .directory(signal)
        .catch((inner) => Promise.reject(hasCode(inner, 'NOT_FOUND', 'FORBIDDEN') ? error : inner));
      return prefix.readable(directory, rights, signal);
    }
  }

  private get name(): string {
    return `s3://${this.bucket.name}/${encodePath(this.key)}`;
  }

  private get identity(): string {
    const parts = Object.entries({ endpoint: this.bucket.endpoint, versionId: this.versionId });
    const query = parts.flatMap(([name, value]) => (value ? [`${name}=${encodeURIComponent(value)}`] : []));
    return query.length === 0 ? this.name : `${this.name}?${query.join('&')}`;
  }

  private get input() {
    return { Bucket: this.bucket.name, Key: this.key, VersionId: this.versionId };
  }

  private child(suffix: string): Key {
    return new Key(this.bucket, this.remotes, this.key + suffix);
  }

  private async stat(abortSignal: AbortSignal): Promise<Stat> {
    try {
      const head = await this.bucket.call(this.name, abortSignal, (client) =>
        client.send(new HeadObjectCommand(this.input), { abortSignal }),
      );
      return { etag: head.ETag, sizeBytes: head.ContentLength ?? 0 };
    } catch (error) {
      // The reply to a HEAD has no body, so only a GET says whether the secret, the token or the policy is at fault.
      if (hasCode(error, 'FORBIDDEN', 'USAGE')) {
        ((await this.get({ Range: rangeHeader(0, 1) }, abortSignal)).Body as Readable).destroy();
      }
      throw error;
    }
  }

  private get(conditions: { Range?: string; IfMatch?: string }, abortSignal: AbortSignal) {
    const command = new GetObjectCommand({ ...this.input, ...conditions });
    return this.bucket.call(this.name, abortSignal, (client) => client.send(command, { abortSignal }));
  }

  private file(stat: Stat): OriginFile {
    const version = versionOf(stat);
    return this.remotes.file({
      name: this.name,
      identity: this.identity,
      version,
      sizeBytes: version === undefined ? undefined : stat.sizeBytes,
      joinable: version !== undefined,
      open: (start, end, signal) => this.open(stat, start, end, signal),
      currentVersion: async (signal) => versionOf(await this.stat(signal)),
    });
  }

  private async open({ etag }: Stat, start: number, end: number, signal: AbortSignal): Promise<Piece> {
    const reply = await this.get(etag ? { Range: rangeHeader(start, end), IfMatch: etag } : {}, signal);
    const body = reply.Body as Readable;
    try {
      // Some servers ignore the condition.
      if (etag && unquoted(reply.ETag) !== unquoted(etag)) throw changed(this.name);
      const extent = extentOf(this.name, start, reply.ContentRange, reply.ContentLength);
      return { ...extent, body: guarded(this.bucket.locate(this.name), body, signal) };
    } catch (error) {
      body.destroy();
      throw error;
    }
  }

  private directory(signal: AbortSignal): Promise<OriginDirectory> {
    const { name, identity } = this;
    const fill = (listing: Listing, signal: AbortSignal) => this.list(listing, signal);
    return listDirectory({ name, identity, fill, readWhole: this.remotes.readWhole }, signal);
  }

  private async readable(directory: OriginDirectory, rights: Rights, signal: AbortSignal): Promise<OriginDirectory> {
    const ask = (path: string) => this.remotes.retrying(signal, () => this.child(path).stat(signal));
    await rights.prove(await this.bucket.signer(this.name, signal), directory, ask).catch(goneIsChanged(this.name));
    return directory;
  }

  private async list(listing: Listing, signal: AbortSignal): Promise<void> {
    let found = this.key === '';
    for await (const { key, stat } of this.objects(signal)) {
      found = true;
      const path = key.slice(this.key.length);
      if (path === '' || path === '_$folder$') continue;
      if (FOLDER_MARKER.test(path) && (stat.sizeBytes === 0 || path.endsWith('/'))) {
        listing.add({ type: 'directory', path: path.replace(FOLDER_MARKER, '') });
      } else listing.add({ type: 'file', path, sizeBytes: stat.sizeBytes, file: this.child(path).file(stat) });
    }
    if (!found)
      throw new DcacheError('NOT_FOUND', `${this.bucket.locate(this.name)} was not found (no key has this prefix)`);
  }

  private async *objects(abortSignal: AbortSignal) {
    let token: string | undefined;
    do {
      // XML cannot carry every key.
      const input = {
        Bucket: this.bucket.name,
        Prefix: this.key,
        ContinuationToken: token,
        EncodingType: 'url' as const,
      };
      const page = await this.remotes.retrying(abortSignal, () =>
        this.bucket.call(this.name, abortSignal, (client) =>
          client.send(new ListObjectsV2Command(input), { abortSignal }),
        ),
      );
      for (const { Key: listed = '', ETag, Size = 0 } of page.Contents ?? []) {
        const key = page.EncodingType === 'url' ? percentDecode(listed.replaceAll('+', ' ')) : listed;
        if (!key.startsWith(this.key) || !ETag) throw this.badListing();
        yield { key, stat: { etag: ETag, sizeBytes: Size } };
      }
      if (page.IsTruncated && (page.NextContinuationToken ?? token) === token) throw this.badListing();
      token = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (token !== undefined);
  }

  private badListing(): DcacheError {
    return new DcacheError(
      'ORIGIN_DOWN',
      `the listing of ${this.bucket.locate(this.name)} does not follow ListObjectsV2`,
    );
  }
}

function versionOf({ etag, sizeBytes }: Stat): string | undefined {
  return etag ? `${unquoted(etag)} ${sizeBytes}` : undefined;
}

/** Some servers quote an ETag in headers, and not in listings. */
function unquoted(etag = ''): string {
  return etag.replaceAll('"', '');
}

/** Not by the URL parser, which would resolve the "." and ".." that a key may hold. */
function parse(uri: string): { bucketName: string; key: string; versionId: string | undefined } {
  const [, bucketName, key = '', versionId] =
    /^\w+:\/\/([\w.-]+)(?:\/([^?]*))?(?:\?versionId=([^&]+))?$/.exec(uri) ?? [];
  if (bucketName !== undefined) {
    return { bucketName, key: percentDecode(key), versionId: versionId && percentDecode(versionId) };
  }
  const advice = 'write "?" as %3F, and give credentials as AWS_* variables';
  throw new DcacheError('USAGE', `${redact(uri)} is not of the form s3://BUCKET/KEY[?versionId=ID]; ${advice}`);
}
