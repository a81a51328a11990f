/** The stage that contestants share, and the rounds that they take on it. */
import { createTestFile, MiB, type TestFile } from './data.ts';
import type { Host } from './host.ts';
import { createNetwork, type LinkRate } from './network.ts';
import { startNginx } from './nginx.ts';
import type { Origin, StartOrigin } from './origin.ts';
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
  /** The origin is outside all of them. */
  zones?: number;
  /** The `--threads` of every agent, where that is not the agent's default. */
  threads?: number;
}

export interface Stage<File extends TestFile = TestFile> {
  shape: Shape;
  hosts: Host[];
  origin: Origin;
  file: File;
}

/** What one contestant did in one round. It has checked every node's bytes. */
export interface Outcome {
  /** Of the slowest node. */
  seconds: number;
  originBytes: number;
}

/** A stage for a file of noise. */
export async function createStage(scope: Scope, shape: Shape, startOrigin?: StartOrigin): Promise<Stage> {
  return stageFor(scope, shape, await createTestFile(scope, shape.sizeBytes), startOrigin);
}

/** The origin gets a host of its own, on the same kind of link as the nodes. */
export async function stageFor<File extends TestFile>(
  scope: Scope,
  shape: Shape,
  file: File,
  startOrigin: StartOrigin = startNginx,
): Promise<Stage<File>> {
  const [originHost, ...nodeHosts] = await createNetwork(scope, shape.nodes + 1, shape.rate, shape.zones);
  if (!originHost) throw new Error('a stage needs a host for its origin');
  const hosts = nodeHosts.map((host) => ({ ...host, threads: shape.threads }));
  return { shape: { ...shape, sizeBytes: file.sizeBytes }, hosts, origin: await startOrigin(scope, originHost), file };
}

/** Gives a contestant the stage, with nothing left running or waiting to be written by the one before. */
export function round<S extends Stage, T>(scope: Scope, stage: S, contestant: (scope: Scope, stage: S) => Promise<T>) {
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
