/** Sets the limits on an archive, and makes its errors. */

import { DcacheError } from '../api/errors.ts';
import { visible } from '../api/printable.ts';

/** Empty files cost no quota, so inodes and the time to make them need a bound of their own. */
export const MAX_ENTRIES = 1_000_000;
/** Names are held in memory while an archive unpacks. */
export const MAX_TOTAL_NAME_BYTES = 128 * 2 ** 20;
/** Linux allows 4,095 bytes; the rest is left for the cache directory, wherever the tree is moved within it. */
export const MAX_PATH_BYTES = 3072;
/** Linux file systems set these two limits. */
export const MAX_SEGMENT_BYTES = 255;
export const MAX_TARGET_BYTES = 4095;

/** This much of a name is enough to find the member. */
const MAX_QUOTED_CHARS = 200;

/** `cause` completes "cannot unpack LABEL: ". */
export function badArchive(cause: string, options?: ErrorOptions): DcacheError {
  return new DcacheError('BAD_ARCHIVE', cause, options);
}

export function truncated(): DcacheError {
  return badArchive('it is truncated');
}

export function checkEntryCount(count: number): void {
  if (count > MAX_ENTRIES) throw badArchive(`it has more than the limit of ${MAX_ENTRIES} entries`);
}

/** Makes a member's name, which is a byte string, safe for a terminal. */
export function quoted(name: string): string {
  const text = Buffer.from(name, 'latin1').toString();
  const shown = text.length > MAX_QUOTED_CHARS ? `${text.slice(0, MAX_QUOTED_CHARS)}...` : text;
  return `"${visible(shown)}"`;
}
