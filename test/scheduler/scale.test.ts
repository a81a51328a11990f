/** The simulator's own scenarios, on clusters that are large enough to need relays. */
import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { simulate } from '../../bench/sim/scenario.ts';
import { claim } from './scenarios.ts';

const sizeBytes = 40e6;
const CALM = {
  together: {},
  spread: { spread: 1 },
  part: { part: 0.2 },
  boot: { boot: true },
  jobs: { jobs: 4, part: 0.25 },
};

for (const [name, settings] of Object.entries(CALM)) {
  claim(`${name}: each file is read once, in little more than the floor`, (seed) => {
    const result = simulate({ seed, nodes: 40, sizeBytes, jitterMs: 1, ...settings });
    expect(result.originBytes).toBe((settings.jobs ?? 1) * sizeBytes);
    expect(result.maxSeconds).toBeGreaterThan(sizeBytes / 12.5e6);
    expect(result.maxSeconds).toBeLessThan((settings.boot ? 1.6 : 1.3) * result.floorSeconds);
  });
}

claim('with nodes that die, are replaced and are slow, the healthy finish from about one read', (seed) => {
  const result = simulate({ seed, nodes: 60, sizeBytes, dying: 0.05, replace: true, slow: 0.05 });
  expect([result.died, result.slowed, result.fetches]).toEqual([3, 3, 63]);
  expect(result.originBytes).toBeLessThan(1.2 * sizeBytes);
  expect(result.maxSeconds).toBeLessThan(result.floorSeconds + 15);
});

test('the command prints its figures as JSON, and the same ones for the same seed', () => {
  const run = (seed) =>
    JSON.parse(
      execFileSync('node', [
        '--import',
        'tsx',
        'bench/sim.ts',
        ...`--nodes 200 --size 1MB --seed ${seed} --json`.split(' '),
      ]),
    );
  const result = run(1);
  expect(result).toMatchObject({ simulated: true, originBytes: 1e6, baseline: { originBytes: 200e6 } });
  expect(result.p50Seconds).toBeLessThan(result.p99Seconds);
  expect(result.busiest.connections).toBeLessThan(30);
  expect(run(1)).toEqual(result);
  expect(run(2).maxSeconds).not.toBe(result.maxSeconds);
});
