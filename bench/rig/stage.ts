/** The stage that contestants share, and the rounds that they take on it. */
import { createTestFile, MiB, type TestFile } from './data.ts';
import type { Host } from './host.ts';
import { createNetwork, type LinkRate } from './network.ts';
import { type Nginx, startNginx } from './nginx.ts';
import { run } from './process.ts';
import type { Scope } from './scope.ts';

/** A round has hung once it has taken this long, and also twice what every node reading the origin would take. */
const MIN_ROUND_DEADLINE_MS = 120_000;
/** What the deadline expects of an unlimited link. */
const SLOW_DISK_BYTES_PER_SECOND = 50 * MiB;

export interface Shape {
  nodes: number;
  rate: LinkRate;
  sizeBytes: number;
}

export interface Stage {
  shape: Shape;
  hosts: Host[];
  origin: Nginx;
  file: TestFile;
}

/** What one contestant did in one round. It has checked every node's bytes. */
export interface Outcome {
  /** Of the slowest node. */
  seconds: number;
  originBytes: number;
}

/** The origin gets a host of its own, on the same kind of link as the nodes. */
export async function createStage(scope: Scope, shape: Shape): Promise<Stage> {
  const [originHost, ...hosts] = await createNetwork(scope, shape.nodes + 1, shape.rate);
  if (!originHost) throw new Error('a stage needs a host for its origin');
  const origin = await startNginx(scope, originHost);
  return { shape, hosts, origin, file: await createTestFile(scope, shape.sizeBytes) };
}

/** Gives a contestant the stage, with nothing left running or waiting to be written by the one before. */
export function round<T>(scope: Scope, stage: Stage, contestant: (scope: Scope, stage: Stage) => Promise<T>) {
  const { nodes, rate, sizeBytes } = stage.shape;
  const everyNodeMs = (1000 * nodes * sizeBytes) / Math.min(rate / 8, SLOW_DISK_BYTES_PER_SECOND);
  return scope.nested(
    async (inner) => {
      await flushDisks(inner);
      return contestant(inner, stage);
    },
    Math.max(MIN_ROUND_DEADLINE_MS, 2 * everyNodeMs),
  );
}

export async function flushDisks(scope: Scope): Promise<void> {
  await run(scope, ['sync']);
}
