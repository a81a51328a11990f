/** `status`: the agent, its members and its running transfers; or the figures of every node. */
import type { Command } from 'commander';
import type { ClusterStatus, NodeFigures, Status } from '../../api/socket-api.ts';
import { status } from '../../client/queries.ts';
import { formatSize } from '../../config/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/common-options.ts';
import { print, table } from '../output.ts';

const MAX_MEMBERS_SHOWN = 8;

export function addStatus(program: Command): void {
  clientCommand(program, 'status')
    .description('show the agent, its members, its running transfers and what peers have saved')
    .option('--cluster', 'ask every node for its figures, and add them up')
    .action(async (flags: ClientFlags & { cluster?: boolean }) => {
      const result = await status({ ...clientOptions(flags), cluster: flags.cluster });
      print(result, flags.json, () => (result.cluster ? describeCluster(result.cluster) : describe(result)));
    });
}

function describe(status: Status): string[] {
  const { pid, address, joined, memberCount, members, seedProblems, incompatiblePeers = {}, cache, transfers } = status;
  const shown = members
    .map((member) => member.address)
    .sort()
    .slice(0, MAX_MEMBERS_SHOWN);
  if (members.length > shown.length) shown.push('...');
  return table([
    ['agent', `${address ?? 'single-node'}, process ${pid}${joined ? '' : ', still looking for its seeds'}`],
    ['members', shown.length > 0 ? `${memberCount}: ${shown.join(' ')}` : `${memberCount}`],
    ...Object.entries(seedProblems).map(([seed, problem]) => ['seed', `${seed} is not reachable: ${problem}`]),
    ...Object.entries(incompatiblePeers).map(([peer, reason]) => [
      'peer',
      `${peer} cannot join this cluster: ${reason}`,
    ]),
    ['cache', `${outOf(cache.usedBytes, cache.quotaBytes)} in ${cache.dir} (entries: ${cache.entryCount})`],
    ['origins', `${formatSize(status.originBytes)} read, and ${formatSize(status.savedBytes)} saved by peers`],
    ...transfers.map(({ uri, doneBytes, sizeBytes, parents, bytesPerSecond }) => [
      'transfer',
      `${uri}: ${outOf(doneBytes, sizeBytes)} at ${formatSize(bytesPerSecond)}/s, from ${parents.join(' and ') || 'nobody yet'}`,
    ]),
  ]);
}

function describeCluster({ nodes, total }: ClusterStatus): string[] {
  const cells = ({ usedBytes, quotaBytes, entryCount, transferCount, originBytes, savedBytes }: NodeFigures) => [
    outOf(usedBytes, quotaBytes),
    `${entryCount}`,
    `${transferCount}`,
    formatSize(originBytes),
    formatSize(savedBytes),
  ];
  return table([
    ['NODE', 'CACHE', 'ENTRIES', 'TRANSFERS', 'READ FROM ORIGINS', 'SAVED BY PEERS'],
    ...nodes.map(({ address, figures }) => [address, ...(figures ? cells(figures) : ['no answer'])]),
    ['total', ...cells(total)],
  ]);
}

function outOf(bytes: number, totalBytes: number | undefined): string {
  return totalBytes === undefined ? formatSize(bytes) : `${formatSize(bytes)} of ${formatSize(totalBytes)}`;
}
