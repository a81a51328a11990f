/** The commands that report on the node and its cluster: `status` and `doctor`. */
import type { Command } from 'commander';
import { exitStatusOf } from '../../api/errors.ts';
import type { ClusterStatus, Finding, NodeFigures, Status } from '../../api/socket-api.ts';
import { originSettings } from '../../client/job-resources.ts';
import { send, status } from '../../client/queries.ts';
import { formatSize, outOf } from '../../config/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/client-options.ts';
import { print, table } from '../output.ts';

const MAX_MEMBERS_SHOWN = 8;

export function addStatus(program: Command): void {
  clientCommand(program, 'status')
    .description('show the agent, its members, its running transfers and what peers have saved')
    .option('--cluster', 'ask every node for its figures, and add them up')
    .action(async (flags: ClientFlags) => {
      const result = await status(clientOptions(flags));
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
    ...Object.entries(incompatiblePeers).map(([peer, why]) => ['peer', `${peer} cannot join this cluster: ${why}`]),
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

export function addDoctor(program: Command): void {
  clientCommand(program, 'doctor')
    .description("check keys, peers' ports, the disk and origins' settings; exits with 78 on a problem")
    .action(async (flags: ClientFlags) => {
      const result = await send<{ findings: Finding[] }>(
        '/v1/doctor',
        { settings: originSettings() },
        clientOptions(flags),
      );
      print(result, flags.json, ({ findings }) => table(findings.flatMap(rowsOf)));
      if (result.findings.some(({ level }) => level === 'problem')) process.exitCode = exitStatusOf('CONFIG');
    });
}

function rowsOf({ level, check, message, remedy }: Finding): string[][] {
  return [[level === 'problem' ? 'PROBLEM' : level, check, message], ...(remedy ? [['', '', remedy]] : [])];
}
