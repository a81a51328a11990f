/** Tells an archive's format from its first bytes. */

import { hasTarMagic, isTarHeader, isZeros, TAR_BLOCK_BYTES } from './tar/tar-header.ts';

export const HEAD_BYTES = TAR_BLOCK_BYTES;

export type Compression = 'gzip' | 'zstd' | 'bzip2' | 'xz' | 'lzma';
export type Format = 'tar' | 'zip' | 'pack' | Compression;

/**
 * The patterns match hex. A zstd file may open with a skippable frame, as pzstd's do. An lzma file has no magic, but
 * a byte of properties, a round dictionary size, a size that is unknown or under 1 TiB, and a zero.
 */
const MAGIC: readonly (readonly [Compression, RegExp])[] = [
  ['gzip', /^1f8b08/],
  ['zstd', /^(28b52ffd|5.2a4d18)/],
  ['bzip2', /^425a683[1-9]/],
  ['xz', /^fd377a585a00/],
  ['lzma', /^..00(?!000000).{6}(f{16}|.{10}0{6})00/],
];
const MAGIC_BYTES = 14;
const ZIP_MAGIC = '504b0304';

/** A zip may start with any stub and is known by its end, so whatever is nothing else is tried as one. */
export function formatOf(head: Buffer): Format {
  if (isTarHeader(head) || (head.length === HEAD_BYTES && isZeros(head))) return 'tar';
  const hex = head.toString('hex', 0, MAGIC_BYTES);
  const compression = MAGIC.find(([, magic]) => magic.test(hex))?.[0];
  // A tar whose first header is damaged must not pass for a stub in front of a jar that it holds.
  return compression ?? (hasTarMagic(head) && !hex.startsWith(ZIP_MAGIC) ? 'tar' : 'zip');
}
