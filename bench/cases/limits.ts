/** `--upload-limit`: that it is kept and shared, and that a node far below its peers holds nobody back. */
import { alternate, type Case, type Settings } from '../case.ts';
import { curlOnOneNode } from '../contestants/curl.ts';
import { fetchBehindLimit } from '../contestants/dcache.ts';
import { createJobStage, fetchFromLimitedPeer } from '../contestants/jobs.ts';
import { compared, oneDownload, originBytes, seconds } from '../report.ts';
import { MiB } from '../rig/data.ts';
import { createStage } from '../rig/stage.ts';

export const limit: Case = {
  name: 'limit',
  summary: 'one node, limited to a tenth of its link, sends each other node a file of its own',
  defaults: { nodes: 5, rate: 1e9, sizeBytes: 32 * MiB, runs: 1 },

  async measure(scope, settings) {
    if (settings.nodes < 2) throw new Error('a limit needs a peer to send to');
    const bytesPerSecond = tenthOfLink(settings);
    const stage = await createJobStage(scope, settings, Array(settings.nodes - 1).fill(settings.sizeBytes));
    const { dcache } = await alternate(scope, stage, settings, {
      dcache: (scope, stage) => fetchFromLimitedPeer(scope, stage, bytesPerSecond),
    });
    const rates = seconds(dcache).map((time) => stage.file.sizeBytes / time / 1000);
    const theLimit = { to: 'the limit', runs: [bytesPerSecond / 1000] };
    const firstSeconds = dcache.map((outcome) => outcome.firstSeconds);
    return [
      ...compared('the limit', 'kB/s', theLimit.runs),
      ...compared('sent: the limit is kept', 'kB/s', rates, theLimit, { atMost: 1 }),
      ...compared('sent: the limit is used', 'kB/s', rates, theLimit, { atLeast: 0.9 }),
      ...compared(
        'the first to finish',
        's',
        firstSeconds,
        { to: 'the last', runs: seconds(dcache) },
        { atLeast: 0.9 },
      ),
    ];
  },
};

export const throttled: Case = {
  name: 'throttled',
  summary: "all nodes fetch, and the origin's first reader is limited to a tenth of its link; the slowest node",
  defaults: { nodes: 12, rate: 100e6, sizeBytes: 128 * MiB, runs: 1 },

  async measure(scope, settings) {
    const bytesPerSecond = tenthOfLink(settings);
    const { curl, dcache } = await alternate(scope, await createStage(scope, settings), settings, {
      curl: curlOnOneNode,
      dcache: (scope, stage) => fetchBehindLimit(scope, stage, bytesPerSecond),
    });
    // The targets are those for a node whose link is that slow.
    return [
      ...compared('curl: one download', 's', seconds(curl)),
      ...compared('dcache-p2p: slowest node', 's', seconds(dcache), oneDownload(curl), { atMost: 1.3 }),
      ...originBytes('dcache-p2p', dcache, settings, { atMost: 1.2 }),
    ];
  },
};

/** In bytes a second. */
function tenthOfLink({ rate }: Settings): number {
  if (!Number.isFinite(rate)) throw new Error('an unlimited link has no tenth; give a --rate');
  return Math.round(rate / 8 / 10);
}
