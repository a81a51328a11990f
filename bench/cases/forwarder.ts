/** What a node spends to pass a file on, and how evenly its threads share that work. */
import { alternate, type Case } from '../case.ts';
import { type ChainOutcome, forwardThroughAgent, forwardThroughBareTls } from '../contestants/chains.ts';
import { compared, dcacheCosts, seconds, typical } from '../report.ts';
import type { CpuUsage } from '../rig/cpu.ts';
import { GiB } from '../rig/data.ts';
import type { CpuTime } from '../rig/process.ts';
import { createStage } from '../rig/stage.ts';

export const forwarder: Case = {
  name: 'forwarder',
  summary: "the middle of a chain of three; its threads' CPU time, against a bare TLS forwarder",
  defaults: { nodes: 3, rate: Number.POSITIVE_INFINITY, sizeBytes: 2 * GiB, threads: 8, runs: 3 },

  async measure(scope, settings) {
    if (settings.nodes !== 3) throw new Error('the chain needs exactly three nodes');
    const { bare, dcache } = await alternate(scope, await createStage(scope, settings), settings, {
      bare: forwardThroughBareTls,
      dcache: forwardThroughAgent,
    });
    const gigabytes = settings.sizeBytes / 1e9;
    const perGigabyte = (outcomes: ChainOutcome[], field: 'userSeconds' | 'systemSeconds') =>
      outcomes.map(({ cpu }) => cpu[field] / gigabytes);
    const bareUser = { to: 'the bare forwarder', runs: perGigabyte(bare, 'userSeconds') };
    const bareSystem = { ...bareUser, runs: perGigabyte(bare, 'systemSeconds') };
    const percent = (secondsOf: typeof mainThread, field: keyof CpuTime) =>
      dcache.map(({ cpu }) => (100 * secondsOf(cpu, field)) / allThreads(cpu, field));
    const fullRates = dcache.map(({ cpu }) => (8 * gigabytes) / busiestThread(cpu, 'seconds'));
    return [
      ...compared('bare TLS: the chain', 's', seconds(bare)),
      ...compared('bare TLS: user CPU', 's/GB', bareUser.runs),
      ...compared('bare TLS: system CPU', 's/GB', bareSystem.runs),
      ...compared('dcache-p2p: the chain', 's', seconds(dcache), { to: 'the bare chain', runs: seconds(bare) }),
      ...compared('dcache-p2p: user CPU', 's/GB', perGigabyte(dcache, 'userSeconds'), bareUser, { atMost: 1.2 }),
      ...compared('dcache-p2p: system CPU', 's/GB', perGigabyte(dcache, 'systemSeconds'), bareSystem),
      ...typical("the main thread's share of its CPU", '%', percent(mainThread, 'seconds'), { atMost: 8 }),
      ...typical("the busiest thread's share of its CPU", '%', percent(busiestThread, 'seconds'), { atMost: 17 }),
      ...typical("the main thread's share of its user CPU", '%', percent(mainThread, 'userSeconds')),
      ...typical("the busiest thread's share of its user CPU", '%', percent(busiestThread, 'userSeconds')),
      ...typical('derived from CPU time, not measured: the busiest thread is full at', 'Gbit/s', fullRates),
      ...dcacheCosts(dcache, settings),
    ];
  },
};

function mainThread(cpu: CpuUsage, field: keyof CpuTime): number {
  return cpu.mainThread[field];
}

function busiestThread({ threads }: CpuUsage, field: keyof CpuTime): number {
  return Math.max(...threads.map((thread) => thread[field]));
}

function allThreads({ threads }: CpuUsage, field: keyof CpuTime): number {
  return threads.reduce((sum, thread) => sum + thread[field], 0);
}
