/** The speed of the transport itself: one peer to another, file to file, with no limit on the link. */
import { alternate, type Case } from '../case.ts';
import { fetchFromPeer } from '../contestants/dcache.ts';
import { PAIR_TUNING, torrentToEveryNode } from '../contestants/libtorrent.ts';
import { compared, dcacheCosts } from '../report.ts';
import { GiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

export const pair: Case = {
  name: 'pair',
  summary: 'one peer to another, file to file',
  defaults: { nodes: 2, rate: Number.POSITIVE_INFINITY, sizeBytes: 1.5 * GiB, runs: 3 },

  async measure(scope, settings) {
    if (settings.nodes < 2) throw new Error('a pair needs two nodes');
    const { libtorrent, dcache } = await alternate(scope, await createStage(scope, settings), settings, {
      libtorrent: (scope, stage) => torrentToEveryNode(scope, stage, { ...PAIR_TUNING, ...settings.libtorrent }),
      dcache: fetchFromPeer,
    });
    const megabytes = settings.sizeBytes / 1e6;
    const torrentRates = libtorrent.map((outcome) => megabytes / outcome.swarmSeconds);
    const dcacheRates = dcache.map((outcome) => megabytes / outcome.seconds);
    return [
      ...compared('libtorrent, unencrypted', 'MB/s', torrentRates),
      ...compared(
        'dcache-p2p, encrypted',
        'MB/s',
        dcacheRates,
        { to: 'libtorrent', runs: torrentRates },
        { atLeast: 2 },
      ),
      ...dcacheCosts(dcache, settings),
    ];
  },
};
