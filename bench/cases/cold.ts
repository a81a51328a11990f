/** The main job: every node wants the same cold file in the same instant. */
import { alternate, type Case, type Settings } from '../case.ts';
import { curlOnEveryNode, curlOnOneNode } from '../contestants/curl.ts';
import { fetchOnEveryNode } from '../contestants/dcache.ts';
import { SWARM_TUNING, torrentToEveryNode } from '../contestants/libtorrent.ts';
import { sbcastToEveryNode } from '../contestants/sbcast.ts';
import { udpcastToEveryNode } from '../contestants/udpcast.ts';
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
  // A broadcast needs someone to receive it.
  const only = settings.only.filter((name) => settings.nodes > 1 || (name !== 'sbcast' && name !== 'udpcast'));
  return alternate(
    scope,
    await createStage(scope, settings),
    { ...settings, only },
    {
      curl: curlOnOneNode,
      hadoop: curlOnEveryNode,
      libtorrent: (scope, stage) => torrentToEveryNode(scope, stage, { ...SWARM_TUNING, ...settings.libtorrent }),
      sbcast: (scope, stage) => sbcastToEveryNode(scope, stage, settings.sbcast),
      udpcast: (scope, stage) => udpcastToEveryNode(scope, stage, settings.udpcast),
      dcache: fetchOnEveryNode,
    },
  );
}

async function coldFigures(scope: Scope, settings: Settings, target: Target): Promise<Figure[]> {
  const { curl, hadoop, libtorrent, sbcast, udpcast, dcache } = await raceCold(scope, settings);
  const floor = oneDownload(curl);
  const swarmSeconds = libtorrent.map((outcome) => outcome.swarmSeconds);
  const broadcastSeconds = sbcast.map((outcome) => outcome.broadcastSeconds);
  return [
    ...compared('curl: one download', 's', seconds(curl)),
    ...compared('every node reads the origin', 's', seconds(hadoop), floor),
    ...originBytes('every node reads the origin', hadoop, settings),
    ...compared('libtorrent: swarm alone', 's', swarmSeconds, floor),
    ...compared('libtorrent: pull, hash and swarm', 's', seconds(libtorrent), floor),
    ...originBytes('libtorrent', libtorrent, settings),
    ...compared('sbcast: broadcast alone', 's', broadcastSeconds, floor),
    ...compared('sbcast: pull and broadcast', 's', seconds(sbcast), floor),
    ...originBytes('sbcast', sbcast, settings),
    ...compared('udpcast, fed by curl', 's', seconds(udpcast), floor),
    ...originBytes('udpcast', udpcast, settings),
    ...compared('dcache-p2p: last node', 's', seconds(dcache), floor, target),
    ...dcacheCosts(dcache, settings),
  ];
}
