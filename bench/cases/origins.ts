/** The speed of reading each kind of origin: real S3, real HDFS, slow connections, and a fast link. */
import { alternate, type Case, type Settings } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { fetchOnEveryNode } from '../contestants/dcache.ts';
import {
  type Comparison,
  compared,
  dcacheCosts,
  type Figure,
  maxMemoryMiB,
  oneDownload,
  originBytes,
  peakMemory,
  seconds,
} from '../report.ts';
import { GiB, MiB } from '../rig/data.ts';
import { pacedNginx, startNginx } from '../rig/nginx.ts';
import { localDisk, type StartOrigin } from '../rig/origin.ts';
import type { Scope } from '../rig/scope.ts';
import { startCeph, startHdfs } from '../rig/servers.ts';
import { createStage, type Outcome } from '../rig/stage.ts';

/** The most that still rounds to 1.00. Requests and their packets' headers keep it from being exactly 1. */
const ONE_READ_ON_THE_WIRE = { atMost: 1.005 };
const CONNECTIONS_TO_FILL_LINK = 8;

export const s3 = clusterFrom('s3', "Ceph's S3 gateway", startCeph);
export const hdfs = clusterFrom('hdfs', 'HDFS', startHdfs);

export const paced: Case = {
  name: 'paced',
  summary: 'one node, from an origin that gives each connection an eighth of the link',
  defaults: { nodes: 1, rate: 1e9, sizeBytes: 256 * MiB, runs: 3 },

  async measure(scope, settings) {
    if (!Number.isFinite(settings.rate)) throw new Error('an unlimited link has no eighth; give a --rate');
    const { curl, dcache } = await againstCurl(scope, settings, pacedNginx(settings.rate / CONNECTIONS_TO_FILL_LINK));
    return [
      ...compared('curl', 's', seconds(curl)),
      ...compared('dcache-p2p', 's', seconds(dcache), rateOfCurl(curl), { atLeast: 6 }),
      ...dcacheCosts(dcache, settings),
    ];
  },
};

export const gigabit: Case = {
  name: 'gigabit',
  summary: 'one node, from nginx on a fast link',
  defaults: { nodes: 1, rate: 1e9, sizeBytes: 512 * MiB, runs: 3 },

  async measure(scope, settings) {
    const { curl, dcache } = await againstCurl(scope, settings, startNginx);
    return [
      ...compared('curl: one download', 's', seconds(curl)),
      ...compared('dcache-p2p', 's', seconds(dcache), oneDownload(curl), { atMost: 1.1 }),
      ...dcacheCosts(dcache, settings),
    ];
  },
};

export const unlimited: Case = {
  name: 'unlimited',
  summary: 'one node, from nginx with no limit on the link, against curl to a file',
  defaults: { nodes: 1, rate: Number.POSITIVE_INFINITY, sizeBytes: 2 * GiB, runs: 3 },

  async measure(scope, settings) {
    const { curl, dcache } = await againstCurl(scope, settings, startNginx);
    return [
      ...compared('curl', 's', seconds(curl)),
      ...compared('dcache-p2p', 's', seconds(dcache), rateOfCurl(curl), { atLeast: 0.7 }),
      ...dcacheCosts(dcache, settings),
    ];
  },
};

export const connections: Case = {
  name: 'connections',
  summary: 'one node, from an origin that gives each connection 200 Mbit/s; the memory that many connections take',
  defaults: { nodes: 1, rate: Number.POSITIVE_INFINITY, sizeBytes: 6 * GiB, threads: 8, runs: 1 },

  async measure(scope, settings) {
    const stage = await createStage(scope, settings, pacedNginx(200e6));
    const { dcache } = await alternate(scope, stage, settings, { dcache: fetchOnEveryNode });
    return [...compared('dcache-p2p', 's', seconds(dcache)), ...dcacheCosts(dcache, settings)];
  },
};

export const origins: Case = {
  name: 'origins',
  summary: 'one node, from each kind of origin, with no limit on the link',
  defaults: { nodes: 1, rate: Number.POSITIVE_INFINITY, sizeBytes: 256 * MiB, runs: 3 },

  async measure(scope, settings) {
    const figures: Figure[] = [];
    for (const [name, start] of Object.entries({
      file: localDisk,
      nginx: startNginx,
      s3: startCeph,
      hdfs: startHdfs,
    })) {
      const { curl, dcache } = await scope.nested((inner) => againstCurl(inner, settings, start));
      figures.push(
        ...compared(`curl: ${name}`, 's', seconds(curl)),
        ...compared(`dcache-p2p: ${name}`, 's', seconds(dcache), oneDownload(curl)),
      );
    }
    return figures;
  },
};

function clusterFrom(name: string, server: string, startOrigin: StartOrigin): Case {
  return {
    name,
    summary: `all nodes fetch at once from ${server}; the time of the last`,
    defaults: { nodes: 8, rate: 100e6, sizeBytes: 128 * MiB, runs: 3 },

    async measure(scope, settings) {
      const { curl, dcache } = await againstCurl(scope, settings, startOrigin);
      const onWire = { to: 'one download, on the wire', runs: curl.map((outcome) => outcome.originBytes) };
      const worst = dcache.length > 0 ? [Math.max(...dcache.map((outcome) => outcome.originBytes))] : [];
      return [
        ...compared('curl: one download', 's', seconds(curl)),
        ...originBytes('curl', curl, settings),
        ...compared('dcache-p2p: last node', 's', seconds(dcache), oneDownload(curl), { atMost: 1.2 }),
        ...compared('dcache-p2p: origin', 'bytes', worst, onWire, ONE_READ_ON_THE_WIRE),
        ...peakMemory('dcache-p2p', dcache, maxMemoryMiB(settings)),
      ];
    },
  };
}

function rateOfCurl(curl: readonly Outcome[]): Comparison {
  return { to: 'the rate of curl', runs: seconds(curl), inverse: true };
}

async function againstCurl(scope: Scope, settings: Settings, startOrigin: StartOrigin) {
  const stage = await createStage(scope, settings, startOrigin);
  return alternate(scope, stage, settings, { curl: curlOnOneNode, dcache: fetchOnEveryNode });
}
