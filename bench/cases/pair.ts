/** The speed of the transport itself: one peer to another, file to file, with no limit on the link. */
import { alternate, type Case } from '../case.ts';
import { fetchFromPeer } from '../contestants/dcache.ts';
import { PAIR_TUNING, torrentToEveryNode } from '../contestants/libtorrent.ts';
import { compared, dcacheCosts, seconds } from '../report.ts';
import { GiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

export const pair: Case = {
  name: 'pair',
  summary: 'one peer to another, file to file',
  defaults: { nodes: 2, rate: Number.POSITIVE_INFINITY, sizeBytes: 1.5 * GiB, runs: 3 },

  async measure(scope, settings) {
    if (settings.nodes < 2) throw new Error('a pair needs two nodes');
    const stage = await createStage(scope, settings);
    const { libtorrent, dcache, cleartext } = await alternate(scope, stage, settings, {
      libtorrent: (scope, stage) => torrentToEveryNode(scope, stage, { ...PAIR_TUNING, ...settings.libtorrent }),
      dcache: fetchFromPeer,
      cleartext: (scope, stage) => fetchFromPeer(scope, stage, ['--cleartext-blocks']),
    });
    const rates = (times: number[]) => times.map((time) => settings.sizeBytes / 1e6 / time);
    const torrent = { to: 'libtorrent', runs: rates(libtorrent.map((outcome) => outcome.swarmSeconds)) };
    return [
      ...compared('libtorrent, unencrypted', 'MB/s', torrent.runs),
      ...compared('dcache-p2p, encrypted', 'MB/s', rates(seconds(dcache)), torrent, { atLeast: 1.25 }),
      ...dcacheCosts(dcache, settings, 'encrypted'),
      ...compared('dcache-p2p, in clear', 'MB/s', rates(seconds(cleartext)), torrent, { atLeast: 2 }),
      ...dcacheCosts(cleartext, settings, 'in clear'),
    ];
  },
};
