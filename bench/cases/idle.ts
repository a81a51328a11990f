/** What a cluster costs when it has nothing to do: how soon its agents meet, and what each then uses. */
import { setTimeout as sleep } from 'node:timers/promises';
import { alternate, type Case } from '../case.ts';
import { median, seconds, typical, worst } from '../report.ts';
import { planCluster, untilAllAreReady, untilAllKnowAll } from '../rig/cluster.ts';
import { MiB } from '../rig/data.ts';
import type { Child } from '../rig/process.ts';
import { atGate, secondsSince } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { createStage, type Stage } from '../rig/stage.ts';

/** V8 collects the garbage of a process's start about eight seconds after it. */
const SETTLE_MS = 10_000;
const WATCH_MS = 20_000;

export const idle: Case = {
  name: 'idle',
  summary: 'agents start in the same instant, meet, and then have nothing to do',
  defaults: { nodes: 48, rate: 25e6, sizeBytes: 0, runs: 1 },

  async measure(scope, settings) {
    const { dcache } = await alternate(scope, await createStage(scope, settings), settings, { dcache: meetAndIdle });
    const ofRuns = (name: 'readySeconds' | 'startCpuSeconds') => dcache.map((outcome) => outcome[name]);
    const ofAgents = (name: keyof Usage) => dcache.flatMap((outcome) => outcome.usages.map((usage) => usage[name]));
    const afterReady = dcache.map((outcome) => outcome.seconds - outcome.readySeconds);
    return [
      ...typical('all know all, from their spawn', 's', seconds(dcache), { atMost: 10 }),
      ...typical('all are ready, from their spawn', 's', ofRuns('readySeconds')),
      ...typical('all know all, from the last being ready', 's', afterReady),
      ...typical('CPU until then: median agent', 's', ofRuns('startCpuSeconds')),
      ...typical('idle CPU: median agent', '% of a core', ofAgents('cpuPercent')),
      ...worst('idle CPU: busiest agent', '% of a core', ofAgents('cpuPercent'), { atMost: 1 }),
      ...typical('resident: median agent', 'MiB', ofAgents('residentMiB')),
      ...worst('resident: largest agent', 'MiB', ofAgents('residentMiB'), { atMost: 130 }),
      ...typical('open: median agent', 'connections', ofAgents('connections')),
      ...worst('open: busiest agent', 'connections', ofAgents('connections')),
    ];
  },
};

interface Usage {
  cpuPercent: number;
  residentMiB: number;
  connections: number;
}

async function meetAndIdle(scope: Scope, { hosts }: Stage) {
  const nodes = await planCluster(scope, hosts);
  const agents = await Promise.all(nodes.map((node) => atGate(scope, node.host, node.agentCommand)));
  // Agents that run can keep this process from the CPU, so the clock starts before the first of them.
  const startMs = performance.now();
  for (const agent of agents) agent.sendLine();
  await untilAllAreReady(agents);
  const readySeconds = secondsSince(startMs);
  await untilAllKnowAll({ nodes, agents });
  const seconds = secondsSince(startMs);
  const startCpuSeconds = median(await Promise.all(agents.map((agent) => agent.cpuSeconds())));

  await sleep(SETTLE_MS, undefined, { signal: scope.signal });
  const usages = await Promise.all(agents.map((agent) => watch(scope, agent)));
  const know = await Promise.all(nodes.map((node) => node.knows(nodes.length)));
  if (know.includes(false)) throw new Error('an idle agent lost a member');
  return { seconds, readySeconds, startCpuSeconds, usages };
}

async function watch({ signal }: Scope, agent: Child): Promise<Usage> {
  const [beforeSeconds, startMs] = [await agent.cpuSeconds(), performance.now()];
  await sleep(WATCH_MS, undefined, { signal });
  return {
    cpuPercent: (100 * ((await agent.cpuSeconds()) - beforeSeconds)) / secondsSince(startMs),
    residentMiB: (await agent.residentBytes()) / MiB,
    connections: await agent.connectionsOfHost(),
  };
}
