import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chainFor, Plan } from '../../src/scheduler/coordinator/plan.ts';

const RING = chainFor(2 ** 24, 8, 13);

function cohortOf(count: number) {
  const plan = new Plan();
  plan.add(
    Array.from({ length: count }, (_, index) => `n${index}`),
    Math.random,
  );
  return plan;
}

/** Throws on a cycle, or on a parent that neither has the file nor is getting it. */
function depthOf(plan: Plan) {
  const placements = plan.placements();
  const depth = (node, stripe, hops) => {
    if (plan.holders.has(node)) return hops;
    if (hops > placements.size) throw new Error('a cycle');
    const { parents } = placements.get(node);
    return parents ? depth(parents[stripe], stripe, hops + 1) : hops;
  };
  return Math.max(0, ...[...placements.keys()].flatMap((node) => [depth(node, 0, 0), depth(node, 1, 0)]));
}

/** In downloads: a stripe is half of one. */
function heaviestUpload(plan: Plan) {
  const uploads = new Map();
  for (const { parents = [] } of plan.placements().values()) {
    for (const parent of parents) uploads.set(parent, (uploads.get(parent) ?? 0) + 0.5);
  }
  return Math.max(0, ...uploads.values());
}

function edgesMovedBy(plan: Plan, change: () => void) {
  const before = plan.placements();
  change();
  const kept = [...plan.placements()].filter(([node]) => before.has(node));
  return kept.flatMap(([node, { parents }]) => [0, 1].filter((s) => parents?.[s] !== before.get(node).parents?.[s]))
    .length;
}

test('a cohort of any size has depth log N, and nobody uploads more than one download', () => {
  for (const count of [...Array(130).keys(), 2599]) {
    const plan = cohortOf(count + 1);
    expect(depthOf(plan)).toBeLessThanOrEqual(Math.log2(count + 1) + 1);
    expect(heaviestUpload(plan)).toBeLessThanOrEqual(1);
  }
});

test('a newcomer moves at most one edge, and a death at most six', () => {
  for (let count = 1; count < 100; count++) {
    const plan = cohortOf(count);
    expect(edgesMovedBy(plan, () => plan.add(['new'], Math.random))).toBeLessThanOrEqual(1);
    expect(edgesMovedBy(plan, () => plan.remove(`n${(count * 7919) % (count + 1)}`))).toBeLessThanOrEqual(6);
  }
});

test('later cohorts are fed from spare upload', () => {
  fc.assert(
    fc.property(fc.array(fc.integer({ min: 1, max: 9 })), (sizes) => {
      const plan = new Plan();
      for (const [cohort, size] of sizes.entries()) {
        plan.add(
          Array.from({ length: size }, (_, index) => `${cohort} ${index}`),
          Math.random,
        );
        plan.closeCohortOf(`${cohort} 0`);
      }
      expect(heaviestUpload(plan)).toBeLessThanOrEqual(1);
    }),
    { seed: 1 },
  );
});

const parentsIn = (plan: Plan) =>
  Object.fromEntries([...plan.placements()].map(([node, { parents }]) => [node, parents?.[0]]));

test('a ring runs from the reader in the order of the ids, whatever the order of the joins', () => {
  fc.assert(
    fc.property(fc.shuffledSubarray([...'abde'], { minLength: 4 }), (others) => {
      const plan = new Plan();
      for (const node of ['c', ...others]) plan.add([node], Math.random, RING);
      expect(parentsIn(plan)).toEqual({ c: undefined, d: 'c', e: 'd', a: 'e', b: 'a' });
    }),
    { seed: 1 },
  );
});

test('a latecomer to a ring goes behind the nodes that are well under way', () => {
  const plan = new Plan();
  plan.add([...'acd'], Math.random, RING);
  for (const node of 'ac') plan.closeCohortOf(node);
  plan.add(['b'], Math.random, RING);
  expect(parentsIn(plan)).toEqual({ a: undefined, c: 'a', b: 'c', d: 'b' });
});

test('after any changes there is no cycle, and a reader only if nobody has the file', () => {
  const node = fc.constantFrom(...'abcdefgh');
  const verb = fc.constantFrom(
    'add',
    'add',
    'addToRing',
    'addToRing',
    'remove',
    'finish',
    'closeCohortOf',
    'demote',
    'avoidParent',
  );
  fc.assert(
    fc.property(fc.array(fc.tuple(verb, node, node), { size: 'large' }), (changes) => {
      const plan = new Plan((one) => (one < 'c' ? 'east' : one < 'f' ? 'west' : undefined));
      for (const [change, subject, other] of changes) {
        if (change === 'add') plan.add([subject], () => 0.5);
        else if (change === 'addToRing') plan.add([subject], () => 0.5, RING);
        else plan[change](subject, other);
        depthOf(plan);
        const readers = [...plan.placements()].filter(([, { parents }]) => !parents).map(([reader]) => reader);
        const needsReader = plan.holders.size === 0 && [...'abcdefgh'].some((one) => plan.isWaiting(one));
        expect(readers).toEqual(needsReader ? [plan.reader] : []);
      }
    }),
    { seed: 1, numRuns: 100 },
  );
});
