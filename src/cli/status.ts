/** `status`: the agent, its members and its running transfers. */
import type { Command } from 'commander';
import { status } from '../client/queries.ts';
import type { Status } from '../model/api.ts';
import { formatSize } from '../model/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from './options.ts';
import { print, table } from './output.ts';

const MAX_MEMBERS_SHOWN = 8;

export function addStatus(program: Command): void {
  clientCommand(program, 'status')
    .description('show the agent, its members and its running transfers')
    .action(async (flags: ClientFlags) => print(await status(clientOptions(flags)), flags.json, describe));
}

function describe({ pid, address, joined, memberCount, members, seedProblems, cache, transfers }: Status): string[] {
  const shown = members
    .map((member) => member.address)
    .sort()
    .slice(0, MAX_MEMBERS_SHOWN);
  if (members.length > shown.length) shown.push('...');
  return table([
    ['agent', `${address ?? 'single-node'}, process ${pid}${joined ? '' : ', still looking for its seeds'}`],
    ['members', shown.length > 0 ? `${memberCount}: ${shown.join(' ')}` : `${memberCount}`],
    ...Object.entries(seedProblems).map(([seed, problem]) => ['seed', `${seed} is not reachable: ${problem}`]),
    [
      'cache',
      `${formatSize(cache.usedBytes)} of ${formatSize(cache.quotaBytes)} in ${cache.dir} (entries: ${cache.entryCount})`,
    ],
    ...transfers.map(({ uri, doneBytes, sizeBytes, bytesFrom }) => [
      'transfer',
      `${uri}: ${formatSize(doneBytes)}${sizeBytes === undefined ? '' : ` of ${formatSize(sizeBytes)}`}` +
        ` from ${Object.keys(bytesFrom).join(' and ') || 'nobody yet'}`,
    ]),
  ]);
}
