/** What an HTTP reply's headers prove about the file. */

import type { Reply } from './http-client.ts';
import type { Stamped } from './settle.ts';

/** HTTP dates count whole seconds, and the kernel's clock for files runs a few milliseconds behind. */
const TICK_MS = 1_020;
/** nginx's ETag: the modification time in seconds and the length, in hex. */
const CLOCK_ETAG = /^"([0-9a-f]{8})-[0-9a-f]+"$/;
/** An ETag that holds a digest of the content, as object stores give. Any other may be made from the clock. */
const DIGEST_ETAG = /[0-9a-f]{32}/i;

export interface Description extends Stamped {
  readonly sizeBytes: number | undefined;
  /** The version without the length, which some replies leave out. */
  readonly validator: string | undefined;
  readonly joinable: boolean;
  /** Whether the stamp is surely a file's own, and not the moment at which a page was made. */
  readonly stampsWrites: boolean;
}

export function describe(reply: Reply): Description {
  const etag = reply.header('etag') || undefined;
  const weak = etag?.startsWith('W/') === true;
  const strongEtag = weak ? undefined : etag;
  const etagSeconds = CLOCK_ETAG.exec(etag ?? '')?.[1];
  const modifiedMs = timeOf(reply, 'last-modified') ?? (etagSeconds ? Number(`0x${etagSeconds}`) * 1000 : undefined);
  const dated = modifiedMs === undefined ? undefined : `${modifiedMs} ${etag ?? ''}`;
  const validator = strongEtag ?? dated;
  const restsOnClock = modifiedMs !== undefined && !DIGEST_ETAG.test(strongEtag ?? '');
  const sizeBytes = reply.status === 200 ? reply.contentLength : contentRange(reply)?.total;
  return {
    validator,
    version: validator && `${validator} ${sizeBytes ?? ''}`,
    sizeBytes,
    joinable: validator !== undefined && !weak,
    stampsWrites: etagSeconds !== undefined,
    stamp: restsOnClock ? { ageMs: (timeOf(reply, 'date') ?? Date.now()) - modifiedMs, tickMs: TICK_MS } : undefined,
  };
}

export function contentRange(reply: Reply): { start: number; end: number; total: number | undefined } | undefined {
  const [, first, last, total] = /^bytes (\d+)-(\d+)\/(\d+|\*)$/i.exec(reply.header('content-range') ?? '') ?? [];
  if (total === undefined) return undefined;
  return { start: Number(first), end: Number(last) + 1, total: total === '*' ? undefined : Number(total) };
}

function timeOf(reply: Reply, header: string): number | undefined {
  const ms = Date.parse(reply.header(header) ?? '');
  return Number.isNaN(ms) ? undefined : ms;
}
