/**
 * Checks members' names. A Linux name has no particular encoding, so names here are byte strings: one character for
 * each byte, as `latin1` gives.
 */

import { badArchive, MAX_PATH_BYTES, MAX_SEGMENT_BYTES, quoted } from '../bad-archive.ts';

export const ROOT = '';

const NEEDS_A_CLOSER_LOOK = /(?:^|\/)\.{0,2}(?:\/|$)/;

export function byteString(text: string): string {
  return isAscii(text) ? text : Buffer.from(text).toString('latin1');
}

export function isAscii(text: string): boolean {
  return !/[\x80-\uffff]/.test(text);
}

/** Converts a byte string to what `node:fs` takes. */
export function forSystem(bytes: string): string | Buffer {
  return isAscii(bytes) ? bytes : Buffer.from(bytes, 'latin1');
}

/** Returns a name's path under the root. As in tar and unzip, a leading slash is dropped. */
export function memberPath(name: string): string {
  // `tar -c .` puts "./" before every name, which alone should not cost the slow path.
  const bare = name.startsWith('./') ? name.slice(2) : name;
  const path = NEEDS_A_CLOSER_LOOK.test(bare) ? withoutDots(name) : bare;
  if (path.includes('\0')) throw badArchive(`the name ${quoted(name)} has a NUL byte`);
  if (path.length > MAX_PATH_BYTES) {
    throw badArchive(`the name ${quoted(name)} is longer than the limit of ${MAX_PATH_BYTES} bytes`);
  }
  if (path.length > MAX_SEGMENT_BYTES && path.split('/').some((segment) => segment.length > MAX_SEGMENT_BYTES)) {
    throw badArchive(`part of the name ${quoted(name)} is longer than the limit of ${MAX_SEGMENT_BYTES} bytes`);
  }
  return path;
}

function withoutDots(name: string): string {
  const segments = name.split('/').filter((segment) => segment !== '' && segment !== '.');
  if (segments.includes('..')) throw badArchive(`the name ${quoted(name)} has "..", which could lead outside the tree`);
  return segments.join('/');
}

export function directoryOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}

export function childOf(directory: string, segment: string): string {
  return directory === ROOT ? segment : `${directory}/${segment}`;
}
