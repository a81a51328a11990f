/** `purge`: drops what is not in use. */
import type { Command } from 'commander';
import type { PurgeReply } from '../../api/socket-api.ts';
import { purge } from '../../client/queries.ts';
import { formatSize } from '../../config/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/common-options.ts';
import { print, say } from '../output.ts';
import { holdersOf } from './ls-command.ts';

export function addPurge(program: Command): void {
  clientCommand(program, 'purge')
    .description("drop what is not in use from this node's cache")
    .argument('[uris...]', 'only these URIs, paths or CIDs, and what is below them')
    .action(async (uris: string[], flags: ClientFlags) => {
      const reply = await purge(uris, clientOptions(flags));
      for (const uri of reply.unmatched) say(`nothing matched ${uri}; "dcache-p2p ls" lists this node's cache`);
      print(reply, flags.json, describe);
    });
}

function describe({ purged, kept, freedBytes }: PurgeReply): string[] {
  return [
    ...purged.map(({ cid, uris }) => `dropped ${uris[0] ?? cid}`),
    ...kept.map((entry) => `kept ${entry.uris[0] ?? entry.cid}, which is held by ${holdersOf(entry)[0]}`),
    `freed ${formatSize(freedBytes)}`,
  ];
}
