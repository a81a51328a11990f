import { expect, test } from 'vitest';
import { Plan } from '../../src/scheduler/coordinator/plan.ts';
import { SlowNodeDetector } from '../../src/scheduler/coordinator/slow-nodes.ts';
import { LatencyMeter } from '../../src/scheduler/node/block-latency.ts';

const QUIET = {
  workedMs: 0,
  elapsedMs: 100,
  blocks: 0,
  receivingMs: 0,
  absentMs: 0,
  starvedMs: 0,
  stalledMs: 0,
  otherBlocks: 0,
};
const lasting = (ms, sample) => Array(ms / 100).fill({ ...QUIET, ...sample });
/** A full link that takes 20 ms over a block. */
const steady = lasting(2000, { blocks: 5, receivingMs: 100, starvedMs: 100 });

function reportsAmong(memberCount, samples, transfers = 1) {
  const [meter, load] = [new LatencyMeter(), { transfers, otherBlocks: 0, memberCount }];
  return samples.flatMap((sample, index) => meter.add(sample, 100 * index, load) ?? []);
}
const reportsOf = (...stretches) => reportsAmong(4, stretches.flat());

/** The worst latency that is reported as holding the child up. */
const worstMs = (...stretches) =>
  Math.max(...reportsOf(...stretches).map(({ parentMs, isLimiting }) => (isLimiting ? parentMs : 0)));

test('a steady edge is reported only at its start, and one that wavers ever less often', () => {
  expect(reportsOf(steady, steady, steady).map(({ parentMs }) => parentMs)).toEqual([20, 20]);
  const idle = lasting(2000, { blocks: 0.5, receivingMs: 10, starvedMs: 100 });
  expect(reportsOf(...Array(150).fill([...steady, ...idle])).length).toBeLessThan(15);
});

test('in a large cluster, an edge that wavers is seldom reported, and one that gets worse than ever is at once', () => {
  const halved = lasting(2000, { blocks: 2.5, receivingMs: 100, starvedMs: 100 });
  const wavering = Array(5).fill([steady, halved]).flat(2);
  const latenciesMs = (memberCount, samples) => reportsAmong(memberCount, samples).map(({ parentMs }) => parentMs);
  expect(latenciesMs(4, wavering).length).toBeGreaterThan(6);
  expect(latenciesMs(1000, wavering)).toEqual([20, 20, 40]);
  const slow = lasting(800, { blocks: 1, receivingMs: 100, starvedMs: 100 });
  expect(latenciesMs(1000, [...wavering, ...slow])).toEqual([20, 20, 40, 100]);
});

test.each([
  ['a slow link', { blocks: 1, receivingMs: 100, starvedMs: 100 }, 100],
  ['a parent that does not run', { blocks: 1, receivingMs: 20, stalledMs: 95 }, 100],
  ['a frozen disk', { stalledMs: 100 }, 1600],
  ['a slow origin', { blocks: 1, receivingMs: 20, starvedMs: 100 }, 20],
  ['an origin that has stopped', { starvedMs: 100 }, 20],
  ['a slow origin and a busy child', { blocks: 0.5, receivingMs: 10, starvedMs: 100, workedMs: 90 }, 20],
  ['a link that other files fill', { blocks: 1, receivingMs: 100, otherBlocks: 4 }, 20],
  ['a child that does not run itself', { blocks: 1, receivingMs: 100, absentMs: 90 }, 20],
])('after 2 s of %s, %j, the edge holds its child up for %i ms a block', (_name, sample, blockMs) => {
  expect(worstMs(steady, lasting(2000, sample))).toBe(blockMs);
});

test.each([
  ['take turns', 25, 10],
  ['overlap by half', 50, 20],
  ['are all busy together', 100, 20],
])('four lanes that %s on a full link, each for %i ms in 100, show %i ms a block', (_name, receivingMs, blockMs) => {
  expect(worstMs(lasting(2000, { blocks: 5, receivingMs, starvedMs: 100, laneCount: 4 }))).toBe(blockMs);
});

test('one short stall is not reported', () => {
  expect(worstMs(steady, lasting(400, {}), steady)).toBeLessThan(50);
});

test('a child with many transfers, whose host was busy a moment ago, excuses a stalled parent for a while', () => {
  const busy = lasting(2400, { blocks: 1, receivingMs: 20, starvedMs: 65, stalledMs: 35, absentMs: 30 });
  const isStalled = (stalledForMs, ...before) => {
    const stalled = lasting(stalledForMs, { blocks: 1, receivingMs: 20, starvedMs: 10, stalledMs: 90 });
    return reportsAmong(4, [...before, ...stalled], 9).some(({ isParentStalled }) => isParentStalled);
  };
  expect(isStalled(4000, ...steady)).toBe(true);
  expect(isStalled(4000, ...busy)).toBe(false);
  expect(isStalled(30_000, ...busy)).toBe(true);
});

test('however many transfers a child has, its slight pauses do not excuse a parent that hardly runs', () => {
  const stalled = lasting(10_000, { blocks: 1, receivingMs: 5, stalledMs: 95, absentMs: 5 });
  expect(reportsAmong(4, stalled, 100).at(-1)).toMatchObject({ isLimiting: true, isParentStalled: true });
});

/** The nodes that are demoted at once, and after a wait. Each edge is named by its parent and its child. */
function verdicts(nodes: string, chainLength: number, slow: string[], slowPace = {}) {
  const [plan, detector] = [new Plan(), new SlowNodeDetector()];
  plan.add([...nodes], Math.random, { length: chainLength, isRing: false });
  const sound = { parentMs: 20, childMs: 20, isLimiting: true, isParentStalled: false };
  const edges = [...plan.placements()].flatMap(([child, { parents = [] }]) => parents.map((parent) => parent + child));
  expect(edges).toEqual(expect.arrayContaining(slow));
  for (const [parent, child] of edges) detector.note(child, [{ parent, latency: sound }]);
  for (const [parent, child] of slow)
    detector.note(child, [{ parent, latency: { ...sound, parentMs: 100, childMs: 100, ...slowPace } }]);
  return [0, 1000].map((nowMs) => [...detector.judge(plan, nowMs, 0).slowNodes].join(''));
}

test.each([
  ['nothing is slow', [], ['', '']],
  ['everything is slow', ['01', '41', '32', '02', '13', '23', '34', '24', '15', '45'], ['', '']],
  ["the reader's upload is slow", ['01', '02'], ['0', '0']],
  ["a leaf's download is slow", ['15', '45'], ['5', '5']],
  ["a forwarder's link is slow", ['13', '23', '32', '34'], ['3', '3']],
  ["a forwarder's upload is slow", ['32', '34'], ['', '3']],
])('in a cohort of six where %s, the verdicts on %j are %j', (_name, slow, expected) => {
  expect(verdicts('012345', 0, slow)).toEqual(expected);
});

test.each([
  ['012', ['01', '12'], {}, ['1', '1']],
  ['012', ['01'], {}, ['', '0']],
  ['0123', ['12'], {}, ['', '1']],
  ['01', ['01'], {}, ['', '1']],
  ['01', ['01'], { isParentStalled: true }, ['0', '0']],
  ['012', ['01'], { isLimiting: false }, ['', '']],
  ['012', ['01'], { parentMs: 40, childMs: 40 }, ['', '']],
  ['012', ['01'], { parentMs: 40, childMs: 40, isParentStalled: true }, ['0', '0']],
  ['012', ['01'], { childMs: 20 }, ['', '']],
])('in the chain %s, where %j are slow with %j, the verdicts are %j', (nodes, slow, latency, expected) => {
  expect(verdicts(nodes, 9, slow, latency)).toEqual(expected);
});
