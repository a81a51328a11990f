import { expect, test } from 'vitest';
import { PaceMeter } from '../../src/swarm/pace.ts';
import { Plan } from '../../src/swarm/plan.ts';
import { findSlowNodes, Paces } from '../../src/swarm/slow-nodes.ts';

/** What a meter reports of blocks that come at least `gapMs` apart. */
function reportsOf(blocksMs: number[], gapMs = 0) {
  const meter = new PaceMeter();
  let nowMs = 0;
  return blocksMs.flatMap((blockMs) => {
    nowMs += Math.max(blockMs, gapMs);
    return meter.add(blockMs, nowMs)?.dragMs ?? [];
  });
}

const steady = Array(50).fill(20);

test('a steady edge is reported once, and a slowdown after two blocks', () => {
  expect(reportsOf([...steady, ...steady])).toEqual([20]);
  expect(reportsOf([...steady, 300, 300])).toEqual([20, 300]);
});

test('an edge that wavers is reported ever less often', () => {
  const minute = Array.from({ length: 1000 }, (_, index) => (Math.floor(index / 20) % 2 ? 90 : 30));
  expect(reportsOf(minute).length).toBeLessThanOrEqual(4);
});

test('neither one stall nor an edge that is mostly idle is a drag', () => {
  expect(Math.max(...reportsOf([...steady, 900, ...steady]))).toBe(20);
  expect(reportsOf(steady, 1000).filter((dragMs) => dragMs > 0)).toEqual([]);
});

/** A wave of six, each edge named by its parent and its child. */
const EDGES = ['01', '13', '12', '34', '35', '02', '24', '21', '43', '45'];

test('a slow node is found when only its own edges are left', () => {
  const [usual, slow] = [20, 400].map((blockMs) => ({ meanMs: blockMs, dragMs: blockMs }));
  const edges = ['a', 'b'].map((parent) => ({ parent, child: 'c', pace: slow }));
  expect(findSlowNodes(edges)).toEqual([]);
  expect(findSlowNodes(edges, new Map(['a', 'b'].map((holder) => [holder, [usual, usual]])))).toEqual(['c']);
});

test('a slow node between a holder and a newcomer is found', () => {
  const [usual, slow] = [20, 400].map((blockMs) => ({ meanMs: blockMs, dragMs: blockMs }));
  const edges = ['ab', 'bc'].map(([parent, child]) => ({ parent, child, pace: slow }));
  expect(findSlowNodes(edges, new Map([['a', [usual, usual]]]))).toEqual(['b']);
});

test.each([
  ['nothing is slow', [], undefined],
  ['everything is slow', EDGES, undefined],
  ['one route is slow', ['13'], undefined],
  ["the reader's upload is slow", ['01', '02'], '0'],
  ["a leaf's download is slow", ['35', '45'], '5'],
  ["a forwarder's link is slow", ['13', '43', '34', '35'], '3'],
])('when %s, the verdict on %j is %s', (_name, slow, verdict) => {
  const edges = EDGES.map((edge) => {
    const blockMs = slow.includes(edge) ? 200 : 20;
    return { parent: edge[0], child: edge[1], pace: { meanMs: blockMs, dragMs: blockMs } };
  });
  expect(findSlowNodes(edges)).toEqual(verdict ? [verdict] : []);
});

test.each([
  [1, ['0']],
  [8, []],
])(
  'with %i transfers on each link, a reader at a sixth of the usual pace gives the verdict %j',
  (transfers, verdict) => {
    const [plan, paces] = [new Plan(), new Paces()];
    plan.add([...'012345'], Math.random);
    for (const [child, { parents = [] }] of plan.placements()) {
      const paceFrom = (blockMs) => ({ meanMs: blockMs, dragMs: blockMs, transfers });
      paces.note(
        child,
        parents.map((parent) => ({ parent, pace: paceFrom(parent === '0' ? 120 : 20) })),
      );
    }
    expect(paces.slowNodesIn(plan)).toEqual(verdict);
  },
);
