/** A stride picks some of a file's blocks: it takes `run` adjacent blocks, and one such run in every `step`. */
import { BLOCK_BYTES } from './block.ts';

/** Longer runs save no more CPU. Peers refuse them, so this is part of the protocol. */
export const MAX_RUN_BLOCKS = 8;
/** A run waits its turn at every level of a tree, so it must be a small part of the file. */
const MIN_RUNS_IN_FILE = 1024;

export interface Stride {
  /** This may lie inside a run. Runs begin at the multiples of `run`. */
  readonly first: number;
  readonly step: number;
  readonly run: number;
}

/** Adjacent blocks cost less CPU, since they share a write and a thread's waking up. */
export function runFor(sizeBytes = 0): number {
  return Math.max(1, Math.min(MAX_RUN_BLOCKS, Math.floor(sizeBytes / BLOCK_BYTES / MIN_RUNS_IN_FILE)));
}

export function blockAfter(index: number, { step, run }: Stride): number {
  const next = index + 1;
  return next % run === 0 ? next + (step - 1) * run : next;
}

/** Deals a stride's runs out in turn to `count` strides. Its first block must begin a run. */
export function splitStride<T extends Stride>(stride: T, count: number): T[] {
  const { first, step, run } = stride;
  return Array.from({ length: count }, (_, part) => ({
    ...stride,
    first: first + part * step * run,
    step: count * step,
  }));
}
