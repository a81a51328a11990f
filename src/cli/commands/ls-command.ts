/** `ls`: what is cached, and what holds it. */
import type { Command } from 'commander';
import type { Listing } from '../../api/socket-api.ts';
import { list } from '../../client/queries.ts';
import { formatSize, formatTime } from '../../config/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/common-options.ts';
import { print, table } from '../output.ts';

export function addLs(program: Command): void {
  clientCommand(program, 'ls')
    .description('list what is cached on this node, and what holds each entry')
    .action(async (flags: ClientFlags) => print(await list(clientOptions(flags)), flags.json, describe));
}

export function holdersOf({ leases, locks, inUse }: Listing['entries'][number]): string[] {
  const holders = [...leases, ...locks.map(({ id, expiresAt }) => `lock ${id} until ${formatTime(expiresAt)}`)];
  return holders.length > 0 ? holders : [inUse ? 'a running fetch' : '-'];
}

function describe({ entries }: Listing): string[] {
  return table([
    ['CID', 'ON DISK', 'URI', 'HELD BY'],
    ...entries.flatMap((entry) => {
      const { cid, diskBytes, uris } = entry;
      const holders = holdersOf(entry);
      return Array.from({ length: Math.max(uris.length, holders.length) }, (_, row) => [
        row === 0 ? cid : '',
        row === 0 ? formatSize(diskBytes) : '',
        uris[row] ?? '',
        holders[row] ?? '',
      ]);
    }),
  ]);
}
