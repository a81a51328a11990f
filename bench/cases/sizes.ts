/** Sizes at which code tends to break: nothing, one byte, each side of a block's edge, and past 32 bits. */
import { alternate, type Case } from '../case.ts';
import { fetchOnEveryNode } from '../contestants/dcache.ts';
import { compared, dcacheCosts, type Figure, seconds } from '../report.ts';
import { GiB, KiB, MiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

const BLOCK_BYTES = 256 * KiB;
const SMALL_SIZES = [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1];

export const sizes: Case = {
  name: 'sizes',
  summary: "0 bytes, 1 byte, around a block's edge, and the full size",
  defaults: { nodes: 3, rate: Number.POSITIVE_INFINITY, sizeBytes: 4 * GiB + MiB + 1, runs: 1 },

  async measure(scope, settings) {
    const figures: Figure[] = [];
    for (const sizeBytes of new Set([...SMALL_SIZES, settings.sizeBytes])) {
      const shape = { ...settings, sizeBytes };
      const { dcache } = await scope.nested(async (scope) =>
        alternate(scope, await createStage(scope, shape), settings, { dcache: fetchOnEveryNode }),
      );
      const name = `${sizeBytes} B`;
      figures.push(...compared(`${name}: last node`, 's', seconds(dcache)), ...dcacheCosts(dcache, shape, name));
    }
    return figures;
  },
};
