/** `npm run chaos`: inflicts faults on real agents in network namespaces, and judges what becomes of their fetches. */
import { Argument, Command, InvalidArgumentError } from 'commander';
import { createArena, type Trial } from './chaos/arena.ts';
import { lockTrials, manyFiles } from './chaos/locks.ts';
import { growth, repair } from './chaos/replicas.ts';
import { busy, sickNodes } from './chaos/sickness.ts';
import { partition, quarter, slowNodes, takeovers } from './chaos/transfers.ts';
import { formatFigures } from './report.ts';
import { seededRandom } from './rig/chance.ts';
import { MiB } from './rig/data.ts';
import { runProgram } from './rig/scope.ts';

/** Several times the longest trial. */
const TRIAL_DEADLINE_MS = 600_000;

const LARGE_BYTES = 130 * MiB;
const FILE_COUNT = { full: 5000, short: 500 };

const trialsWith = (fileCount: number) => [
  ...takeovers,
  ...slowNodes,
  quarter,
  repair,
  growth,
  partition,
  ...sickNodes,
  busy,
  ...lockTrials,
  manyFiles(fileCount),
];
const command = new Command('npm run chaos --')
  .description('Inflicts faults on real agents, as root. Exits 1 if a target is missed or a fault does not fire.')
  .addArgument(new Argument('[trials...]', 'all of them by default').choices(trialsWith(0).map(({ name }) => name)))
  .option('--seed <number>', 'picks the victims and the moments', parseSeed, 1)
  .option('--short', 'one trial of each kind, picked by the seed; a missed time is shown, and fails nothing', false)
  .option('--large', 'transfer files that are large enough for the data threads', false)
  .parse();
const { seed, short, large } = command.opts<{ seed: number; short: boolean; large: boolean }>();
const trials = trialsWith(short ? FILE_COUNT.short : FILE_COUNT.full);

await runProgram(async (scope) => {
  const arena = await createArena(scope, large ? LARGE_BYTES : 0);
  let status = 0;
  for (const trial of chosen()) {
    console.log(`\n${trial.name} (seed ${seed}): ${trial.summary}`);
    const random = seededRandom(seed * trials.length + trials.indexOf(trial));
    const figures = await scope.nested((inner) => trial.run(inner, arena, random), TRIAL_DEADLINE_MS);
    await arena.mend();
    console.log(formatFigures(figures));
    // The short run is a test, which a busy machine must not fail. The simulator's tests hold the times.
    const judged = figures.filter(({ unit }) => !short || unit !== 's');
    if (judged.some(({ target }) => target?.met === false)) status = 1;
  }
  return status;
});

function chosen(): Trial[] {
  if (command.args.length > 0) return trials.filter(({ name }) => command.args.includes(name));
  const passedOver = [takeovers, slowNodes, sickNodes].flatMap((kind) => kind.toSpliced(seed % kind.length, 1));
  return trials.filter((trial) => !short || !passedOver.includes(trial));
}

function parseSeed(text: string): number {
  if (/^\d{1,6}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number below a million.');
}
