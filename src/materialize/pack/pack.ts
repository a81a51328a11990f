/**
 * A pack is one file in which a directory's listing and small files travel together.
 *
 *     magic | length, JSON of the stored files | length, JSON of the other members | the small files' bytes, in order
 *
 * Lengths are 32 bits, big-endian. A pack has no checksum, since its CID covers every byte, and no times, so that
 * the same files uploaded again have the same CID.
 */

import * as v from 'valibot';
import { badArchive, checkEntryCount, truncated } from '../bad-archive.ts';
import { readAt } from '../input/read-at.ts';

export const PACK_MAGIC = Buffer.from('dcache-p2p pack 1\n');
export const LENGTH_BYTES = 4;
/** A listing is parsed whole. This is room for the entry limit at about a hundred bytes a path. */
const MAX_LISTING_BYTES = 128 * 2 ** 20;

/** A stored entry is a large file, which the store holds under its own CID. */
export interface StoredEntry {
  readonly path: string;
  readonly cid: string;
  readonly sizeBytes: number;
}

export type PackEntry =
  | { readonly type: 'file'; readonly path: string; readonly sizeBytes: number }
  | { readonly type: 'directory'; readonly path: string }
  | { readonly type: 'symlink'; readonly path: string; readonly target: string }
  | ({ readonly type: 'stored' } & StoredEntry);

const Size = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const StoredListing = v.array(v.object({ path: v.string(), cid: v.string(), sizeBytes: Size }));
export const MemberListing = v.array(
  v.union([
    v.strictTuple([v.literal('f'), v.string(), Size]),
    v.strictTuple([v.literal('d'), v.string()]),
    v.strictTuple([v.literal('l'), v.string(), v.string()]),
  ]),
);

export type Member = v.InferOutput<typeof MemberListing>[number];

/** Returns the large files that a pack needs from the store, or undefined if the file is no pack. */
export async function readStoredEntries(fd: number): Promise<StoredEntry[] | undefined> {
  if (!(await readAt(fd, 0, PACK_MAGIC.length)).equals(PACK_MAGIC)) return undefined;
  return parseListing(StoredListing, await readListing(fd, PACK_MAGIC.length));
}

export async function readMembers(fd: number): Promise<Member[]> {
  const stored = await readListing(fd, PACK_MAGIC.length);
  return parseListing(MemberListing, await readListing(fd, PACK_MAGIC.length + LENGTH_BYTES + stored.length));
}

async function readListing(fd: number, position: number): Promise<Buffer> {
  const length = listingLength(await readAt(fd, position, LENGTH_BYTES));
  const json = await readAt(fd, position + LENGTH_BYTES, length);
  if (json.length < length) throw truncated();
  return json;
}

export function listingLength(field: Buffer): number {
  if (field.length < LENGTH_BYTES) throw truncated();
  return checkedListingLength(field.readUInt32BE(0));
}

export function parseListing<Entry>(schema: v.GenericSchema<unknown, Entry[]>, json: Buffer): Entry[] {
  try {
    return v.parse(schema, JSON.parse(json.toString()), { abortEarly: true });
  } catch (error) {
    throw badArchive('the listing of the directory is damaged', { cause: error });
  }
}

function checkedListingLength(length: number): number {
  if (length <= MAX_LISTING_BYTES) return length;
  throw badArchive(`the listing of the directory is over the limit of ${MAX_LISTING_BYTES} bytes`);
}

export function listingsOf(entries: readonly PackEntry[]): [StoredEntry[], Member[]] {
  checkEntryCount(entries.length);
  const stored: StoredEntry[] = [];
  const members: Member[] = [];
  for (const entry of entries) {
    if (entry.type === 'stored') stored.push({ path: entry.path, cid: entry.cid, sizeBytes: entry.sizeBytes });
    else if (entry.type === 'file') members.push(['f', entry.path, entry.sizeBytes]);
    else if (entry.type === 'symlink') members.push(['l', entry.path, entry.target]);
    else members.push(['d', entry.path]);
  }
  return [stored, members];
}

/** Returns all that comes before the small files' bytes. The same entries always give the same head. */
export function packHead(entries: readonly PackEntry[]): Buffer {
  return Buffer.concat([PACK_MAGIC, ...listingsOf(entries).flatMap(encodeListing)]);
}

function encodeListing(listing: readonly unknown[]): Buffer[] {
  const json = Buffer.from(JSON.stringify(listing));
  const field = Buffer.alloc(LENGTH_BYTES);
  field.writeUInt32BE(checkedListingLength(json.length));
  return [field, json];
}
