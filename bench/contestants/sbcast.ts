/** Slurm's sbcast: the first node pulls the file from the origin, and broadcasts it to a job on the others. */
import { join } from 'node:path';
import { checkCopies } from '../rig/data.ts';
import { warmFreeMemory } from '../rig/memory.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { type SlurmNode, startSlurm } from '../rig/slurm.ts';
import { flushDisks, type Outcome, type Stage } from '../rig/stage.ts';
import { curlOnOneNode } from './curl.ts';
import { longOptions, type Tuning } from './tuning.ts';

/**
 * sbcast's own options, and `TreeWidth` from slurm.conf. The fastest found is a chain, with blocks that just fit in the
 * burst that a link lets through at once. sbcast waits until every node has a block before it sends the next, so with a
 * larger block the links would take turns.
 */
const TUNING: Tuning = { fanout: 1, TreeWidth: 1, size: '120k', compress: 'none' };
const COPY_NAME = 'copy';

export interface BroadcastOutcome extends Outcome {
  /** The part of `seconds` that the `sbcast` command took. */
  broadcastSeconds: number;
}

/** Starting Slurm and allocating the nodes are not timed. */
export async function sbcastToEveryNode(scope: Scope, stage: Stage, overrides: Tuning): Promise<BroadcastOutcome> {
  const { TreeWidth, ...options } = { ...TUNING, ...overrides };
  const slurm = await startSlurm(scope, stage.hosts, Number(TreeWidth));
  const [first, ...others] = slurm.nodes as [SlurmNode, ...SlurmNode[]];
  const job = await slurm.allocate(others);
  const pull = await curlOnOneNode(scope, stage);
  await flushDisks(scope);

  const paths = [...pull.paths, join(slurm.localDirectory, COPY_NAME)];
  const sbcast = await atGate(scope, first.host, ['sbcast', `--jobid=${job}`, ...longOptions(options), ...paths]);
  await warmFreeMemory(scope, stage, others.length);
  const broadcastSeconds = slowestSeconds(await race(scope, [sbcast]));

  const copies = others.map(({ disk }) => join(disk, COPY_NAME));
  await checkCopies(scope, stage.file, copies);
  return { seconds: pull.seconds + broadcastSeconds, broadcastSeconds, originBytes: pull.originBytes };
}
