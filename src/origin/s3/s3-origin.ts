/** The s3://, s3a:// and s3n:// origin: objects and prefixes. */

import type { Readable } from 'node:stream';
import { GetObjectCommand, HeadObjectCommand } from '@aws-sdk/client-s3';
import { LRUCache } from 'lru-cache';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { encodePath, percentDecode } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import { isCallerSetting, keyOf, type Settings } from '../../api/settings.ts';
import { allowManyListeners, unlessAborted } from '../../async/waiting.ts';
import { type Listing, listDirectory } from '../directory/listing.ts';
import { changed, goneIsChanged, ignoring } from '../failures.ts';
import { extentOf, rangeHeader } from '../http/http-version.ts';
import { checkedBody } from '../network/http-failures.ts';
import type { ThreadRequests } from '../network/thread-request.ts';
import type { CreateOrigin, OriginContext, OriginFile, OriginResource } from '../origin.ts';
import type { RangeReply } from '../ranges/range-reader.ts';
import type { RemoteFile } from '../ranges/remote-files.ts';
import { accountFor } from './s3-account.ts';
import { Bucket } from './s3-bucket.ts';
import { fillListing, hasKeys, Permissions } from './s3-prefix.ts';

/** One client for each bucket and set of settings. They expire so that edited credential files are read again. */
const CLIENTS = { max: 64, ttl: 5 * 60_000 };

export const createOrigin: CreateOrigin = (context) => new S3Origin(context);

class S3Origin {
  private readonly buckets = new LRUCache<string, Promise<Bucket>>(CLIENTS);
  private readonly permissions = new Permissions();

  constructor(private readonly context: OriginContext) {}

  async probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource> {
    const { bucketName, key, versionId } = parse(uri);
    const id = bucketName + keyOf(settings, isCallerSetting);
    const connecting = this.buckets.get(id) ?? this.connect(id, bucketName, settings);
    const bucket = await unlessAborted(connecting, allowManyListeners(signal));
    try {
      return await new S3Path(bucket, key, versionId).probe(this.permissions, signal);
    } catch (error) {
      // The caller may fix a credentials file and try again at once.
      if (hasCode(error, 'FORBIDDEN') || !bucket.account.credentials) this.buckets.delete(id);
      throw error;
    }
  }

  /** All of a job's probes share one search for credentials, so none of them may abort it. It has its own timeouts. */
  private connect(id: string, name: string, settings: Settings): Promise<Bucket> {
    const { signal } = new AbortController();
    const { remote, mounts, httpClient } = this.context;
    const connecting = remote
      .retrying(signal, () => accountFor(settings, mounts, signal))
      .then(async (account) => new Bucket(name, account, await httpClient(settings), remote));
    this.buckets.set(id, connecting);
    connecting.catch(() => this.buckets.delete(id));
    return connecting;
  }
}

/** What a listing, a HEAD and a GET all say of an object. */
interface Stat {
  readonly etag: string | undefined;
  readonly sizeBytes: number | undefined;
}

/** A key, which may name an object or a prefix. */
export class S3Path {
  readonly name: string;

  constructor(
    readonly bucket: Bucket,
    readonly key: string,
    private readonly versionId?: string,
  ) {
    this.name = `s3://${bucket.name}/${encodePath(key)}`;
  }

  async probe(permissions: Permissions, signal: AbortSignal): Promise<OriginResource> {
    // A source of credentials that fails would otherwise be tried again for the GET that follows a refused HEAD.
    await this.bucket.remote.retrying(signal, () => this.bucket.signer(this.name, signal));
    if (this.key === '' || this.key.endsWith('/')) return this.directory(permissions, signal);
    // Hadoop names directories without the slash.
    const folder = this.versionId === undefined ? new S3Path(this.bucket, `${this.key}/`) : undefined;
    let stat: Stat;
    try {
      stat = await this.bucket.remote.retrying(signal, () => this.stat(signal));
    } catch (error) {
      if (!hasCode(error, 'NOT_FOUND') || folder === undefined) throw error;
      return folder.directory(permissions, signal, error);
    }
    // An empty key that is also a prefix is a folder marker. A caller who may not list sees only the key itself.
    if (stat.sizeBytes !== 0 || !folder) return this.file(stat);
    const isMarker = await hasKeys(folder, signal).catch(ignoring('FORBIDDEN', 'NOT_FOUND', 'USAGE'));
    return isMarker ? folder.directory(permissions, signal) : this.file(stat);
  }

  listedFile(key: string, stat: Stat): OriginFile {
    return new S3Path(this.bucket, key).file(stat);
  }

  private get identity(): string {
    const parts = Object.entries({ endpoint: this.bucket.account.endpoint, versionId: this.versionId });
    const query = parts.flatMap(([name, value]) => (value ? [`${name}=${encodeURIComponent(value)}`] : []));
    return query.length === 0 ? this.name : `${this.name}?${query.join('&')}`;
  }

  private get input() {
    return { Bucket: this.bucket.name, Key: this.key, VersionId: this.versionId };
  }

  /** Describes the object, and proves that it may be read. `knownBytes` is a length that was given before. */
  private async stat(abortSignal: AbortSignal, knownBytes?: number): Promise<Stat> {
    const head = await this.bucket
      .call(this.name, abortSignal, (client) => client.send(new HeadObjectCommand(this.input), { abortSignal }))
      // The reply to a HEAD has no body, so only a GET says whether the secret, the region or the policy is at fault.
      .catch(ignoring('FORBIDDEN', 'USAGE'));
    // A CDN may answer HEAD with no length, or with that of the empty reply.
    const sizeBytes = head?.ContentLength || knownBytes;
    // Only a GET needs the right to decrypt.
    if (head && sizeBytes !== undefined && !head.ServerSideEncryption?.startsWith('aws:kms')) {
      return { etag: head.ETag, sizeBytes };
    }
    const stat = await this.statByGet(abortSignal);
    return { etag: stat.etag, sizeBytes: stat.sizeBytes ?? sizeBytes };
  }

  private async statByGet(signal: AbortSignal): Promise<Stat> {
    const firstByte = await this.get({ Range: rangeHeader(0, 1) }, signal).catch(ignoring('CHANGED'));
    // An empty object has no first byte, so its range is refused.
    const reply = firstByte ?? (await this.get({}, signal));
    // Reading a single byte keeps the connection.
    if ((reply.ContentLength ?? Infinity) <= 1) (reply.Body as Readable).resume();
    else (reply.Body as Readable).destroy();
    // Only the total is parsed, since a server may give an empty object's range as "bytes 0--1/0".
    const total = reply.ContentRange ? /\/(\d+)$/.exec(reply.ContentRange)?.[1] : reply.ContentLength;
    return { etag: reply.ETag, sizeBytes: total === undefined ? undefined : Number(total) };
  }

  private get(conditions: { Range?: string; IfMatch?: string }, abortSignal: AbortSignal, via?: ThreadRequests) {
    const command = new GetObjectCommand({ ...this.input, ...conditions });
    // The SDK hands these options to the bucket's request handler.
    const options = { abortSignal, via };
    return this.bucket.call(this.name, abortSignal, (client) => client.send(command, options));
  }

  private file(stat: Stat): OriginFile {
    const version = versionOf(stat);
    return this.bucket.remote.file({
      name: this.name,
      identity: this.identity,
      version,
      sizeBytes: version === undefined ? undefined : stat.sizeBytes,
      joinable: isStrong(stat.etag),
      open: (...range) => this.open(stat, ...range),
      currentVersion: async (signal) => versionOf(await this.stat(signal, stat.sizeBytes)),
    });
  }

  private async open(
    { etag }: Stat,
    start: number,
    end: number,
    signal: AbortSignal,
    via?: ThreadRequests,
  ): Promise<RangeReply> {
    const Range = start === 0 && end === Infinity ? undefined : rangeHeader(start, end);
    const reply = await this.get(isStrong(etag) ? { Range, IfMatch: etag } : {}, signal, via);
    const body = reply.Body as Readable;
    try {
      // Some servers ignore the condition.
      if (etag && unquoted(reply.ETag) !== unquoted(etag)) throw changed(this.name);
      const extent = extentOf(this.name, start, reply.ContentRange, reply.ContentLength);
      return { ...extent, body: checkedBody(this.bucket.locate(this.name), body, signal) };
    } catch (error) {
      body.destroy();
      throw error;
    }
  }

  /** `unlisted` is thrown instead if the listing is refused or empty. */
  private async directory(permissions: Permissions, signal: AbortSignal, unlisted?: unknown): Promise<OriginResource> {
    const { name, identity } = this;
    const { remote } = this.bucket;
    const fill = (listing: Listing, signal: AbortSignal) => fillListing(listing, this, signal);
    const directory = await listDirectory({ name, identity, fill, readWhole: remote.readWhole }, signal).catch(
      (error) => Promise.reject(hasCode(error, 'NOT_FOUND', 'FORBIDDEN') ? (unlisted ?? error) : error),
    );
    const ask = (file: OriginFile) => remote.retrying(signal, () => (file as RemoteFile).source.currentVersion(signal));
    await permissions.prove(await this.bucket.signer(name, signal), directory, ask).catch(goneIsChanged(name));
    return directory;
  }
}

function versionOf({ etag, sizeBytes }: Stat): string | undefined {
  return etag ? `${unquoted(etag)} ${sizeBytes ?? ''}` : undefined;
}

/** A weak ETag matches no If-Match, and does not show that two ranges belong together. */
function isStrong(etag: string | undefined): boolean {
  return Boolean(etag) && !etag?.startsWith('W/');
}

/** Some servers quote an ETag in headers, and not in listings. A CDN marks it as weak in some replies. */
function unquoted(etag = ''): string {
  return etag.replace(/^W\/|"/g, '');
}

/** The URL parser is not used, since it would resolve the "." and ".." that a key may hold. */
function parse(uri: string): { bucketName: string; key: string; versionId: string | undefined } {
  const [, bucketName, key = '', versionId] =
    /^\w+:\/\/([\w.-]+)(?:\/([^?]*))?(?:\?versionId=([^&]+))?$/.exec(uri) ?? [];
  if (bucketName !== undefined) {
    return { bucketName, key: percentDecode(key), versionId: versionId && percentDecode(versionId) };
  }
  const advice = 'write "?" as %3F, and give credentials as AWS_* variables';
  throw new DcacheError('USAGE', `${redact(uri)} is not of the form s3://BUCKET/KEY[?versionId=ID]; ${advice}`);
}
