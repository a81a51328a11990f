/** The benchmark's command line. */
import { resolve } from 'node:path';
import { Argument, Command, InvalidArgumentError } from 'commander';
import * as v from 'valibot';
import { type Case, CONTESTANTS, type Settings } from './case.ts';
import type { Tuning } from './contestants/tuning.ts';
import { GiB, KiB, MiB } from './rig/data.ts';

const SIZE_UNITS = { '': 1, b: 1, kb: 1e3, mb: 1e6, gb: 1e9, kib: KiB, mib: MiB, gib: GiB };
const RATE_UNITS = { kbit: 1e3, mbit: 1e6, gbit: 1e9 };

type Flags = Omit<Settings, 'sizeBytes' | 'nodes'> & { size?: number; nodes?: number[]; json: boolean };

export interface Plan {
  chosen: { benchmark: Case; settings: Settings }[];
  json: boolean;
}

export function parseCommandLine(cases: readonly Case[]): Plan {
  const names = cases.map((benchmark) => benchmark.name);
  const summaries = cases.map(({ name, summary }) => `  ${name.padEnd(12)}${summary}`);
  const command = new Command('npm run bench --')
    .description('Times dcache-p2p and its peers in network namespaces, as root. Exits 1 if a target is missed.')
    .addArgument(new Argument('[cases...]', 'all of them by default').choices(names))
    .option('--nodes <count>', 'not counting the origin; scale takes several, as in 2,4,8', (text) =>
      text.split(',').map(countFrom(1)),
    )
    .option('--rate <rate>', 'of each link, each way: 100Mbit, 1Gbit, unlimited', parseRate)
    .option('--size <size>', 'of the file: 4096, 128MiB, 3GB', (text) => parseQuantity(text, SIZE_UNITS))
    .option('--runs <count>', 'times are the median run; bytes and memory are the worst', countFrom(1))
    .option('--threads <count>', "each agent's --threads", countFrom(0))
    .option('--only <names>', 'contestants, separated by commas', listOf(CONTESTANTS), [...CONTESTANTS])
    .option('--seeds <names>', 'for boot: one seed, or all nodes as seeds', listOf(['one', 'all']), ['one', 'all'])
    .option('--libtorrent <json>', 'settings to try, such as {"piece_bytes":65536}', parseTuning, {})
    .option('--sbcast <json>', 'options to try, such as {"fanout":4,"TreeWidth":4}', parseTuning, {})
    .option('--udpcast <json>', 'options to try on udp-sender, such as {"max-bitrate":"90m"}', parseTuning, {})
    .option('--tree <directory>', 'to archive; by default the Python installation nearest to --size', (path) =>
      resolve(path),
    )
    .option('--record', 'for scale: replace the real points in docs/plots/scale.json, for npm run plot', false)
    .option('--json', 'print one JSON object', false)
    .addHelpText('after', `\nCases:\n${summaries.join('\n')}`)
    .parse();

  const { json, size, nodes, ...given } = command.opts<Flags>();
  const chosen = cases
    .filter(({ name }) => command.args.length === 0 || command.args.includes(name))
    .map((benchmark) => {
      const { name, defaults } = benchmark;
      if (nodes && nodes.length > 1 && !defaults.counts) command.error(`error: ${name} takes one count of --nodes`);
      const counts = defaults.counts && (nodes ?? defaults.counts);
      const shape = { nodes: nodes ? Math.max(...nodes) : defaults.nodes, sizeBytes: size ?? defaults.sizeBytes };
      return { benchmark, settings: { ...defaults, ...given, ...shape, counts } };
    });
  return { chosen, json };
}

function countFrom(least: number) {
  return (text: string): number => {
    if (/^\d+$/.test(text) && Number(text) >= least) return Number(text);
    throw new InvalidArgumentError(`Give a whole number, ${least} or more.`);
  };
}

function listOf(choices: readonly string[]) {
  return (text: string): string[] => {
    const items = text.split(',');
    if (items.every((item) => choices.includes(item))) return items;
    throw new InvalidArgumentError(`Choose from ${choices.join(', ')}.`);
  };
}

function parseRate(text: string): number {
  const rate = text === 'unlimited' ? Number.POSITIVE_INFINITY : parseQuantity(text, RATE_UNITS);
  if (rate === 0) throw new InvalidArgumentError('Give a rate above zero.');
  return rate;
}

function parseQuantity(text: string, units: Record<string, number>): number {
  const [, number, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]*)$/.exec(text.toLowerCase()) ?? [];
  const quantity = Math.round(Number(number) * Number(units[unit]));
  if (Number.isSafeInteger(quantity)) return quantity;
  throw new InvalidArgumentError(`Give a number and a unit: ${Object.keys(units).filter(Boolean).join(', ')}.`);
}

function parseTuning(text: string): Tuning {
  const Schema = v.record(v.string(), v.union([v.number(), v.boolean(), v.string()]));
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), Schema), text);
  if (result.success) return result.output;
  throw new InvalidArgumentError('Give a JSON object of settings.');
}
