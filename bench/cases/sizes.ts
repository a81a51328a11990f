/** Sizes at which code tends to break: nothing, one byte, each side of a block's edge, and each side of 31 and 32 bits. */
import { alternate, type Case } from '../case.ts';
import { fetchOnEveryNode, lockOnOneNode } from '../contestants/dcache.ts';
import { compared, dcacheCosts, type Figure, seconds } from '../report.ts';
import { GiB, KiB, MiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

const BLOCK_BYTES = 256 * KiB;
const SIZES = [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 2 * GiB, 3e9, 4 * GiB + MiB + 1];

export const sizes: Case = {
  name: 'sizes',
  summary: "a fetch and a lock of 0 bytes, 1 byte, around a block's edge, 2 GiB, 3 GB, 4 GiB and the full size",
  defaults: { nodes: 3, rate: Number.POSITIVE_INFINITY, sizeBytes: 10 * GiB, runs: 1 },

  async measure(scope, settings) {
    const figures: Figure[] = [];
    for (const sizeBytes of [...SIZES.filter((size) => size < settings.sizeBytes), settings.sizeBytes]) {
      const shape = { ...settings, sizeBytes };
      await scope.nested(async (scope) => {
        const stage = await createStage(scope, shape);
        for (const [command, contestant] of Object.entries({ fetch: fetchOnEveryNode, lock: lockOnOneNode })) {
          const { dcache } = await alternate(scope, stage, settings, { dcache: contestant });
          const name = `${command} ${sizeBytes} B`;
          figures.push(...compared(`${name}: time`, 's', seconds(dcache)), ...dcacheCosts(dcache, shape, name));
        }
      });
    }
    return figures;
  },
};
