/** Jobs as they mostly are: a tiny file, many small ones, or several large ones. */
import { alternate, type Case, type Settings } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { createJobStage, fetchColdThenWarm, fetchJobOnEveryNode, type JobStage } from '../contestants/jobs.ts';
import { compared, dcacheCosts, median, oneDownload, seconds, typical } from '../report.ts';
import { KiB, MiB } from '../rig/data.ts';
import type { Scope } from '../rig/scope.ts';

/** The first, and enough others for a median. */
const TINY_FILES = 10;
const MAX_MS_OVER_WARM = { atMost: 100 };
const MANY_FILES = 200;
const SEVERAL_FILES = 8;

export const tiny: Case = {
  name: 'tiny',
  summary: 'a new cluster fetches tiny files in turn, each cold and then warm; the time of the last node',
  defaults: { nodes: 8, rate: 100e6, sizeBytes: KiB, runs: 3 },

  async measure(scope, settings) {
    const stage = await createJobStage(scope, settings, Array(TINY_FILES).fill(settings.sizeBytes));
    const { dcache } = await alternate(scope, stage, settings, { dcache: fetchColdThenWarm });
    const runs = dcache.map((outcome) => ({
      warmMs: 1000 * median(outcome.warmSeconds),
      firstMs: 1000 * outcome.seconds,
      laterMs: 1000 * median(outcome.laterSeconds),
    }));
    const warm = runs.map(({ warmMs }) => warmMs);
    const first = runs.map(({ firstMs, warmMs }) => firstMs - warmMs);
    const later = runs.map(({ laterMs, warmMs }) => laterMs - warmMs);
    return [
      ...typical('warm', 'ms', warm),
      ...typical("the cluster's first fetch, over warm", 'ms', first, MAX_MS_OVER_WARM),
      ...typical('later cold files, over warm', 'ms', later, MAX_MS_OVER_WARM),
    ];
  },
};

export const many: Case = {
  name: 'many',
  summary: `all nodes fetch ${MANY_FILES} cold files, from 1 KiB to the full size; the time of the last`,
  defaults: { nodes: 8, rate: 100e6, sizeBytes: 64 * KiB, runs: 3 },

  async measure(scope, settings) {
    const stepBytes = (settings.sizeBytes - KiB) / (MANY_FILES - 1);
    const sizes = Array.from({ length: MANY_FILES }, (_, index) => Math.round(KiB + index * stepBytes));
    const { curl, dcache, shape } = await runJob(scope, settings, sizes);
    return [
      ...compared('curl: one download of their total', 's', seconds(curl)),
      ...typical('dcache-p2p: last node', 's', seconds(dcache), { atMost: 3 }),
      ...dcacheCosts(dcache, shape),
    ];
  },
};

export const several: Case = {
  name: 'several',
  summary: `all nodes fetch the same ${SEVERAL_FILES} cold files at once; the time of the last`,
  defaults: { nodes: 8, rate: 100e6, sizeBytes: 16 * MiB, runs: 1 },

  async measure(scope, settings) {
    const { curl, dcache, shape } = await runJob(scope, settings, Array(SEVERAL_FILES).fill(settings.sizeBytes));
    return [
      ...compared('curl: one download of their total', 's', seconds(curl)),
      ...compared('dcache-p2p: last node', 's', seconds(dcache), oneDownload(curl), { atMost: 1.3 }),
      ...dcacheCosts(dcache, shape),
    ];
  },
};

async function runJob(scope: Scope, settings: Settings, sizes: readonly number[]) {
  return raceJob(scope, await createJobStage(scope, settings, sizes), settings);
}

/** `curl` downloads one file as large as all of the job's. */
export async function raceJob(scope: Scope, stage: JobStage, settings: Settings) {
  const outcomes = await alternate(scope, stage, settings, { curl: curlOnOneNode, dcache: fetchJobOnEveryNode });
  return { ...outcomes, shape: stage.shape };
}
