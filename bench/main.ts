/** `npm run bench`: runs the chosen cases and prints their figures. */
import { availableParallelism, machine } from 'node:os';
import type { Settings } from './case.ts';
import { entries, hugeFiles, ready, tinyArchive, tinyFiles, unpack } from './cases/archives.ts';
import { boot } from './cases/boot.ts';
import { cold, wide } from './cases/cold.ts';
import { directory, hdfsDirectory, s3Prefix, shard } from './cases/directories.ts';
import { fidelity } from './cases/fidelity.ts';
import { forwarder } from './cases/forwarder.ts';
import { hit, loaded, socket } from './cases/hits.ts';
import { idle } from './cases/idle.ts';
import { many, several, tiny } from './cases/jobs.ts';
import { limit, throttled } from './cases/limits.ts';
import { connections, gigabit, hdfs, origins, paced, s3, unlimited } from './cases/origins.ts';
import { pair } from './cases/pair.ts';
import { scale } from './cases/scale.ts';
import { capped, shards } from './cases/shards.ts';
import { sizes } from './cases/sizes.ts';
import { staggered } from './cases/staggered.ts';
import { chores, crowded, huge } from './cases/store.ts';
import { zones } from './cases/zones.ts';
import { parseCommandLine } from './options.ts';
import { formatFigures, formatLinkAndFile } from './report.ts';
import { runProgram } from './rig/scope.ts';

const { chosen, json } = parseCommandLine([
  cold,
  boot,
  staggered,
  wide,
  scale,
  fidelity,
  idle,
  zones,
  limit,
  throttled,
  tiny,
  many,
  several,
  shards,
  capped,
  pair,
  forwarder,
  sizes,
  unpack,
  ready,
  entries,
  hugeFiles,
  tinyFiles,
  tinyArchive,
  directory,
  s3Prefix,
  hdfsDirectory,
  shard,
  origins,
  s3,
  hdfs,
  paced,
  gigabit,
  unlimited,
  connections,
  hit,
  socket,
  loaded,
  chores,
  crowded,
  huge,
]);

await runProgram(async (scope) => {
  const cases = [];
  for (const { benchmark, settings } of chosen) {
    const heading = `${benchmark.name} (${describe(settings)})`;
    console.error(`Running ${heading}`);
    const figures = await scope.nested((inner) => benchmark.measure(inner, settings));
    if (!json) console.log(`\n${heading}: ${benchmark.summary}\n${formatFigures(figures)}\n`);
    cases.push({ name: benchmark.name, settings, figures });
  }
  const platform = { node: process.version, architecture: machine(), cores: availableParallelism() };
  if (json) console.log(JSON.stringify({ platform, cases }, null, 2));
  return cases.some(({ figures }) => figures.some(({ target }) => target?.met === false)) ? 1 : 0;
});

function describe(settings: Settings): string {
  const nodes = settings.counts?.join(', ') ?? `${settings.nodes}`;
  const threads = settings.threads === undefined ? '' : `, --threads ${settings.threads}`;
  return `${nodes} ${nodes === '1' ? 'node' : 'nodes'}, ${formatLinkAndFile(settings)}${threads}`;
}
