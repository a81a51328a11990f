/** The costs that show on real agents, as they pass a large file and small ones. */
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { roomFor } from '../contestants/dcache.ts';
import { median } from '../report.ts';
import { type ClusterNode, startCluster } from '../rig/cluster.ts';
import { createTestFile } from '../rig/data.ts';
import { type Child, run } from '../rig/process.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { createStage, flushDisks } from '../rig/stage.ts';

/** The rate of the simulator's headline case, at which a block's cost matters most. */
const BITS_PER_SECOND = 8 * 300e6;
const BLOCKS = 4096;
const LARGE_RUNS = 7;
const SMALL_RUNS = 15;

export async function agentCosts(scope: Scope) {
  const stage = await createStage(scope, { nodes: 2, rate: BITS_PER_SECOND, sizeBytes: BLOCKS * BLOCK_BYTES });
  const { nodes, agents } = await startCluster(scope, stage.hosts, {
    agentArgs: [...roomFor(stage), '--replicas', '1'],
  });
  const [reader, peer] = nodes as [ClusterNode, ClusterNode];
  const spentBy = async (agent: Child) => ({
    allMs: 1000 * (await agent.cpuSeconds()),
    mainMs: 1000 * (await agent.mainThreadSeconds()),
  });
  const spent = () => Promise.all(agents.map(spentBy));
  const fetch = async (node: ClusterNode, url: string) => {
    const [command, before] = [await atGate(scope, node.host, node.fetchCommand(url)), await spent()];
    const commandMs = 1000 * slowestSeconds(await race(scope, [command]));
    const after = await spent();
    const since = (name: 'allMs' | 'mainMs') => after.map((now, index) => now[name] - (before[index]?.[name] ?? 0));
    const [readerMs = 0, peerMs = 0] = since('allMs');
    const [readerMainMs = 0, peerMainMs = 0] = since('mainMs');
    return { commandMs, readerMs, peerMs, readerMainMs, mainShare: (readerMainMs + peerMainMs) / (readerMs + peerMs) };
  };

  const large = [];
  for (let round = 0; round < LARGE_RUNS; round++) {
    const { url } = await stage.origin.publish(stage.file.path);
    const read = await fetch(reader, url);
    await flushDisks(scope);
    large.push({ read, passed: await fetch(peer, url) });
    for (const node of nodes) {
      await run(scope, ['rm', '-r', node.taskDir]);
      await run(scope, node.command('purge'));
    }
  }
  const small = [];
  for (let round = 1; round <= SMALL_RUNS; round++) {
    const { url } = await stage.origin.publish((await createTestFile(scope, round)).path);
    small.push({ cold: await fetch(reader, `${url}#${round}`), warm: await fetch(reader, `${url}#${round}`) });
  }
  return {
    readBlockMs: median(large.map(({ read }) => read.readerMs)) / BLOCKS,
    takeBlockMs: median(large.map(({ passed }) => passed.peerMs)) / BLOCKS,
    giveBlockMs: median(large.map(({ passed }) => passed.readerMs)) / BLOCKS,
    mainThreadShare: median(large.map(({ passed }) => passed.mainShare)),
    fetchMs: median(small.map(({ cold }) => cold.readerMainMs)),
    commandMs: median(small.map(({ warm }) => warm.commandMs - warm.readerMainMs)),
  };
}
