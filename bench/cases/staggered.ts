/** Tasks seldom start together: here they arrive one by one while the first download runs. */
import { alternate, type Case } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { fetchOnEveryNode } from '../contestants/dcache.ts';
import { compared, dcacheCosts, median, oneDownload, seconds } from '../report.ts';
import { createStage } from '../rig/stage.ts';
import { cold } from './cold.ts';

export const staggered: Case = {
  name: 'staggered',
  summary: "starts spread over one download's time; the slowest node, from its own start",
  defaults: cold.defaults,

  async measure(scope, settings) {
    const stage = await createStage(scope, settings);
    // The spread is curl's time, so curl runs first, whoever else was chosen.
    const { curl } = await alternate(scope, stage, { ...settings, only: ['curl'] }, { curl: curlOnOneNode });
    const { dcache } = await alternate(scope, stage, settings, {
      dcache: (scope, stage) => fetchOnEveryNode(scope, stage, median(seconds(curl))),
    });
    return [
      ...compared('curl: one download', 's', seconds(curl)),
      ...compared('dcache-p2p: slowest node', 's', seconds(dcache), oneDownload(curl), { atMost: 1.2 }),
      ...dcacheCosts(dcache, settings),
    ];
  },
};
