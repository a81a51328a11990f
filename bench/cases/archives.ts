/** A Python installation as an archive: from a local disk, across a cluster, and ten times over. */
import prettyBytes from 'pretty-bytes';
import { alternate, type Case } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { type DcacheOutcome, unpackOnEveryNode } from '../contestants/dcache.ts';
import { untar, unzip } from '../contestants/unpackers.ts';
import { compared, dcacheCosts, type Figure, oneDownload, peakMemory, seconds } from '../report.ts';
import { type Archive, chooseTree, pack } from '../rig/archives.ts';
import { localDisk } from '../rig/origin.ts';
import { stageFor } from '../rig/stage.ts';

const ONE_NODE = { nodes: 1, rate: Number.POSITIVE_INFINITY, sizeBytes: 200e6 };
const MAX_UNPACKING_MEMORY_MIB = 400;
const RIVALS = [
  { format: 'tgz', name: 'tar -xzf', rival: 'tar', target: { atLeast: 1.5 } },
  { format: 'zip', name: 'unzip', rival: 'unzip', target: { atLeast: 1.5 } },
  { format: 'tar', name: 'tar -xf', rival: 'tar', target: undefined },
] as const;

export const unpack: Case = {
  name: 'unpack',
  summary: 'a cold fetch of an archive on the local disk, until its tree is ready',
  defaults: { ...ONE_NODE, runs: 5 },

  async measure(scope, settings) {
    const tree = await chooseTree(scope, settings);
    const field = { tar: untar, unzip, dcache: unpackOnEveryNode };
    const figures: Figure[] = [];
    for (const { format, name, rival, target } of RIVALS) {
      const stage = await stageFor(scope, settings, await pack(scope, tree, format), localDisk);
      const only = settings.only.filter((contestant) => contestant === rival || contestant === 'dcache');
      const outcomes = await alternate(scope, stage, { ...settings, only }, field);
      const speed = { to: `the speed of ${name}`, runs: seconds(outcomes[rival]), inverse: true };
      figures.push(
        ...compared(`${name}: ${contents(stage.file)}`, 's', speed.runs),
        ...compared(`dcache-p2p: ${format}`, 's', seconds(outcomes.dcache), speed, target),
      );
    }
    return figures;
  },
};

export const ready: Case = {
  name: 'ready',
  summary: 'all nodes fetch a tgz at once; the time until the last has its tree',
  defaults: { ...ONE_NODE, nodes: 8, rate: 100e6, runs: 3 },

  async measure(scope, settings) {
    const stage = await stageFor(scope, settings, await pack(scope, await chooseTree(scope, settings), 'tgz'));
    const { curl, tar, dcache } = await alternate(scope, stage, settings, {
      curl: curlOnOneNode,
      tar: untar,
      dcache: unpackOnEveryNode,
    });
    return [
      ...compared(`curl: one download of ${contents(stage.file)}`, 's', seconds(curl)),
      // The nodes share this machine's cores, so this shows how much of a download's time unpacking needs of them.
      ...compared('tar -xzf on every node, with no download', 's', seconds(tar), oneDownload(curl)),
      ...compared('dcache-p2p: last node', 's', seconds(dcache), oneDownload(curl), { atMost: 1.3 }),
      ...dcacheCosts(dcache, stage.shape),
    ];
  },
};

export const entries: Case = {
  name: 'entries',
  summary: 'a local tgz that holds the installation ten times, against one that holds it once',
  defaults: { ...ONE_NODE, runs: 3 },

  async measure(scope, settings) {
    const tree = await chooseTree(scope, settings);
    const sideOf = async (copies: number) => ({
      stage: await stageFor(scope, settings, await pack(scope, tree, 'fast.tgz', copies), localDisk),
      outcomes: [] as DcacheOutcome[],
    });
    const [once, tenfold] = await Promise.all([sideOf(1), sideOf(10)]);
    for (let run = 0; run < settings.runs; run++) {
      for (const { stage, outcomes } of [once, tenfold]) {
        const { dcache } = await alternate(scope, stage, { ...settings, runs: 1 }, { dcache: unpackOnEveryNode });
        outcomes.push(...dcache);
      }
    }
    const single = { to: 'the time of one copy', runs: seconds(once.outcomes) };
    return [
      ...compared(contents(once.stage.file), 's', single.runs),
      ...compared(contents(tenfold.stage.file), 's', seconds(tenfold.outcomes), single, { atMost: 12 }),
      ...peakMemory('ten copies', tenfold.outcomes, MAX_UNPACKING_MEMORY_MIB),
    ];
  },
};

function contents({ tree, roots, sizeBytes }: Archive): string {
  const unpacked = prettyBytes(roots.length * tree.sizeBytes);
  return `${roots.length * tree.entryCount} entries, ${unpacked} in ${prettyBytes(sizeBytes)}`;
}
