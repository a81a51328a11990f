/** What a benchmark case is, and how it has its contestants take turns. */
import type { Tuning } from './contestants/tuning.ts';
import type { Figure } from './report.ts';
import type { Scope } from './rig/scope.ts';
import { type Outcome, round, type Shape, type Stage } from './rig/stage.ts';

export const CONTESTANTS = [
  'curl',
  'hadoop',
  'libtorrent',
  'sbcast',
  'udpcast',
  'tar',
  'unzip',
  'bare',
  'dcache',
  'cleartext',
] as const;
export type ContestantName = (typeof CONTESTANTS)[number];

export interface Settings extends Shape {
  runs: number;
  only: readonly ContestantName[];
  seeds: readonly ('one' | 'all')[];
  /** Each is laid over that peer's own tuning. */
  libtorrent: Tuning;
  sbcast: Tuning;
  udpcast: Tuning;
  /** What the archives hold, in place of a Python installation. */
  tree?: string;
  /** The node counts of a case that takes several. */
  counts?: readonly number[];
  /** Whether to keep the points for the plots. */
  record: boolean;
}

export interface Case {
  name: string;
  summary: string;
  /** The targets are set for these. */
  defaults: Shape & Pick<Settings, 'runs' | 'counts'>;
  measure(scope: Scope, settings: Settings): Promise<Figure[]>;
}

type Contestant<S extends Stage> = (scope: Scope, stage: S) => Promise<Pick<Outcome, 'seconds'>>;

/** Runs the chosen contestants in turn, `runs` times over, so that a drift in the machine's speed hits them alike. */
export async function alternate<S extends Stage, Field extends Partial<Record<ContestantName, Contestant<S>>>>(
  scope: Scope,
  stage: S,
  { runs, only }: Settings,
  field: Field,
) {
  const outcomes: Record<string, unknown[]> = Object.fromEntries(CONTESTANTS.map((name) => [name, []]));
  for (let run = 1; run <= runs; run++) {
    for (const name of CONTESTANTS) {
      const contestant = field[name];
      if (!contestant || !only.includes(name)) continue;
      const outcome = await round(scope, stage, contestant);
      console.error(`  run ${run} of ${runs}, ${name}: ${outcome.seconds.toFixed(2)} s`);
      outcomes[name]?.push(outcome);
    }
  }
  return outcomes as { [Name in keyof Field]: Field[Name] extends (...args: never) => Promise<infer T> ? T[] : never };
}
