import { expect, test } from 'vitest';
import { LatencyMeter } from '../../../src/scheduler/node/block-latency.ts';
import { partOf } from '../../../src/swarm/threads/threaded-file.ts';

/** The latency of an edge whose lanes each take one block in the time that its link needs for all of theirs. */
function blockMsOf(laneCount, laneBusyMs) {
  const elapsedMs = 20 * laneCount;
  const times = { elapsedMs, receivingMs: laneBusyMs, starvedMs: elapsedMs - laneBusyMs };
  const part = partOf({ ...times, blocks: 1, workedMs: 0, absentMs: 0, stalledMs: 0, otherBlocks: 0 }, laneCount);
  const [meter, load] = [new LatencyMeter(), { transfers: 1, otherBlocks: 0, memberCount: 4 }];
  return Array.from({ length: 100 }, (_, index) => meter.add(part, 20 * index, load)).find(Boolean).parentMs;
}

test.each([
  [1, 20],
  [4, 10],
  [8, 7.07],
])('on one link, %i lanes show 20 ms a block if they are busy together, and %d if they take turns', (count, turnMs) => {
  expect(blockMsOf(count, 20 * count)).toBeCloseTo(20);
  expect(blockMsOf(count, 20)).toBeCloseTo(turnMs);
});
