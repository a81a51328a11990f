/** A sharded model: every node wants all of its files, from an origin that may cap each client. */
import type { Case, Settings } from '../case.ts';
import { createJobStage, type JobStage } from '../contestants/jobs.ts';
import { compared, dcacheCosts, oneDownload, seconds } from '../report.ts';
import { MiB } from '../rig/data.ts';
import type { Host } from '../rig/host.ts';
import { capClients } from '../rig/network.ts';
import { startNginx } from '../rig/nginx.ts';
import type { Scope } from '../rig/scope.ts';
import { raceJob } from './jobs.ts';

const SHARDS = 13;
/** The share of its link that the origin gives one client. */
const CLIENT_SHARE = 1 / 4;

export const shards: Case = {
  name: 'shards',
  summary: `all nodes fetch the same ${SHARDS} cold shards at once; the time of the last`,
  defaults: { nodes: 8, rate: 100e6, sizeBytes: 16 * MiB, runs: 1 },

  async measure(scope, settings) {
    const stage = await createJobStage(scope, settings, Array(SHARDS).fill(settings.sizeBytes));
    return jobFigures(scope, stage, settings, 1.15);
  },
};

export const capped: Case = {
  name: 'capped',
  summary: 'the same shards, from an origin that gives each client a quarter of its link; the time of the last',
  defaults: shards.defaults,

  async measure(scope, settings) {
    const stage = await createCappedStage(scope, settings, Array(SHARDS).fill(settings.sizeBytes));
    return jobFigures(scope, stage, settings, 0.32);
  },
};

export async function createCappedStage(scope: Scope, settings: Settings, sizes: readonly number[]): Promise<JobStage> {
  if (!Number.isFinite(settings.rate)) throw new Error('a cap is a share of the link, so the link needs a rate');
  let server: Host | undefined;
  const stage = await createJobStage(scope, settings, sizes, (inner, host) => {
    server = host;
    return startNginx(inner, host);
  });
  await capClients(scope, server as Host, stage.hosts, CLIENT_SHARE * settings.rate);
  return stage;
}

async function jobFigures(scope: Scope, stage: JobStage, settings: Settings, atMost: number) {
  const { curl, dcache, shape } = await raceJob(scope, stage, settings);
  return [
    ...compared('curl: one download of their total', 's', seconds(curl)),
    ...compared('dcache-p2p: last node', 's', seconds(dcache), oneDownload(curl), { atMost }),
    ...dcacheCosts(dcache, shape),
  ];
}
