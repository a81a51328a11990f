/** Checks the zip reader against archives that the fflate library writes. */

import { constants } from 'node:fs';
import fc from 'fast-check';
import { Zip, ZipDeflate, ZipPassThrough, zipSync } from 'fflate';
import { expect, test } from 'vitest';
import { arbitraryMembers, expectCoverage, expectMembers } from '../arbitrary-tree.ts';
import { useRig } from '../rig.ts';

const rig = useRig();
const TYPE_BITS = { file: constants.S_IFREG, directory: constants.S_IFDIR, symlink: constants.S_IFLNK };
const TYPES = Object.keys(TYPE_BITS);
const UNIX = 3;
const HAS_DATA_DESCRIPTOR = 0x8;

function entryOf({ type, name, mode, mtime, content, target, level }) {
  return {
    name: type === 'directory' ? `${name}/` : name,
    bytes: { file: content, directory: Buffer.alloc(0), symlink: Buffer.from(target) }[type],
    options: { level, mtime, os: UNIX, attrs: (TYPE_BITS[type] | mode) * 2 ** 16 },
  };
}

function wholeZip(entries) {
  return Buffer.from(zipSync(Object.fromEntries(entries.map(({ name, bytes, options }) => [name, [bytes, options]]))));
}

function streamedZip(entries) {
  const chunks = [];
  const zip = new Zip((error, chunk) => chunks.push(error ? expect.fail(error.message) : chunk));
  for (const { name, bytes, options } of entries) {
    const member = options.level === 0 ? new ZipPassThrough(name) : new ZipDeflate(name, options);
    zip.add(Object.assign(member, options));
    member.push(bytes, true);
  }
  zip.end();
  return Buffer.concat(chunks);
}

test.each([
  ['sizes in its headers', wholeZip, 0],
  ['data descriptors', streamedZip, HAS_DATA_DESCRIPTOR],
])('a zip from fflate with %s gives its stored and deflated members', async (_, zipOf, descriptorFlag) => {
  const seen = [];
  const property = fc.asyncProperty(arbitraryMembers(TYPES, { level: fc.constantFrom(0, 1, 6) }), async (members) => {
    seen.push(...members);
    const zip = zipOf(members.map(entryOf));
    expect(zip.readUInt16LE(6) & HAS_DATA_DESCRIPTOR).toBe(descriptorFlag);
    expectMembers(await rig.unpack(zip), members);
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
  expectCoverage(
    seen.filter(({ level }) => level > 0),
    TYPES,
  );
});
