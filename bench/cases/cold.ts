/** The main job: every node wants the same cold file in the same instant. */
import { alternate, type Case, type Settings } from '../case.ts';
import { curlOnEveryNode, curlOnOneNode } from '../contestants/curl.ts';
import { fetchOnEveryNode } from '../contestants/dcache.ts';
import { SWARM_TUNING, torrentToEveryNode } from '../contestants/libtorrent.ts';
import { compared, dcacheCosts, type Figure, oneDownload, originBytes, seconds, type Target } from '../report.ts';
import { MiB } from '../rig/data.ts';
import type { Scope } from '../rig/scope.ts';
import { createStage } from '../rig/stage.ts';

export const cold: Case = {
  name: 'cold',
  summary: 'all nodes fetch at once; the time of the last',
  defaults: { nodes: 16, rate: 100e6, sizeBytes: 128 * MiB, runs: 1 },
  measure: (scope, settings) => coldFigures(scope, settings, { atMost: 1.08 }),
};

export const wide: Case = {
  name: 'wide',
  summary: 'many nodes on slow links fetch at once; the time of the last',
  defaults: { nodes: 48, rate: 25e6, sizeBytes: 64 * MiB, runs: 1 },

  measure(scope, settings) {
    // Every node reading the origin would take eighteen minutes. `scale` has it.
    const only = settings.only.filter((name) => name !== 'hadoop');
    return coldFigures(scope, { ...settings, only }, { atMost: 1.2 });
  },
};

export async function raceCold(scope: Scope, settings: Settings) {
  return alternate(scope, await createStage(scope, settings), settings, {
    curl: curlOnOneNode,
    hadoop: curlOnEveryNode,
    libtorrent: (scope, stage) => torrentToEveryNode(scope, stage, { ...SWARM_TUNING, ...settings.libtorrent }),
    dcache: fetchOnEveryNode,
  });
}

async function coldFigures(scope: Scope, settings: Settings, target: Target): Promise<Figure[]> {
  const { curl, hadoop, libtorrent, dcache } = await raceCold(scope, settings);
  const floor = oneDownload(curl);
  const swarmSeconds = libtorrent.map((outcome) => outcome.swarmSeconds);
  return [
    ...compared('curl: one download', 's', seconds(curl)),
    ...compared('every node reads the origin', 's', seconds(hadoop), floor),
    ...originBytes('every node reads the origin', hadoop, settings),
    ...compared('libtorrent: swarm alone', 's', swarmSeconds, floor),
    ...compared('libtorrent: pull, hash and swarm', 's', seconds(libtorrent), floor),
    ...originBytes('libtorrent', libtorrent, settings),
    ...compared('dcache-p2p: last node', 's', seconds(dcache), floor, target),
    ...dcacheCosts(dcache, settings),
  ];
}
