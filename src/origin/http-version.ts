/** What an HTTP reply's headers prove about the file, and which of its bytes the reply holds. */

import { createHash } from 'node:crypto';
import { DcacheError } from '../model/errors.ts';
import type { Reply } from './http-client.ts';
import type { Piece } from './ranges.ts';
import type { Stamped } from './settle.ts';
import { identityOf } from './signed-url.ts';

/** HTTP dates count whole seconds, and the kernel's clock for files runs a few milliseconds behind. */
const TICK_MS = 1_020;
/** nginx's ETag: the modification time in seconds and the length, in hex. */
const CLOCK_ETAG = /^"([0-9a-f]{8})-[0-9a-f]+"$/;
/** An ETag that looks like a digest. Some servers make theirs of the time and the length. */
const DIGEST_ETAG = /^"[^"]*[0-9a-f]{32}/i;
/** Headers of S3, Google and Azure. CloudFront adds its own to the replies of any server. */
const STORE_HEADER = /^x-(amz-(?!cf-)|goog-|ms-)/;

export interface Description extends Stamped {
  readonly sizeBytes: number | undefined;
  /** The version without the length, which some replies leave out. */
  readonly validator: string | undefined;
  readonly strongEtag?: string;
  /** Whether the version holds only for the place that a redirect led to. */
  readonly detoured?: boolean;
  readonly joinable: boolean;
  /** Whether the stamp is surely a file's own, and not the moment at which a page was made. */
  readonly stampsWrites: boolean;
}

export const UNVERSIONED: Description = {
  version: undefined,
  sizeBytes: undefined,
  validator: undefined,
  joinable: false,
  stampsWrites: false,
};

/** Describes the file at `asked`, from the reply at the end of its redirects. */
export function describe(reply: Reply, asked: URL): Description {
  const sizeBytes = reply.status === 200 ? reply.contentLength : parseRange(reply.header('content-range'))?.total;
  const etag = reply.header('etag') ?? '';
  const weak = etag.startsWith('W/');
  const etagSeconds = CLOCK_ETAG.exec(etag)?.[1];
  const modifiedMs = timeOf(reply, 'last-modified') ?? (etagSeconds ? Number(`0x${etagSeconds}`) * 1000 : undefined);
  const strong = etag !== '' && !weak;
  if (!strong && modifiedMs === undefined) return { ...UNVERSIONED, sizeBytes };

  const isStored = strong && reply.headerNames.some((name) => STORE_HEADER.test(name));
  const isDigest = DIGEST_ETAG.test(etag) && (isStored || modifiedMs === undefined);
  const detour = isDigest ? '' : detourOf(reply.url, asked, isStored);
  const validator = (strong ? etag : `${modifiedMs} ${etag}`) + detour;
  const nowMs = timeOf(reply, 'date') ?? Date.now();
  return {
    validator,
    version: `${validator} ${sizeBytes ?? ''}`,
    sizeBytes,
    strongEtag: strong ? etag : undefined,
    detoured: detour !== '',
    joinable: !weak,
    stampsWrites: etagSeconds !== undefined,
    stamp: isDigest || modifiedMs === undefined ? undefined : { ageMs: nowMs - modifiedMs, tickMs: TICK_MS },
  };
}

/**
 * A redirect may move between two files with one validator, so its target counts too. That may hold a token, so it is
 * hashed. A store names an object by its path alone.
 */
function detourOf(reached: URL, asked: URL, isStored: boolean): string {
  const placeOf = (url: URL) => (isStored ? url.origin + url.pathname : identityOf(url).replace(/#.*/s, ''));
  if (placeOf(reached) === placeOf(asked)) return '';
  return ` ${createHash('sha256').update(placeOf(reached)).digest('base64url')}`;
}

export function rangeHeader(start: number, end: number): string {
  return `bytes=${start}-${end === Infinity ? '' : end - 1}`;
}

/** Where a reply to a request for the bytes from `start` lies. With no Content-Range it is the whole file. */
export function extentOf(
  name: string,
  start: number,
  contentRange: string | undefined,
  contentLength: number | undefined,
): Omit<Piece, 'body'> {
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
  // Servers with no time to give send the epoch.
  return ms > 0 ? ms : undefined;
}
