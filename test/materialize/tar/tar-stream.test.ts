/** Checks the tar parser against archives that the tar-stream library writes. */

import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { gzipSync } from 'fflate';
import { pack } from 'tar-stream';
import { test } from 'vitest';
import { arbitraryMembers, expectCoverage, expectMembers } from '../arbitrary-tree.ts';
import { useRig } from '../rig.ts';

const rig = useRig();
const TYPES = ['file', 'directory', 'symlink', 'link'];

function tarOf(members) {
  const tar = pack();
  for (const { type, name, mode, mtime, content, target } of members) {
    if (type === 'file') tar.entry({ type, name, mode, mtime }, content);
    else tar.entry({ type, name, mode, mtime, linkname: type === 'directory' ? undefined : target });
  }
  tar.finalize();
  return buffer(tar);
}

test.each([
  ['tar', (tar) => tar],
  ['tgz', (tar) => gzipSync(tar, { level: 1, mtime: 0 })],
])('a %s from tar-stream gives its members, in whatever pieces it arrives', async (_, compress) => {
  const seen = [];
  const pieceBytes = fc.oneof(fc.constant(Infinity), fc.integer({ min: 3000, max: 300_000 }));
  const property = fc.asyncProperty(arbitraryMembers(TYPES), pieceBytes, async (members, pieceBytes) => {
    seen.push(...members);
    const source = rig.trickle(compress(await tarOf(members)), () => pieceBytes);
    expectMembers(await rig.unpack(source), members);
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
  expectCoverage(seen, TYPES);
});
