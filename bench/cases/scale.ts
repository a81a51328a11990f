/** The cold fetch over several node counts, which gives the plots their real points. */
import type { Case, ContestantName, Settings } from '../case.ts';
import { METHODS, type Point, replacePoints } from '../plots/points.ts';
import { compared, copies, type Figure, formatLinkAndFile, oneDownload, seconds } from '../report.ts';
import type { Scope } from '../rig/scope.ts';
import type { Outcome } from '../rig/stage.ts';
import { raceCold, wide } from './cold.ts';

/** With the whole file, every node reading the origin would take half an hour. */
const HADOOP_SHARE_OF_FILE = 1 / 8;

export const scale: Case = {
  name: 'scale',
  summary: 'all nodes fetch at once, at several node counts; where every node reads the origin, an eighth of the file',
  defaults: { ...wide.defaults, counts: [2, 4, 8, 16, 48] },

  async measure(scope, settings) {
    const smaller = { ...settings, sizeBytes: Math.ceil(settings.sizeBytes * HADOOP_SHARE_OF_FILE) };
    const results = [
      ...(await sweep(scope, settings, ['libtorrent', 'dcache'])),
      ...(await sweep(scope, smaller, ['hadoop'])),
    ];
    const points = results.map(({ point }) => point);
    if (settings.record) await replacePoints('real', points);
    return results.flatMap(({ figures }) => figures);
  },
};

interface Result {
  point: Omit<Point, 'kind'>;
  figures: Figure[];
}

/** Times one download, and then those of `contestants` that were chosen at each node count. */
async function sweep(scope: Scope, settings: Settings, contestants: ContestantName[]): Promise<Result[]> {
  const only = contestants.filter((name) => settings.only.includes(name));
  if (only.length === 0) return [];
  const race = (nodes: number, only: ContestantName[]) =>
    scope.nested((inner) => raceCold(inner, { ...settings, nodes, only }));
  const floor = oneDownload((await race(1, ['curl'])).curl);
  const setting = formatLinkAndFile(settings);

  const resultOf = (method: string, nodes: number, outcomes: readonly Outcome[]): Result[] => {
    const label = `${nodes} nodes, ${method}`;
    const bytes = outcomes.map((outcome) => outcome.originBytes);
    const [time] = compared(label, 's', seconds(outcomes), floor);
    const [origin] = copies(`${label}: origin`, bytes, settings);
    if (!time?.ratio || !origin?.ratio) return [];
    const point = { method, nodes, downloads: time.ratio.value, originCopies: origin.ratio.value, setting };
    return [{ point, figures: [time, origin] }];
  };

  const results: Result[] = [];
  for (const nodes of settings.counts ?? [settings.nodes]) {
    const { hadoop, libtorrent, dcache } = await race(nodes, only);
    const swarmAlone = libtorrent.map((outcome) => ({ ...outcome, seconds: outcome.swarmSeconds }));
    results.push(
      ...resultOf(METHODS.dcache, nodes, dcache),
      ...resultOf(METHODS.swarm, nodes, swarmAlone),
      ...resultOf(METHODS.libtorrent, nodes, libtorrent),
      ...resultOf(METHODS.hadoop, nodes, hadoop),
    );
  }
  return results;
}
