/** The costs that show on real agents, as they pass a large file and small ones. */
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { roomFor } from '../contestants/dcache.ts';
import { median } from '../report.ts';
import { type ClusterNode, startCluster } from '../rig/cluster.ts';
import { createTestFile, GiB } from '../rig/data.ts';
import { type Child, run } from '../rig/process.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { createStage, flushDisks, type Stage } from '../rig/stage.ts';

/** A block's cost depends on the rate and on the file's size, so each is measured as in the case where it matters most. */
const SHAPES = {
  mainThread: { nodes: 2, rate: 8 * 300e6, sizeBytes: GiB },
  threads: { nodes: 2, rate: Number.POSITIVE_INFINITY, sizeBytes: 4 * GiB },
};
const THREADS = 8;
const LARGE_RUNS = 5;
const SMALL_RUNS = 15;

export async function agentCosts(scope: Scope) {
  const withThreads = await scope.nested(async (inner) => {
    const stage = await createStage(inner, SHAPES.threads);
    const large = await passLargeFiles(inner, stage, await startPair(inner, stage, THREADS));
    const shares = large.map(
      ({ passed: { reader, peer } }) => (reader.mainMs + peer.mainMs) / (reader.allMs + peer.allMs),
    );
    return { ...blockCosts(large, stage, 'allMs'), mainThreadShare: median(shares) };
  });
  const stage = await createStage(scope, SHAPES.mainThread);
  const pair = await startPair(scope, stage, 0);
  const large = await passLargeFiles(scope, stage, pair);
  const small = [];
  for (let round = 1; round <= SMALL_RUNS; round++) {
    const { url } = await stage.origin.publish((await createTestFile(scope, round)).path);
    const fetch = () => pair.fetch(pair.reader, `${url}#${round}`);
    small.push({ cold: await fetch(), warm: await fetch() });
  }
  return {
    ...blockCosts(large, stage, 'mainMs'),
    withThreads,
    fetchMs: median(small.map(({ cold }) => cold.reader.mainMs)),
    commandMs: median(small.map(({ warm }) => warm.commandMs - warm.reader.mainMs)),
  };
}

/** Two agents, and a fetch that says what each of them has spent on it. */
async function startPair(scope: Scope, stage: Stage, threads: number) {
  const agentArgs = [...roomFor(stage), '--replicas', '1', '--threads', `${threads}`];
  const { nodes, agents } = await startCluster(scope, stage.hosts, { agentArgs });
  const [reader, peer] = nodes as [ClusterNode, ClusterNode];
  const watch = async (agent: Child) => {
    const [all, main] = [await agent.cpuSeconds(), await agent.mainThreadSeconds()];
    return async () => ({
      allMs: 1000 * ((await agent.cpuSeconds()) - all),
      mainMs: 1000 * ((await agent.mainThreadSeconds()) - main),
    });
  };
  const fetch = async (node: ClusterNode, url: string) => {
    const command = await atGate(scope, node.host, node.fetchCommand(url));
    const [readerSpent, peerSpent] = [await watch(agents[0] as Child), await watch(agents[1] as Child)];
    const commandMs = 1000 * slowestSeconds(await race(scope, [command]));
    return { commandMs, reader: await readerSpent(), peer: await peerSpent() };
  };
  return { reader, peer, fetch };
}

async function passLargeFiles(
  scope: Scope,
  stage: Stage,
  { reader, peer, fetch }: Awaited<ReturnType<typeof startPair>>,
) {
  const rounds = [];
  for (let round = 0; round < LARGE_RUNS; round++) {
    const { url } = await stage.origin.publish(stage.file.path);
    const read = await fetch(reader, url);
    await flushDisks(scope);
    rounds.push({ read, passed: await fetch(peer, url) });
    for (const node of [reader, peer]) {
      await run(scope, ['rm', '-r', node.taskDir]);
      await run(scope, node.command('purge'));
    }
  }
  return rounds;
}

function blockCosts(rounds: Awaited<ReturnType<typeof passLargeFiles>>, { file }: Stage, spent: 'allMs' | 'mainMs') {
  const blocks = file.sizeBytes / BLOCK_BYTES;
  return {
    readBlockMs: median(rounds.map(({ read }) => read.reader[spent])) / blocks,
    takeBlockMs: median(rounds.map(({ passed }) => passed.peer[spent])) / blocks,
    giveBlockMs: median(rounds.map(({ passed }) => passed.reader[spent])) / blocks,
  };
}
