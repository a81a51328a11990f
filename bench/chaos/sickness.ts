/** Nodes that still answer their peers and are too slow to be of use, and busy nodes that must not be taken for such. */
import { mkdir, truncate, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { statusFieldsOf } from '../../src/os/process-id.ts';
import { compared, type Figure } from '../report.ts';
import { shuffled } from '../rig/chance.ts';
import { type ClusterNode, planCluster } from '../rig/cluster.ts';
import { createTestFile, MiB } from '../rig/data.ts';
import { Child, run } from '../rig/process.ts';
import { Scope } from '../rig/scope.ts';
import { atMost, type Member, prove, startFetches, startMembers, statusesOf, type Trial, until } from './arena.ts';
import { NODES, oneDownloadSeconds, startTransfer } from './transfers.ts';

/** About 6 s. Finding a sick node takes the same time whatever the size, so a larger file would be easier. */
const SIZE_BYTES = 64 * MiB;
const MAX_DOWNLOADS = 1.6;
const DISK_BYTES = 256 * MiB;
/** The fault begins at least 3 s before the end of a download. */
const MIN_PAUSES = 5;
const JOBS = { count: 20, nodesEach: 6, sizeBytes: 12 * MiB };

interface Sickness {
  summary: string;
  /** Before the node's agent starts. */
  prepare?(scope: Scope, node: ClusterNode): Promise<void>;
  /** It lasts until the scope ends. Returns the proof that it has struck, for when the other nodes have finished. */
  inflict(scope: Scope, victim: Member): Promise<(isStillFetching: boolean) => void>;
}

const SICKNESSES: Record<string, Sickness> = {
  disk: {
    summary: 'has its disk frozen',
    async prepare(scope, { cacheDir }) {
      const image = join(await scope.directory(), 'disk');
      await writeFile(image, '');
      await truncate(image, DISK_BYTES);
      await run(scope, ['mkfs.ext4', '-q', image]);
      await mkdir(cacheDir);
      await run(scope, ['mount', '-o', 'loop', image, cacheDir]);
      scope.defer(() => runRegardless(['umount', cacheDir]));
      await run(scope, ['chmod', '700', cacheDir]);
      await run(scope, ['rmdir', join(cacheDir, 'lost+found')]);
    },
    async inflict(scope, { node: { cacheDir } }) {
      // On any other directory, this would freeze the machine's own disk.
      await run(scope, ['mountpoint', '-q', cacheDir]);
      await runRegardless(['fsfreeze', '--freeze', cacheDir]);
      scope.defer(() => runRegardless(['fsfreeze', '--unfreeze', cacheDir]));
      return (isStillFetching) => prove(isStillFetching, 'the frozen disk has kept its node from finishing');
    },
  },
  paused: pauses(20, 400),
  // As under a container's CPU limit, whose period is 100 ms.
  throttled: pauses(5, 100),
};

function pauses(runsMs: number, periodMs: number): Sickness {
  return {
    summary: `runs for ${runsMs} ms in every ${periodMs}`,
    async inflict(scope, { agent }) {
      const seen = { stopped: 0, running: 0 };
      const pausing = async () => {
        for (; !scope.signal.aborted; await sleep(runsMs)) {
          agent.kill('SIGSTOP');
          await sleep(periodMs - runsMs);
          seen[statusFieldsOf(agent.pid ?? 0)?.[0] === 'T' ? 'stopped' : 'running']++;
          agent.kill('SIGCONT');
        }
      };
      const ended = pausing();
      scope.defer(() => ended);
      // The kernel goes on receiving for it, so it may well finish with the others.
      return () => prove(seen.stopped >= MIN_PAUSES && seen.running === 0, 'the agent was stopped in every pause');
    },
  };
}

export const sickNodes: Trial[] = (['forwarder', 'reader'] as const).flatMap((role) =>
  Object.entries(SICKNESSES).map(([name, { summary, prepare, inflict }]) => ({
    name: `${role}-${name}`,
    summary: `${NODES} nodes; the ${role} ${summary} in mid-transfer`,
    async run(scope, arena, random) {
      const transfer = await startTransfer(scope, arena, SIZE_BYTES, { prepare });
      const victim = (await transfer.rolesAt(0.05 + 0.3 * random(), random))[role];
      const rest = transfer.allBut([victim]);
      const { seconds } = await scope.nested(async (whileSick) => {
        const proveItStruck = await inflict(whileSick, victim);
        const finished = await transfer.finish(rest);
        proveItStruck(transfer.isRunning(victim));
        return finished;
      });
      const origin = await transfer.originFigure(1.2);
      await transfer.finish([victim]);
      const floorSeconds = await oneDownloadSeconds(scope, arena, transfer.file);
      return [
        ...compared(
          'the rest',
          's',
          [seconds],
          { to: 'one download', runs: [floorSeconds] },
          { atMost: MAX_DOWNLOADS },
        ),
        ...origin,
        ...compared('demotions', 'times', [demotionsBy(transfer.members)]),
      ];
    },
  })),
);

export const busy: Trial = {
  name: 'busy',
  summary: `${NODES} nodes; ${JOBS.count} jobs of ${JOBS.nodesEach} nodes start at once, and every core is kept busy`,
  async run(scope, arena, random): Promise<Figure[]> {
    const members = await startMembers(scope, await planCluster(scope, arena.hosts.slice(0, NODES)));
    const jobs = [];
    for (let job = 0; job < JOBS.count; job++) {
      const file = await createTestFile(scope, JOBS.sizeBytes);
      const { url, bytesSent } = await arena.origin.publish(file.path);
      jobs.push({ file, bytesSent, url: `${url}#job${job}`, nodes: shuffled(members, random) });
    }
    const spin = ['sh', '-c', 'while :; do :; done'];
    const spinners = Array.from({ length: availableParallelism() }, () => new Child(scope, spin));
    const fetches = await Promise.all(
      jobs.map(({ nodes, url, file }) => startFetches(scope, nodes.slice(0, JOBS.nodesEach), url, file)),
    );
    const mostTransfers = async () => Math.max(...(await statusesOf(members)).map(({ transfers }) => transfers.length));
    await until(scope, async () => (await mostTransfers()) >= JOBS.count / 4);
    const ends = await Promise.all(fetches.map(({ finish }) => finish()));
    prove(
      spinners.every(({ running }) => running),
      'the cores were busy throughout',
    );
    const originBytes = (await Promise.all(jobs.map(({ bytesSent }) => bytesSent()))).reduce((sum, part) => sum + part);
    const files = { to: 'the files', runs: [JOBS.count * JOBS.sizeBytes] };
    return [
      ...compared('the last finishes in', 's', [Math.max(...ends.map(({ seconds }) => seconds))]),
      atMost('live nodes marked dead', timesLogged(members, 'marked dead'), 'times', 0),
      ...compared('suspicions', 'times', [timesLogged(members, 'is suspect')]),
      atMost('demotions', demotionsBy(members), 'times', 2),
      ...compared('origin', 'bytes', [originBytes], files, { atMost: 1.005 }),
    ];
  },
};

function demotionsBy(members: readonly Member[]): number {
  return timesLogged(members, 'will feed none of them');
}

function timesLogged(members: readonly Member[], words: string): number {
  return members.reduce((sum, { agent }) => sum + agent.stderr.split(words).length - 1, 0);
}

/** For a command that must run to its end, even though the trial has been interrupted. */
function runRegardless(argv: readonly string[]): Promise<string> {
  return new Scope().nested((scope) => run(scope, argv));
}
