import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readPoints, replacePoints } from '../../bench/plots/points.ts';
import { directoryOf } from '../agent/rig.ts';

const point = (method, nodes) => ({ method, nodes, downloads: 1.5, originCopies: 1 });
const emptyFile = async () => join(await directoryOf({ points: '[]' }), 'points');

test("new points replace their own method's of that kind, and no others", async () => {
  const file = await emptyFile();
  await replacePoints('real', [point('a', 2), point('b', 2)], file);
  await replacePoints('simulated', [point('a', 100)], file);
  await replacePoints('real', [point('a', 8), point('a', 4)], file);
  const kept = (await readPoints(file)).map(({ kind, method, nodes }) => `${kind} ${method} ${nodes}`);
  expect(kept).toEqual(['real a 4', 'real a 8', 'real b 2', 'simulated a 100']);
});

test.each([0, Number.NaN, Infinity])('a time of %d is refused, and the file stays', async (downloads) => {
  const file = await emptyFile();
  await expect(replacePoints('real', [{ ...point('a', 2), downloads }], file)).rejects.toThrow('malformed');
  expect(readFileSync(file, 'utf8')).toBe('[]');
});
