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
