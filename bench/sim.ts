/** `npm run sim`: the agent's own decisions on a simulated cluster, in virtual time. */
import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import prettyBytes from 'pretty-bytes';
import { messageOf } from '../src/api/errors.ts';
import { parseCount, parseDurationMs, parseRate, parseSize } from '../src/config/units.ts';
import { METHODS, replacePoints } from './plots/points.ts';
import { formatTable } from './report.ts';
import { type Result, type Scenario, simulate, type Times } from './sim/scenario.ts';

/** As many as a cluster may have. */
const MAX_NODES = 20_000;
/** Each agent that boots has a member list of its own, and more would not fit in memory. */
const MAX_BOOTING_NODES = 2000;
/** A shorter download is all overhead, and a ratio to it says nothing. */
const MIN_FLOOR_SECONDS = 0.1;

const SCENARIOS: Record<string, { summary: string; settings: Partial<Scenario> }> = {
  together: { summary: 'all nodes fetch at once', settings: {} },
  spread: { summary: "starts are spread over one download's time", settings: { spread: 1 } },
  part: { summary: 'a job on a tenth of the cluster', settings: { part: 0.1 } },
  jobs: { summary: 'ten jobs, each with its own file and its own tenth', settings: { jobs: 10, part: 0.1 } },
  shards: { summary: 'one job, whose size is divided among 30 files', settings: { shards: 30 } },
  churn: { summary: '1% die, and new nodes take their places', settings: { dying: 0.01, replace: true } },
  slow: { summary: '1% have a tenth of the rate', settings: { slow: 0.01 } },
  faults: { summary: '1% die, and 1% have a tenth of the rate', settings: { dying: 0.01, slow: 0.01 } },
  zones: { summary: 'three zones', settings: { zones: 3 } },
  boot: { summary: 'the agents start with their fetches, from one seed', settings: { boot: true } },
};

const command = new Command('npm run sim --')
  .description('Simulates a cluster that fetches a cold file. Every figure that it prints is simulated.')
  .addArgument(new Argument('[scenario]').choices(Object.keys(SCENARIOS)).default('together'))
  .addOption(
    option('--nodes <count,...>', 'several give one run each', (text) => text.split(',').map(parseCount), '1000'),
  )
  .addOption(option('--size <size>', "of each job's files together", parseSize, '3GB'))
  .addOption(option('--link <rate>', 'of each node, each way', parseRate, '300MB/s'))
  .addOption(option('--origin <rate>', "of the origin's link; as a node's by default", parseRate))
  .addOption(option('--client-cap <rate>', 'the most that the origin sends to one node', parseRate))
  .addOption(option('--origin-requests <count>', 'that the origin answers in a second', parseCount, '20000'))
  .addOption(option('--latency <duration>', 'one way, within a zone', parseMs, '0.2ms'))
  .addOption(option('--zone-latency <duration>', 'one way, between zones', parseMs, '1ms'))
  .addOption(option('--jitter <duration>', 'the most that is added to a control message', parseMs, '0.5ms'))
  .addOption(option('--cores <count>', 'that all nodes share; by default each has its own', parseCount))
  .addOption(option('--threads <count>', "that move each agent's blocks; by default its main thread does", parseCount))
  .addOption(option('--batch <count>', 'blocks that move as one, for a quicker and coarser run', parseCount))
  .addOption(option('--zones <count>', 'which nodes take in turn', parseCount))
  .addOption(option('--jobs <count>', 'each with a file of its own', parseCount))
  .addOption(option('--shards <count>', 'files in each job', parseCount))
  .addOption(option('--part <share>', 'of the nodes that each job runs on', parseShare))
  .addOption(option('--spread <factor>', "of one download's time, over which the fetches start", parseFactor))
  .addOption(option('--dying <share>', 'of the nodes that are killed, frozen or unplugged', parseShare))
  .addOption(option('--slow <share>', 'of the nodes that have a tenth of the rate', parseShare))
  .addOption(
    option(
      '--seed <number>',
      'one seed always gives the same run',
      (text) => (text === '0' ? 0 : parseCount(text)),
      '1',
    ),
  )
  .option('--record', 'replace the simulated points in docs/plots/scale.json, for npm run plot')
  .option('--json', 'print one JSON object for each run')
  .addHelpText(
    'after',
    `\nScenarios:\n${formatTable(Object.entries(SCENARIOS).map(([name, { summary }]) => [name, summary]))}`,
  )
  .parse();

const [name] = command.processedArgs;
const {
  nodes: counts,
  size,
  link,
  origin,
  originRequests,
  clientCap,
  latency,
  zoneLatency,
  jitter,
  record,
  json,
  ...given
} = command.opts();
const { settings } = SCENARIOS[name] as (typeof SCENARIOS)[string];
const maxNodes = settings.boot ? MAX_BOOTING_NODES : MAX_NODES;
if (Math.max(...counts) > maxNodes) command.error(`error: ${name} takes at most ${maxNodes} nodes`);
if (record && name !== 'together') command.error('error: the plots show only the scenario "together"');

const setting = `${prettyBytes(link)}/s, ${prettyBytes(size)}`;
const results = (counts as number[]).map((nodes) => {
  const network = {
    bytesPerSecond: link,
    originBytesPerSecond: origin,
    clientBytesPerSecond: clientCap,
    originRequestsPerSecond: originRequests,
  };
  const delays = { latencyMs: latency, zoneLatencyMs: zoneLatency, jitterMs: jitter };
  const result = simulateOrExit({
    ...settings,
    ...network,
    ...delays,
    ...given,
    seed: given.seed,
    nodes,
    sizeBytes: size,
  });
  if (json)
    console.log(
      JSON.stringify({ simulated: true, scenario: name, nodes, sizeBytes: size, seed: given.seed, ...result }),
    );
  else
    console.log(
      `Simulated: ${nodes} ${nodes === 1 ? 'node' : 'nodes'}, ${setting}, seed ${given.seed}, scenario ${name}\n${format(result)}\n`,
    );
  return { nodes, result };
});

if (record) {
  const points = results.flatMap(({ nodes, result }) =>
    Object.entries({ [METHODS.dcache]: result, [METHODS.hadoop]: result.baseline }).map(([method, times]) => ({
      method,
      nodes,
      downloads: times.maxSeconds / result.floorSeconds,
      originCopies: times.originBytes / size,
      setting,
    })),
  );
  await replacePoints('simulated', points);
}

function format(result: Result): string {
  const { busiest, floorSeconds } = result;
  const seconds = (value: number) => `${value.toFixed(2)} s`;
  const row = (label: string, times: Times) => [
    label,
    ...[times.p50Seconds, times.p99Seconds, times.maxSeconds].map(seconds),
    floorSeconds < MIN_FLOOR_SECONDS ? '' : `${(times.maxSeconds / floorSeconds).toFixed(2)}x ${seconds(floorSeconds)}`,
    prettyBytes(times.originBytes),
  ];
  return [
    formatTable([
      ['', 'p50', 'p99', 'last', 'the floor', 'origin'],
      row(METHODS.dcache, result),
      row(METHODS.hadoop, result.baseline),
    ]),
    `  Of ${result.fetches} fetches, these are the healthy nodes' times: ${result.died} nodes died, and ${result.slowed} were slow.`,
    `  The most on any node: ${busiest.connections} connections, ${seconds(busiest.cpuSeconds)} of CPU, ${prettyBytes(busiest.uploadBytes)} sent, ${busiest.controlItems} control items.`,
    `  The most into any zone: ${prettyBytes(result.zoneBytes)}.`,
  ].join('\n');
}

function option<T>(flags: string, help: string, parse: (text: string) => T, preset?: string): Option {
  const made = new Option(flags, help).argParser((text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  });
  return preset ? made.default(parse(preset), preset) : made;
}

/** Latencies are fractions of a millisecond, which a duration's parser rounds away. */
function parseMs(text: string): number {
  return Number(/^(\d*\.\d+) ?ms$/i.exec(text)?.[1] ?? parseDurationMs(text));
}

function parseShare(text: string): number {
  const share = parseFactor(text);
  if (share <= 1) return share;
  throw new Error(`"${text}" is more than the whole; write a share as 0.01 or 1%`);
}

function parseFactor(text: string): number {
  const [, number, percent] = /^(\d*\.?\d+)(%?)$/.exec(text) ?? [];
  if (!number) throw new Error(`"${text}" is not a number, 0 or more`);
  return Number(number) / (percent ? 100 : 1);
}

function simulateOrExit(scenario: Scenario): Result {
  try {
    return simulate(scenario);
  } catch (error) {
    return command.error(`error: ${messageOf(error)}`);
  }
}
