/** `ls`: what is cached, and what holds it. */
import type { Command } from 'commander';
import { list } from '../client/queries.ts';
import type { Listing } from '../model/api.ts';
import { formatSize } from '../model/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from './options.ts';
import { print, table } from './output.ts';

export function addLs(program: Command): void {
  clientCommand(program, 'ls')
    .description('list what is cached on this node, and what holds each entry')
    .action(async (flags: ClientFlags) => print(await list(clientOptions(flags)), flags.json, describe));
}

function describe({ entries }: Listing): string[] {
  return table([
    ['CID', 'ON DISK', 'URI', 'HELD BY'],
    ...entries.flatMap(({ cid, diskBytes, uris, leases, inUse }) => {
      const holders = leases.length > 0 ? leases : [inUse ? 'a running fetch' : '-'];
      return Array.from({ length: Math.max(uris.length, holders.length) }, (_, row) => [
        row === 0 ? cid : '',
        row === 0 ? formatSize(diskBytes) : '',
        uris[row] ?? '',
        holders[row] ?? '',
      ]);
    }),
  ]);
}
