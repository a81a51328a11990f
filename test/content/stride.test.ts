import fc from 'fast-check';
import { expect, test } from 'vitest';
import { blockAfter, runFor, splitStride } from '../../src/content/stride.ts';

const MiB = 1024 * 1024;

test('runs grow with the file, from one block to eight', () => {
  const sizes = [undefined, 0, 512 * MiB - 1, 512 * MiB, 1024 * MiB, 2048 * MiB, 2 ** 40];
  expect(sizes.map((size) => runFor(size))).toEqual([1, 1, 1, 2, 4, 8, 8]);
});

test("however each stripe is split, its lanes take each of that stripe's blocks once", () => {
  const laneCounts = fc.array(fc.integer({ min: 1, max: 64 }), { minLength: 1, maxLength: 2 });
  const property = fc.property(laneCounts, fc.integer({ min: 1, max: 8 }), fc.nat(50_000), (counts, run, total) => {
    const takers = Array.from({ length: total }, () => '');
    for (const [stripe, count] of counts.entries())
      for (const lane of splitStride({ first: stripe * run, step: counts.length, run }, count))
        for (let index = lane.first; index < total; index = blockAfter(index, lane)) takers[index] += stripe;
    return takers.every((stripes, index) => stripes === `${Math.floor(index / run) % counts.length}`);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});
