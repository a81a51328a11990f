/** Links between zones are the scarce or costly ones, so a file should cross into each zone once. */
import { alternate, type Case } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { fetchInZones } from '../contestants/dcache.ts';
import { compared, copies, dcacheCosts, oneDownload, seconds } from '../report.ts';
import { MiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

export const zones: Case = {
  name: 'zones',
  summary: 'all nodes of three zones fetch at once; the bytes that enter a zone, on the wire',
  defaults: { nodes: 12, zones: 3, rate: 100e6, sizeBytes: 128 * MiB, runs: 1 },

  async measure(scope, settings) {
    const stage = await createStage(scope, settings);
    const { curl, dcache } = await alternate(scope, stage, settings, { curl: curlOnOneNode, dcache: fetchInZones });
    const entered = dcache.map((outcome) => outcome.zoneBytes);
    return [
      ...compared('curl: one download', 's', seconds(curl)),
      ...compared('dcache-p2p: last node', 's', seconds(dcache), oneDownload(curl)),
      ...copies('dcache-p2p: into the zone that took most', entered, settings, { atMost: 1.1 }),
      ...dcacheCosts(dcache, settings),
    ];
  },
};
