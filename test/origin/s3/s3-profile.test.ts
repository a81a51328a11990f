import { writeFileSync } from 'node:fs';
import { parseKnownFiles } from '@smithy/core/config';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { sectionsIn } from '../../../src/origin/s3/s3-profile.ts';
import { scratch } from '../harness.ts';

const joined = (...parts) => fc.tuple(...parts.map((part) => fc.constantFrom(...part))).map((all) => all.join(''));
const INDENTS = ['', '', '', '  ', '\t', '\uFEFF', '#'];
const ENDS = ['\n', '\n', '\r\n', '\r', ' # note\n', ' ;note\r\n', '#x\n'];
const heading = joined(
  INDENTS,
  ['[', '[', '[profile ', '[profile ', '[profile  ', '[services ', '[sso-session ', '[other '],
  ['default]', 'a]', '"a"]', `'a"]`, 'a.b]', 'a b]', ']', 'a'],
  ENDS,
);
const setting = joined(INDENTS, ['region', 's3', 'Key', ''], ['=', ' = ', ' '], ['', 'x', 'y', 'a=b'], ENDS);
const file = fc.array(fc.oneof(heading, setting, setting), { maxLength: 30, size: 'max' }).map((all) => all.join(''));

test('the two files give the same sections as they give the SDK', async () => {
  const directory = scratch();
  const paths = { configFilepath: `${directory}/config`, filepath: `${directory}/credentials`, ignoreCache: true };
  let sectionCount = 0;
  const agrees = fc.asyncProperty(file, file, async (config, credentials) => {
    writeFileSync(paths.configFilepath, config);
    writeFileSync(paths.filepath, credentials);
    const sections = sectionsIn(config, credentials);
    expect(Object.fromEntries(sections)).toEqual(await parseKnownFiles(paths));
    sectionCount += sections.size;
  });
  await fc.assert(agrees, { numRuns: 1000 });
  expect(sectionCount).toBeGreaterThan(100);
});
