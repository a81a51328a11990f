/** Holds the simulator to real agents: each run is repeated in virtual time, on the same shared cores. */
import { availableParallelism } from 'node:os';
import type { Case, Settings } from '../case.ts';
import { createArena, RATE } from '../chaos/arena.ts';
import { freezeReader, oneDownloadSeconds } from '../chaos/transfers.ts';
import { compared, type Figure, median, seconds } from '../report.ts';
import { seededRandom } from '../rig/chance.ts';
import { createTestFile } from '../rig/data.ts';
import type { Scope } from '../rig/scope.ts';
import type { SimAgent } from '../sim/agent.ts';
import { type Scenario, simulate } from '../sim/scenario.ts';
import { cold, raceCold, wide } from './cold.ts';

const TOLERANCE = 0.1;
const SEEDS = [1, 2, 3, 4, 5];
/** The share of the file that the origin has sent when the reader freezes. */
const FAULT_AT = 0.3;

export const fidelity: Case = {
  name: 'fidelity',
  summary: 'the simulator against real agents: as in cold, as in wide, and as in cold with the reader frozen',
  defaults: cold.defaults,

  async measure(scope, settings) {
    return [
      ...(await scope.nested((inner) => calm(inner, { ...settings, ...cold.defaults, runs: settings.runs }))),
      ...(await scope.nested((inner) => calm(inner, { ...settings, ...wide.defaults, runs: settings.runs }))),
      ...(await scope.nested((inner) => frozen(inner, settings.runs))),
    ];
  },
};

async function calm(scope: Scope, settings: Settings): Promise<Figure[]> {
  const { curl, dcache } = await raceCold(scope, { ...settings, only: ['curl', 'dcache'] });
  const { nodes, sizeBytes } = settings;
  return sideBySide(`${nodes} nodes`, seconds(dcache), median(seconds(curl)), { nodes, sizeBytes });
}

async function frozen(scope: Scope, runs: number): Promise<Figure[]> {
  const { nodes, sizeBytes, rate } = cold.defaults;
  if (rate !== RATE) throw new Error('the arena must have the links of cold');
  const arena = await createArena(scope);
  const real = [];
  for (let run = 1; run <= runs; run++) {
    real.push(
      await scope.nested((inner) => freezeReader(inner, arena, { nodes, sizeBytes }, FAULT_AT, seededRandom(run))),
    );
  }
  const inflict: NonNullable<Scenario['fault']>['inflict'] = (cluster, file) => {
    const reader = cluster.readerOf(file) as SimAgent;
    reader.freeze();
    return reader;
  };
  const curlSeconds = await oneDownloadSeconds(scope, arena, await createTestFile(scope, sizeBytes));
  return sideBySide(`${nodes} nodes, the reader frozen`, real, curlSeconds, {
    nodes,
    sizeBytes,
    fault: { at: FAULT_AT, inflict },
  });
}

/** A simulated link carries what a real one gave `curl`, which is its rate less the packets' headers. */
function sideBySide(label: string, real: number[], curlSeconds: number, scenario: Omit<Scenario, 'seed'>): Figure[] {
  const rig = { bytesPerSecond: scenario.sizeBytes / curlSeconds, cores: availableParallelism(), jitterMs: 0.5 };
  const simulated = SEEDS.map((seed) => simulate({ ...scenario, ...rig, seed }).maxSeconds);
  const bound = median(simulated) < median(real) ? { atLeast: 1 - TOLERANCE } : { atMost: 1 + TOLERANCE };
  return [
    ...compared(`${label}: real`, 's', real, { to: 'one download', runs: [curlSeconds] }),
    ...compared(`${label}: simulated`, 's', simulated, { to: 'the real time', runs: real }, bound),
  ];
}
