import { expect, test } from 'vitest';
import { Plan } from '../../src/scheduler/coordinator/plan.ts';
import { Paces } from '../../src/scheduler/coordinator/slow-nodes.ts';

test.each([
  [6, false, []],
  [5, true, []],
  [10, true, ['reader']],
  [40, false, ['reader']],
])(
  'in a fast chain of three, a first edge that falls to %i ms a block (stalled: %s) demotes %j',
  (blockMs, stalled, slow) => {
    const [plan, paces] = [new Plan(), new Paces()];
    for (const node of ['reader', 'second', 'third']) plan.add([node], () => 0, 16);
    const note = (parent, child, ms, isLimiting, isParentStalled = false) =>
      paces.note(child, [{ parent, pace: { parentMs: ms, childMs: ms, isLimiting, isParentStalled } }]);
    note('reader', 'second', 1, true);
    note('second', 'third', 1, false);
    note('reader', 'second', blockMs, true, stalled);
    expect([...paces.judge(plan, 0, 0).slowNodes]).toEqual(slow);
  },
);
