/**
 * Inflates many small members of a zip in one call, since setting up zlib costs more than inflating such a member. A
 * header and a trailer turn each into a gzip member, and zlib reads those in a row and checks their CRCs and sizes.
 */

import { crc32 } from 'node:zlib';
import { tryGunzip } from '../compression/inflate.ts';
import type { ZipMember } from './zip-member.ts';

const GZIP_HEADER = Buffer.from('1f8b0800000000000000', 'hex');
const GZIP_TRAILER_BYTES = 8;

/** Returns the members' contents, joined. Returns undefined if they do not fit in `scratch`, or if any is damaged. */
export function inflateTogether(
  members: readonly ZipMember[],
  read: (member: ZipMember) => Buffer,
  scratch: Buffer,
): Buffer | undefined {
  let [at, sizeBytes] = [0, 0];
  for (const member of members) {
    sizeBytes += member.sizeBytes;
    const end = at + GZIP_HEADER.length + member.packedBytes + GZIP_TRAILER_BYTES;
    if (Math.max(end, sizeBytes) > scratch.length) return undefined;
    try {
      scratch.set(GZIP_HEADER, at);
      scratch.set(read(member), at + GZIP_HEADER.length);
    } catch {
      return undefined;
    }
    at = scratch.writeUInt32LE(member.sizeBytes, scratch.writeUInt32LE(member.crc, end - GZIP_TRAILER_BYTES));
  }
  const joined = at > 0 ? tryGunzip(scratch.subarray(0, at), sizeBytes) : undefined;
  if (joined === undefined) return undefined;
  // A crafted member can hold a trailer and a header of its own, and so move the start of any member but the last.
  let start = 0;
  for (const member of members.slice(0, -1)) {
    if (crc32(joined.subarray(start, start + member.sizeBytes)) !== member.crc) return undefined;
    start += member.sizeBytes;
  }
  return joined;
}
