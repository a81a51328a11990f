import { expect, test } from 'vitest';
import { Plan } from '../../src/scheduler/coordinator/plan.ts';
import { SlowNodeDetector } from '../../src/scheduler/coordinator/slow-nodes.ts';

test.each([
  [6, false, []],
  [5, true, []],
  [10, true, ['reader']],
  [40, false, ['reader']],
])(
  'in a fast chain of three, a first edge that falls to %i ms a block (stalled: %s) demotes %j',
  (blockMs, stalled, slow) => {
    const [plan, detector] = [new Plan(), new SlowNodeDetector()];
    for (const node of ['reader', 'second', 'third']) plan.add([node], () => 0, 16);
    const note = (parent, child, ms, isLimiting, isParentStalled = false) =>
      detector.note(child, [{ parent, latency: { parentMs: ms, childMs: ms, isLimiting, isParentStalled } }]);
    note('reader', 'second', 1, true);
    note('second', 'third', 1, false);
    note('reader', 'second', blockMs, true, stalled);
    expect([...detector.judge(plan, 0, 0).slowNodes]).toEqual(slow);
  },
);

test("a demoted node's parent has time to lose it, before its edge to a new child is judged", () => {
  const [plan, detector] = [new Plan(), new SlowNodeDetector()];
  const nodes = [...'abcdefghij'];
  plan.add(nodes, () => 0, { length: nodes.length, isRing: false });
  const note = (parent, child, ms, isParentStalled = false) =>
    detector.note(child, [{ parent, latency: { parentMs: ms, childMs: ms, isLimiting: true, isParentStalled } }]);
  const slowAt = (nowMs) => [...detector.judge(plan, nowMs, 0).slowNodes];
  for (const [place, child] of nodes.slice(1).entries()) note(nodes[place], child, 10);
  note('c', 'd', 40, true);
  expect(slowAt(0)).toEqual(['c']);
  plan.demote('c');
  note('b', 'd', 50);
  expect([500, 1500, 2000].map((nowMs) => slowAt(nowMs))).toEqual([[], [], ['d']]);
});
