import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { noise, tarOf, zipOf } from './builders.ts';
import { file, useRig } from './rig.ts';

const rig = useRig();
const page = '<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>';
const jar = zipOf([{ name: 'a', content: 'A' }]);

describe.each([
  ['a page', page, /an HTML page/],
  ['a page of 3 MB', page + '<p>text</p>'.repeat(300_000), /an HTML page/],
  ['a page after a BOM, blank lines and a comment', `\ufeff${'\r\n'.repeat(900)}<!-- a -->\r\n<HTML>`, /an HTML page/],
  ['a page in UTF-16', Buffer.from(`\ufeff${page}`, 'utf16le'), /an HTML page/],
  ['XHTML', '<?xml version="1.0"?>\n<html xmlns="http://www.w3.org/1999/xhtml"/>', /an HTML page/],
  ['a bare redirection', '<script>location = "/login"</script>', /an HTML page/],
  ["a page with tar's magic in a word", `${page.padEnd(256)}mustard`.padEnd(2000), /an HTML page/],
  ['an error in XML', '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', /an XML document/],
  ['XML with no declaration', '<Error><Code>NoSuchKey</Code></Error>', /an XML document/],
  ['an error in JSON', '{\n  "message": "see <a href=/login>this</a>"\n}', /a JSON document/],
  ['a list in JSON', '[{"error": 401}]', /a JSON document/],
  [
    'a pointer',
    `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 9\n`,
    /Git LFS pointer/,
  ],
  ['nothing', '', /an empty file/],
])('%s', (_, content, cause) => {
  test('is named', () => rig.expectBadArchive(Buffer.from(content), cause));
  test('is named when it comes compressed', () => rig.expectBadArchive(gzipSync(content), cause));
});

test.each([
  ['7z', "7z\xbc\xaf'\x1c\0\x04"],
  ['RAR', 'Rar!\x1a\x07\0'],
  ['RAR', 'Rar!\x1a\x07\x01\0'],
  ['Debian', '!<arch>\ndebian-binary'],
  ['cpio', '070701'],
  ['LZ4', '\x04"M\x18'],
])('%s is named, and a jar that it stores is not unpacked in its place', async (name, start) => {
  const magic = Buffer.from(start, 'latin1');
  for (const rest of [[], [noise(2 ** 21)], [noise(99), jar, noise(99)]]) {
    await rig.expectBadArchive(Buffer.concat([magic, ...rest]), `${name} .*not supported`);
  }
});

test("a zip in an installer's tar is not unpacked in the installer's place", () => {
  const installer = Buffer.concat([Buffer.from('#!/bin/sh\nexit\n'), tarOf([{ name: 'last.conda', content: jar }])]);
  return rig.expectBadArchive(installer, /a tar behind other data/);
});

test('a page may be the stub of a zip', async () => {
  expect((await rig.unpack(Buffer.concat([Buffer.from(page), jar]))).tree).toEqual({ a: file('A') });
});
