/** A cluster that boots and fetches in the same instant must still read the origin once. */
import { alternate, type Case } from '../case.ts';
import { fetchWhileBooting } from '../contestants/dcache.ts';
import { compared, dcacheCosts, type Figure, seconds } from '../report.ts';
import { createStage } from '../rig/stage.ts';
import { cold } from './cold.ts';

export const boot: Case = {
  name: 'boot',
  summary: 'agents and fetches all start in the same instant',
  defaults: cold.defaults,

  async measure(scope, settings) {
    const stage = await createStage(scope, settings);
    const figures: Figure[] = [];
    for (const seeds of settings.seeds) {
      const { dcache } = await alternate(scope, stage, settings, {
        dcache: (scope, stage) => fetchWhileBooting(scope, stage, seeds),
      });
      const name = seeds === 'one' ? 'one seed' : 'every node a seed';
      figures.push(...compared(`${name}: last node`, 's', seconds(dcache)), ...dcacheCosts(dcache, settings, name));
    }
    return figures;
  },
};
