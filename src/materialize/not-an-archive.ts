/** Says what a file is, when it is not an archive that can be unpacked. */

import { badArchive } from './bad-archive.ts';

/** This is enough to get past the blank lines and comments with which a page may open. */
export const SAMPLE_BYTES = 64 * 2 ** 10;

/** Each pattern matches the first bytes, as hex. */
const OTHER_FORMATS: readonly (readonly [name: string, magic: RegExp])[] = [
  ['a 7z archive', /^377abcaf271c/],
  ['a RAR archive', /^526172211a07/],
  ['a Debian package or another ar archive', /^213c617263683e0a/],
  ['an RPM package', /^edabeedb/],
  ['a cpio archive', /^(30373037303[127]|c771|71c7)/],
  ['a cabinet archive', /^4d53434600000000/],
  ['a SquashFS image', /^68737173/],
  ['an LZ4 file', /^(04224d18|02214c18)/],
  ['an lzip file', /^4c5a495001/],
  ['an lzop file', /^894c5a4f00/],
  ['a Snappy file', /^ff060000/],
  ['a .Z file', /^1f9d/],
];

const SERVER_ERROR = 'the server may have sent an error in its place';

/** The first that matches counts, so XHTML is HTML. */
const TEXTS: readonly (readonly [description: string, pattern: RegExp])[] = [
  [
    'an HTML page; the server may want a sign-in, or the URL may be that of a page about the file',
    /^(?=<).*?<(!doctype\s+html|html|head|body|title|meta|script|form|div|h1|p|a)[\s>]/is,
  ],
  [`an XML document; ${SERVER_ERROR}`, /^<[?!a-z]/i],
  [`a JSON document; ${SERVER_ERROR}`, /^(\{\s*["}]|\[\s*[[\]{"])/],
  ['a Git LFS pointer; run "git lfs pull", or use the URL of the file itself', /^version https:\/\/git-lfs\./],
];

/** Returns an error if `start` opens a known format that is not supported. */
export function unsupportedFormat(start: Buffer): Error | undefined {
  const hex = start.toString('hex', 0, 8);
  const name = OTHER_FORMATS.find(([, magic]) => magic.test(hex))?.[0];
  return name === undefined
    ? undefined
    : badArchive(`it is ${name}, which is not supported; repack it as a tar or a zip`);
}

/** Describes `start` if it is empty, or is a kind of text that people get by mistake. */
export function describeContent(start: Buffer): string | undefined {
  if (start.length === 0) return 'an empty file';
  const isUtf16 = start[0] === 0xff && start[1] === 0xfe;
  const text = start.toString(isUtf16 ? 'utf16le' : 'utf8').trimStart();
  return TEXTS.find(([, pattern]) => pattern.test(text))?.[0];
}
