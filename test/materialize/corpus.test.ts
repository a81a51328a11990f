/** Archives from other projects' test suites. ARCHIVE_CORPUS names a folder with `files/` and `expected.json`. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { useRig } from './rig.ts';

const corpus = process.env.ARCHIVE_CORPUS;

describe.skipIf(!corpus)('the archive corpus', () => {
  if (!corpus) return test('needs ARCHIVE_CORPUS');
  const rig = useRig();
  const expected = JSON.parse(readFileSync(join(corpus, 'expected.json'), 'utf8'));

  test.each(Object.keys(expected))('%s gives its expected tree', async (name) => {
    const { tree } = await rig.unpack(readFileSync(join(corpus, 'files', name)));
    const entries = Object.entries(expected[name].entries).map(([path, { exec, ...entry }]) => [path, entry]);
    expect(tree).toEqual(Object.fromEntries(entries));
  });
});
