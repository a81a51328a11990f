/** Figures, their targets, and the table that shows them. */
import prettyBytes from 'pretty-bytes';
import type { DcacheOutcome } from './contestants/dcache.ts';
import { MiB } from './rig/data.ts';
import type { Outcome, Shape } from './rig/stage.ts';

const MAX_AGENT_MEMORY_MIB = 250;
/** Each thread has a heap and buffers of its own, so an agent that is given this many has a target of its own. */
const MANY_THREADS = { count: 8, maxMemoryMiB: 500 };
/** Each unit, and the decimals that it is shown with. */
const DECIMALS = {
  s: 2,
  ms: 0,
  bytes: 0,
  'kB/s': 0,
  'MB/s': 0,
  'Gbit/s': 1,
  's/GB': 2,
  MiB: 0,
  '%': 1,
  '% of a core': 2,
  connections: 0,
  copies: 0,
  times: 0,
};

export type Target = { atMost: number } | { atLeast: number };

export interface Figure {
  label: string;
  value: number;
  unit: keyof typeof DECIMALS;
  ratio?: { value: number; to: string };
  /** For the ratio, or for the value where no ratio is meant. `met` is null if the ratio's other side was not run. */
  target?: Target & { met: boolean | null };
  /** Each run's value. */
  runs: number[];
}

export interface Comparison {
  /** What the ratio is to, and that contestant's runs. */
  to: string;
  runs: readonly number[];
  /** Makes a ratio of speeds out of times. */
  inverse?: boolean;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

/** The median of the runs. Like each function here, it gives no figure for a contestant that was not run. */
export function compared(
  label: string,
  unit: Figure['unit'],
  runs: number[],
  other?: Comparison,
  target?: Target,
): Figure[] {
  if (runs.length === 0) return [];
  const value = median(runs);
  const ratio = other?.runs.length
    ? { value: (value / median(other.runs)) ** (other.inverse ? -1 : 1), to: other.to }
    : undefined;
  return [{ label, value, unit, ratio, target: target && judged(target, ratio?.value), runs }];
}

/** The median of the runs, where the target is for the value itself. */
export function typical(label: string, unit: Figure['unit'], runs: number[], target?: Target): Figure[] {
  return absolute(label, unit, runs, median(runs), target);
}

/** The highest of the runs, where the target is for the value itself. */
export function worst(label: string, unit: Figure['unit'], runs: number[], target?: Target): Figure[] {
  return absolute(label, unit, runs, Math.max(...runs), target);
}

function absolute(label: string, unit: Figure['unit'], runs: number[], value: number, target?: Target): Figure[] {
  return runs.length === 0 ? [] : [{ label, value, unit, target: target && judged(target, value), runs }];
}

export function seconds(outcomes: readonly Pick<Outcome, 'seconds'>[]): number[] {
  return outcomes.map((outcome) => outcome.seconds);
}

export function oneDownload(curl: readonly Outcome[]): Comparison {
  return { to: 'one download', runs: seconds(curl) };
}

/** Of the worst run. */
export function originBytes(name: string, outcomes: readonly Outcome[], shape: Shape, target?: Target): Figure[] {
  const runs = outcomes.map((outcome) => outcome.originBytes);
  return copies(`${name}: origin`, runs, shape, target);
}

/** The most bytes of any run, over the file's size. */
export function copies(label: string, runs: number[], { sizeBytes }: Shape, target?: Target): Figure[] {
  if (runs.length === 0) return [];
  const value = Math.max(...runs);
  const ratio = { value: value === sizeBytes ? 1 : value / sizeBytes, to: 'the file' };
  return [{ label, value, unit: 'bytes', ratio, target: target && judged(target, ratio.value), runs }];
}

/** What every case holds dcache-p2p to, in its worst run: one read of the origin, and bounded memory. */
export function dcacheCosts(outcomes: readonly DcacheOutcome[], shape: Shape, name = 'dcache-p2p'): Figure[] {
  return [...originBytes(name, outcomes, shape, { atMost: 1 }), ...peakMemory(name, outcomes, maxMemoryMiB(shape))];
}

export function maxMemoryMiB({ threads = 0 }: Pick<Shape, 'threads'>): number {
  return threads >= MANY_THREADS.count ? MANY_THREADS.maxMemoryMiB : MAX_AGENT_MEMORY_MIB;
}

/** Of the worst run. */
export function peakMemory(name: string, outcomes: readonly DcacheOutcome[], maxMiB = MAX_AGENT_MEMORY_MIB): Figure[] {
  const runs = outcomes.map((outcome) => outcome.peakMemoryBytes / MiB);
  return worst(`${name}: peak agent memory`, 'MiB', runs, { atMost: maxMiB });
}

function judged(target: Target, value: number | undefined): Figure['target'] {
  if (value === undefined) return { ...target, met: null };
  return { ...target, met: 'atMost' in target ? value <= target.atMost : value >= target.atLeast };
}

export function formatLinkAndFile({ rate, sizeBytes }: Pick<Shape, 'rate' | 'sizeBytes'>): string {
  const link = Number.isFinite(rate) ? `${prettyBytes(rate, { bits: true })}/s` : 'unlimited links';
  return `${link}, ${prettyBytes(sizeBytes, { binary: true })}`;
}

export function formatFigures(figures: readonly Figure[]): string {
  return formatTable([
    ['', 'measured', 'ratio', 'target'],
    ...figures.map((figure) => [
      figure.label,
      `${figure.value.toFixed(DECIMALS[figure.unit])} ${figure.unit}`,
      figure.ratio ? `${figure.ratio.value.toFixed(3)}x ${figure.ratio.to}` : '',
      formatTarget(figure),
    ]),
  ]);
}

function formatTarget({ target, ratio, unit }: Figure): string {
  if (!target) return '';
  if (target.met === null) return 'not judged: nothing to compare with';
  const bound = 'atMost' in target ? `at most ${target.atMost}` : `at least ${target.atLeast}`;
  return `${bound}${ratio ? 'x' : ` ${unit}`}: ${target.met ? 'met' : 'MISSED'}`;
}

export function formatTable(rows: readonly (readonly string[])[]): string {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const lines = rows.map((row) => ['', ...row.map((cell, column) => cell.padEnd(width(column)))].join('  '));
  return lines.map((line) => line.trimEnd()).join('\n');
}
