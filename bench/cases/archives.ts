/** Archives: a Python installation from a local disk, across a cluster and ten times over; and every format and shape. */
import prettyBytes from 'pretty-bytes';
import { alternate, type Case, type Settings } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { type DcacheOutcome, unpackOnEveryNode } from '../contestants/dcache.ts';
import { untar, unzip } from '../contestants/unpackers.ts';
import { compared, dcacheCosts, type Figure, oneDownload, peakMemory, seconds, type Target } from '../report.ts';
import { type Archive, chooseTree, type Format, pack, type Tree } from '../rig/archives.ts';
import { localDisk } from '../rig/origin.ts';
import type { Scope } from '../rig/scope.ts';
import { stageFor } from '../rig/stage.ts';
import { createTree } from '../rig/trees.ts';

const ONE_NODE = { nodes: 1, rate: Number.POSITIVE_INFINITY, sizeBytes: 200e6 };
const MAX_UNPACKING_MEMORY_MIB = 400;
const FORMATS = ['tar', 'tgz', 'zip', 'jar', 'tar.zst', 'tar.bz2', 'tar.xz'] as const;

export const unpack: Case = {
  name: 'unpack',
  summary: 'a cold fetch of an archive on the local disk, until its tree is ready',
  defaults: { ...ONE_NODE, runs: 5 },

  async measure(scope, settings) {
    const tree = await chooseTree(scope, settings);
    return [
      ...(await againstNativeTool(scope, settings, tree, 'tgz', { atLeast: 1.5 })),
      ...(await againstNativeTool(scope, settings, tree, 'zip', { atLeast: 1.5 })),
      ...(await againstNativeTool(scope, settings, tree, 'tar')),
    ];
  },
};

export const hugeFiles = everyFormat('huge-files', 'three large files', 96e6, () => 3);
export const tinyFiles = everyFormat('tiny-files', 'very many tiny files', 4e6, (sizeBytes) => sizeBytes / 200);
export const tinyArchive = everyFormat('tiny-archive', 'ten small files', 20e3, () => 10);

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

function everyFormat(name: string, holds: string, sizeBytes: number, fileCountOf: (sizeBytes: number) => number): Case {
  return {
    name,
    summary: `a local archive of ${holds} in each format, against the format's own tool`,
    defaults: { ...ONE_NODE, sizeBytes, runs: 3 },

    async measure(scope, settings) {
      const fileCount = Math.ceil(fileCountOf(settings.sizeBytes));
      const tree = await createTree(scope, fileCount, settings.sizeBytes / fileCount);
      const figures: Figure[] = [];
      for (const format of FORMATS) figures.push(...(await againstNativeTool(scope, settings, tree, format)));
      return figures;
    },
  };
}

async function againstNativeTool(scope: Scope, settings: Settings, tree: Tree, format: Format, target?: Target) {
  const stage = await stageFor(scope, settings, await pack(scope, tree, format), localDisk);
  const field = { tar: untar, unzip, dcache: unpackOnEveryNode };
  const tool = format === 'zip' || format === 'jar' ? 'unzip' : 'tar';
  const only = settings.only.filter((contestant) => contestant === tool || contestant === 'dcache');
  const { dcache, [tool]: outcomes } = await alternate(scope, stage, { ...settings, only }, field);
  const speed = { to: `the speed of ${tool}`, runs: seconds(outcomes), inverse: true };
  return [
    ...compared(`${tool}: ${contents(stage.file)}`, 's', speed.runs),
    ...compared(`dcache-p2p: ${format}`, 's', seconds(dcache), speed, target),
  ];
}

function contents({ tree, roots, sizeBytes }: Archive): string {
  const unpacked = prettyBytes(roots.length * tree.sizeBytes);
  return `${roots.length * tree.entryCount} entries, ${unpacked} in ${prettyBytes(sizeBytes)}`;
}
