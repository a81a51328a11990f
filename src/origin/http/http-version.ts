/** Works out a file's version from a reply's headers, and which bytes the reply holds. */

import { hash } from 'node:crypto';
import { DcacheError } from '../../api/errors.ts';
import type { Reply } from '../network/http-client.ts';
import type { Stamped } from '../racy-timestamps.ts';
import type { RangeReply } from '../ranges/range-reader.ts';
import { type Reuse, reuseOf } from './http-identity.ts';
import { withoutCredentials } from './signed-url.ts';

/** HTTP dates count whole seconds, and the kernel's clock for files runs a few milliseconds behind. */
const TICK_MS = 1_020;
/** nginx's ETag: the modification time in seconds and the length, in hex. */
const NGINX_ETAG = /^"([0-9a-f]{1,8})-[0-9a-f]{1,10}"$/;
/** Apache's ETag: perhaps the inode, then the length and the time in microseconds, in hex. */
const APACHE_ETAG = /^"(?:[0-9a-f]{1,12}-){1,2}([0-9a-f]{13})"$/;
/** ETags that stand for no value, and nginx's ETag for a time before 1970. */
const EMPTY_ETAG = /^(W\/)?"?(null|none|nil|undefined|(-[0-9a-f]+|f{8}[0-9a-f]{8})-[0-9a-f]{1,10})?"?$/i;
/** An ETag that looks like a digest. Some servers make theirs of the time and the length. */
const DIGEST_ETAG = /^"[^"]*[0-9a-f]{32}/i;
/** SHA-1 or longer, or the hash of a Nix store path. Servers that hash a time and a length use MD5 or less. */
const CONTENT_ETAG = /^"([^"]*[0-9a-fA-F]{40}|(?=.*[g-z])[0-9a-df-np-sv-z]{32}["-])/;
/** Headers of S3, Google and Azure. CloudFront adds its own to the replies of any server. */
const STORE_HEADER = /^x-(amz-(?!cf-)|goog-|ms-)/;

const HOUR_MS = 3_600_000;
/** Earlier times are the epochs of Unix and zip, or near them: Nix, OSTree, Jib, buildpacks, Gradle and npm. */
const EARLIEST_REAL_MS = Date.parse('1990-01-01');
const LATER_CONSTANTS_MS = [
  '2000-01-01', // Bazel's tars
  '2001-01-01', // what Date.parse makes of the year 1, which is the zero time of Go and .NET
  '2006-07-24T01:21:28Z', // Cargo, and Rust's tar library
  '2008-01-01', // Android
  '2009-01-01', // Android
  '2010-01-01', // Bazel's jars
  '2016-01-01', // Flit and Poetry
  '2020-02-02', // Hatch
].map(Date.parse);
/** A zip holds local times, so unpacking one shifts them by a time zone. */
const ZONES = { maxOffsetMs: 14 * HOUR_MS, stepMs: HOUR_MS / 4 };
/** Some tools add a second or two, so that a compiled file is newer than its source. */
const MAX_ADDED_MS = 2_000;
/** No clock is this wrong, so a time so far ahead was set by hand, or clamped to a format's maximum. */
const MAX_AHEAD_MS = 7 * 24 * HOUR_MS;

export interface HttpStat extends Stamped {
  readonly sizeBytes: number | undefined;
  /** The version without the length, which some replies leave out. */
  readonly validator?: string;
  readonly strongEtag?: string;
  /** Whether the version includes a redirect's target. */
  readonly redirected?: boolean;
  readonly joinable: boolean;
  /** Whether the timestamp is surely that of a write, and not that of a generated page. */
  readonly stampsWrites?: boolean;
  readonly reuse: Reuse;
  /** Applies in place of `reuse` to a read with no version, which follows the redirects again. */
  readonly unversionedReuse: Reuse;
}

export function unversioned(reuse: Reuse): HttpStat {
  return { version: undefined, sizeBytes: undefined, joinable: false, reuse, unversionedReuse: reuse };
}

export function versionOf(validator: string, sizeBytes: number | undefined): string {
  return `${validator} ${sizeBytes ?? ''}`;
}

/** Describes the file at `asked`, from the reply at the end of its redirects. */
export function describe(reply: Reply, asked: URL): HttpStat {
  const sizeBytes = reply.status === 200 ? reply.contentLength : parseRange(reply.header('content-range'))?.total;
  const etag = reply.header('etag')?.replace(EMPTY_ETAG, '') ?? '';
  const weak = etag.startsWith('W/');
  const strong = etag !== '' && !weak;
  const isStored = strong && reply.headerNames.some((name) => STORE_HEADER.test(name));
  const nginxMs = timeIn(etag, NGINX_ETAG, 1000);
  const statedMs = timeOf(reply, 'last-modified');
  const modifiedMs = statedMs ?? nginxMs;
  const nowMs = timeOf(reply, 'date') ?? Date.now();
  // Most servers derive the ETag from the time, so with a placeholder time it must clearly be a digest.
  const isPlaceholder =
    (statedMs ?? nowMs) - nowMs > MAX_AHEAD_MS ||
    [modifiedMs, nginxMs, timeIn(etag, APACHE_ETAG, 1 / 1000)].some(isPlaceholderTime);
  const isDigest = isPlaceholder
    ? CONTENT_ETAG.test(etag) || (isStored && DIGEST_ETAG.test(etag))
    : DIGEST_ETAG.test(etag) && (isStored || modifiedMs === undefined);
  const hasValidator = isPlaceholder ? isDigest : strong || modifiedMs !== undefined;
  // Callers who get the same digest may share the bytes. Google marks all but public objects private.
  const reuse = reuseOf(isDigest ? [] : [reply]);
  const unversionedReuse = reuseOf([...reply.redirects, reply]);
  if (!hasValidator || reuse.isSingleUse) return { ...unversioned(unversionedReuse), sizeBytes };

  const redirect = isDigest ? '' : redirectOf(reply.url, asked, isStored);
  const validator = (strong ? etag : `${modifiedMs} ${etag}`) + redirect;
  return {
    validator,
    version: versionOf(validator, sizeBytes),
    sizeBytes,
    strongEtag: strong ? etag : undefined,
    redirected: redirect !== '',
    joinable: !weak,
    stampsWrites: nginxMs !== undefined,
    stamp: isDigest || modifiedMs === undefined ? undefined : { ageMs: nowMs - modifiedMs, tickMs: TICK_MS },
    reuse,
    unversionedReuse,
  };
}

/** Reproducible builds stamp a constant time on every file, whatever it holds. */
function isPlaceholderTime(timeMs: number | undefined): boolean {
  if (timeMs === undefined) return false;
  const isShifted = (constantMs: number) => {
    const sinceMs = timeMs - (constantMs - ZONES.maxOffsetMs);
    return sinceMs >= 0 && sinceMs <= 2 * ZONES.maxOffsetMs + MAX_ADDED_MS && sinceMs % ZONES.stepMs <= MAX_ADDED_MS;
  };
  return timeMs < EARLIEST_REAL_MS || LATER_CONSTANTS_MS.some(isShifted);
}

/** Whether a later reply describes the same version. A CDN gives the length only of what it has cached. */
export function isSameVersion(info: HttpStat, now: HttpStat, readBytes?: number): boolean {
  if (now.version === info.version) return true;
  if (info.strongEtag === undefined || now.validator !== info.validator) return false;
  return !differ(info.sizeBytes ?? readBytes, now.sizeBytes);
}

/** A value that a reply leaves out is no difference. */
export function differ<T>(a: T | undefined, b: T | undefined): boolean {
  return a !== undefined && b !== undefined && a !== b;
}

/**
 * A redirect may switch between files with the same validator, so its target is part of the version. The target is
 * hashed, since it may hold a token. A store names an object by its path alone.
 */
function redirectOf(reached: URL, asked: URL, isStored: boolean): string {
  const keyOf = (url: URL) => (isStored ? url.origin + url.pathname : withoutCredentials(url).replace(/#.*/s, ''));
  return keyOf(reached) === keyOf(asked) ? '' : ` ${hash('sha256', keyOf(reached), 'base64url')}`;
}

export function rangeHeader(start: number, end: number): string {
  return `bytes=${start}-${end === Infinity ? '' : end - 1}`;
}

/** The bytes in a reply to a request from `start` on. With no Content-Range it holds the whole file. */
export function extentOf(
  name: string,
  start: number,
  contentRange: string | undefined,
  contentLength: number | undefined,
): Omit<RangeReply, 'body'> {
  if (contentRange === undefined) return { start: 0, end: contentLength, isLast: true };
  const range = parseRange(contentRange);
  if (range !== undefined && range.start <= start && (contentLength ?? 0) <= range.end - range.start) {
    return { start: range.start, end: range.end, isLast: range.end === range.total };
  }
  throw new DcacheError('ORIGIN_DOWN', `the origin of ${name} sent other bytes than were asked for`);
}

function parseRange(header = ''): { start: number; end: number; total: number | undefined } | undefined {
  const [, first, last, total] = /^bytes (\d+)-(\d+)\/(\d+|\*)$/i.exec(header) ?? [];
  if (total === undefined) return undefined;
  return { start: Number(first), end: Number(last) + 1, total: total === '*' ? undefined : Number(total) };
}

function timeOf(reply: Reply, header: string): number | undefined {
  const ms = Date.parse(reply.header(header) ?? '');
  return Number.isNaN(ms) ? undefined : ms;
}

function timeIn(etag: string, format: RegExp, unitMs: number): number | undefined {
  const hex = format.exec(etag)?.[1];
  return hex === undefined ? undefined : Number(`0x${hex}`) * unitMs;
}
