/** The main job: every node wants the same cold file in the same instant. */
import { alternate, type Case } from '../case.ts';
import { curlOnEveryNode, curlOnOneNode } from '../contestants/curl.ts';
import { fetchOnEveryNode } from '../contestants/dcache.ts';
import { SWARM_TUNING, torrentToEveryNode } from '../contestants/libtorrent.ts';
import { compared, dcacheCosts, oneDownload, originBytes, seconds } from '../report.ts';
import { MiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

export const cold: Case = {
  name: 'cold',
  summary: 'all nodes fetch at once; the time of the last',
  defaults: { nodes: 16, rate: 100e6, sizeBytes: 128 * MiB, runs: 1 },

  async measure(scope, settings) {
    const { curl, hadoop, libtorrent, dcache } = await alternate(scope, await createStage(scope, settings), settings, {
      curl: curlOnOneNode,
      hadoop: curlOnEveryNode,
      libtorrent: (scope, stage) => torrentToEveryNode(scope, stage, { ...SWARM_TUNING, ...settings.libtorrent }),
      dcache: fetchOnEveryNode,
    });
    const floor = oneDownload(curl);
    const swarmSeconds = libtorrent.map((outcome) => outcome.swarmSeconds);
    return [
      ...compared('curl: one download', 's', seconds(curl)),
      ...compared('every node reads the origin', 's', seconds(hadoop), floor),
      ...originBytes('every node reads the origin', hadoop, settings),
      ...compared('libtorrent: swarm alone', 's', swarmSeconds, floor),
      ...compared('libtorrent: pull, hash and swarm', 's', seconds(libtorrent), floor),
      ...originBytes('libtorrent', libtorrent, settings),
      ...compared('dcache-p2p: last node', 's', seconds(dcache), floor, { atMost: 1.15 }),
      ...dcacheCosts(dcache, settings),
    ];
  },
};
