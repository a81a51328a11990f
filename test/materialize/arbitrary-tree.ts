/** Generates the members of an archive for property tests, and works out the tree that they should give. */

import { lstatSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect } from 'vitest';
import { noise } from './builders.ts';
import { DIR, file, symlink } from './rig.ts';

const [KIB, MIB] = [2 ** 10, 2 ** 20];

const text = (letters, maxLength) => fc.string({ unit: fc.constantFrom(...letters), maxLength, size: 'max' });
/** Either kind stays under the 255 bytes of a segment, and can outgrow the 100 bytes of a tar header's field. */
const segment = fc.oneof(text('ab. -', 8), text('abc', 240), text('aéß日本😀', 60));

const near = (...sizes) => fc.tuple(fc.constantFrom(...sizes), fc.nat(2)).map(([size, step]) => size + step - 1);
/** These sizes lie around a tar block, a read of the file, a batch of zip members and a zlib buffer. */
const size = fc.oneof(
  { weight: 3, arbitrary: fc.constant(0) },
  { weight: 12, arbitrary: fc.nat(40_000) },
  { weight: 6, arbitrary: near(512, 32 * KIB, 256 * KIB) },
  { weight: 1, arbitrary: near(2 * MIB, 4 * MIB) },
);
/** The content repeats with a period, so that it ranges from very compressible to incompressible. */
const content = fc
  .tuple(size, fc.constantFrom(7, 5000, 8 * MIB), fc.nat(255))
  .map(([length, period, seed]) => Buffer.alloc(length, noise(Math.min(length, period), seed)));

/** Every path is distinct. `types` uses tar-stream's words, in which a hard link is a `link`. */
export function arbitraryMembers(types, extraFields = {}) {
  const draft = fc.record({
    type: fc.constantFrom('file', ...types),
    segment,
    content,
    target: fc.array(segment, { maxLength: 3 }).map((segments) => `../${segments.join('/')}`),
    mode: fc.nat(0o7777),
    // A zip keeps only even seconds.
    mtime: fc.integer({ min: 2e8, max: 1e9 }).map((half) => new Date(half * 2000)),
    choice: fc.nat(),
    ...extraFields,
  });
  return fc.noBias(fc.array(draft, { minLength: 1, maxLength: 12, size: 'max' })).map((drafts) => {
    const members = [];
    for (const { segment, choice, ...member } of drafts) {
      const earlier = (type) => members.filter((other) => other.type === type).map(({ name }) => name);
      const pick = (names) => names[choice % names.length];
      const parent = pick(['', 'implied/', ...earlier('directory').map((name) => `${name}/`)]);
      const target = member.type === 'link' ? pick(earlier('file')) : member.target;
      if (target !== undefined) members.push({ ...member, name: `${parent}${segment}${members.length}`, target });
    }
    return members;
  });
}

/** The rig has already checked that every mode is 0555, whatever the archive said. */
export function expectMembers({ tree, treeDir }, members) {
  const stat = (name) => lstatSync(join(treeDir, name));
  const expected = members.some(({ name }) => name.startsWith('implied/')) ? { implied: DIR } : {};
  for (const { type, name, content, target } of members) {
    expected[name] = { file: file(content), directory: DIR, symlink: symlink(target), link: expected[target] }[type];
  }
  expect(tree).toEqual(expected);
  for (const { type, name, target, mtime } of members) {
    if (type === 'link') expect(stat(name).ino, name).toBe(stat(target).ino);
    else expect(stat(name).mtime, name).toEqual(mtime);
  }
}

/** Fails unless the runs of a property, taken together, held each of the cases that are hard to get right. */
export function expectCoverage(members, types) {
  const sizes = members.filter(({ type }) => type === 'file').map(({ content }) => content.length);
  expect(new Set(members.map(({ type }) => type))).toEqual(new Set(types));
  expect(Math.min(...sizes)).toBe(0);
  expect(Math.max(...sizes)).toBeGreaterThan(4 * MIB);
  expect(members.some(({ name }) => name.length > 255 && name.includes('😀'))).toBe(true);
}
