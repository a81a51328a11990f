/** Properties of every tree, whichever format it came in. */

import * as fs from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { packHead } from '../../../src/materialize/pack/pack.ts';
import { flipped, noise, tarOf, zipOf } from '../builders.ts';
import { DIR, file, readTree, symlink, useRig } from '../rig.ts';

const rig = useRig();
const SEED = 20240607;

function packOf(members) {
  const contents = members.map(({ type, content = '' }) => Buffer.from(type === 'file' ? content : ''));
  const entries = members.map(({ name, type, target }, n) => ({
    type,
    path: name,
    target,
    sizeBytes: contents[n].length,
  }));
  return Buffer.concat([packHead(entries), ...contents]);
}

const pathOf = (segments, maxLength) =>
  fc.array(fc.constantFrom(...segments), { minLength: 1, maxLength }).map((parts) => parts.join('/'));
const memberOf = (name, target) =>
  fc.oneof(
    fc.record({ name, type: fc.constant('file'), content: fc.nat(9000).map((length) => noise(length, length)) }),
    fc.record({ name, type: fc.constant('directory') }),
    fc.record({ name, type: fc.constant('symlink'), target }),
  );

describe.each([
  ['tar', 'archive', tarOf],
  ['zip', 'archive', zipOf],
  ['pack', 'pack', packOf],
])('%s', (kind, format, build) => {
  test('gives the last member of each name, within the room that it reserved', async () => {
    const name = fc.tuple(pathOf(['a', 'b', '.', ''], 3), fc.constantFrom('x', 'y y', '..z')).map((p) => p.join('/'));
    const members = fc.array(memberOf(name, fc.constantFrom('/etc', '../..', 'a')), { maxLength: 25, size: 'max' });
    const property = fc.asyncProperty(members, async (members) => {
      const model = {};
      for (const { name, type, content, target } of members) {
        const segments = name.split('/').filter((segment) => segment !== '' && segment !== '.');
        for (let depth = 1; depth < segments.length; depth++) model[segments.slice(0, depth).join('/')] = DIR;
        model[segments.join('/')] = type === 'file' ? file(content) : type === 'symlink' ? symlink(target) : DIR;
      }
      const { tree, diskBytes } = await rig.unpack(await build(members), { format });
      expect(tree).toEqual(model);
      const blocks = Object.values(model).map((entry) => (entry === DIR ? 1 : Math.ceil((entry.size ?? 0) / 4096)));
      expect(diskBytes).toBeGreaterThanOrEqual(4096 * blocks.reduce((sum, count) => sum + count, 1));
    });
    await fc.assert(property, { seed: SEED, numRuns: 40 });
  });

  /** Unpacks beside a folder that must come through untouched. Says whether the archive was refused. */
  async function unpackBeside(membersFor) {
    const outside = rig.newDir();
    const victim = join(outside, 'a');
    fs.writeFileSync(victim, 'untouched');
    const observe = () => [outside, victim].map((path) => fs.statSync(path, { bigint: true }).ctimeNs);
    const before = observe();
    const { treeDir, done } = rig.start(await build(membersFor(Buffer.from(outside).toString(encoding))), { format });
    const error = await done.then(
      () => rig.unpacker.remove(treeDir),
      (error) => error,
    );
    if (error !== undefined) expect(error.code, error.message).toBe('BAD_ARCHIVE');
    expect(observe()).toEqual(before);
    expect(fs.readFileSync(victim, 'utf8')).toBe('untouched');
    expect(fs.readdirSync(join(treeDir, '..'))).toEqual([]);
    return error !== undefined;
  }
  const encoding = kind === 'tar' ? 'latin1' : 'utf8';
  const link = (name, target, type = 'symlink') => ({ name, type, target });
  const plain = (name) => ({ name, type: 'file', content: 'overwritten' });

  test('refuses a name with .. or one that passes through a link', async () => {
    expect(await unpackBeside(() => [plain('a/../../a')])).toBe(true);
    expect(await unpackBeside((outside) => [link('l', outside), plain('l/a')])).toBe(true);
    const emptied = { name: 'l', type: 'directory' };
    expect(await unpackBeside((outside) => [emptied, link('l', outside), plain('l/a')])).toBe(true);
    expect(await unpackBeside((outside) => [link('l', `${outside}/a`), plain('l')])).toBe(false);
    expect(await unpackBeside((outside) => [plain(`${outside}/a`)])).toBe(false);
  });

  test.runIf(kind === 'tar')('refuses a hard link to anything outside', async () => {
    expect(await unpackBeside((outside) => [link('h', `${outside}/a`, 'hardLink')])).toBe(true);
    expect(await unpackBeside((outside) => [link('l', outside), link('h', 'l/a', 'hardLink')])).toBe(true);
    const viaSymlink = (outside) => [link('l', `${outside}/a`), link('h', 'l', 'hardLink'), plain('h')];
    expect(await unpackBeside(viaSymlink)).toBe(false);
  });

  test('never touches anything outside, however names and links collide', async () => {
    const name = pathOf(['a', 'b'], 2);
    const hardLink = fc.record({ name, type: fc.constant('hardLink'), target: name });
    const member = memberOf(name, fc.constantFrom('OUT', 'OUT/a', '..'));
    const members = fc.array(kind === 'tar' ? fc.oneof(member, member, hardLink) : member, { maxLength: 6 });
    const outcomes = new Set();
    const property = fc.asyncProperty(members, async (members) => {
      const aimed = (outside) =>
        members.map((member) => ({ ...member, target: member.target?.replace('OUT', outside) }));
      outcomes.add(await unpackBeside(aimed));
    });
    await fc.assert(property, { seed: SEED, numRuns: 30 });
    expect(outcomes.size).toBe(2);
  });
});

test.each([
  ['tgz', (members) => gzipSync(tarOf(members))],
  ['zip', zipOf],
])('a damaged or cut %s is refused, or gives the right tree', async (_, build) => {
  const members = ['a', 'd/b', 'd/c'].map((name) => ({ name, content: `the content of ${name}` }));
  const bytes = build(members);
  const { tree } = await rig.unpack(bytes);
  const property = fc.asyncProperty(fc.noBias(fc.nat(bytes.length - 1)), fc.boolean(), async (at, cut) => {
    const { treeDir, done } = rig.start(cut ? bytes.subarray(0, at) : flipped(bytes, at));
    await done.then(
      () => expect(readTree(treeDir)).toEqual(tree),
      (error) => expect(error.code, error.message).toBe('BAD_ARCHIVE'),
    );
  });
  await fc.assert(property, { seed: SEED, numRuns: 20 });
});
