/** The commands on this node's cache: `ls`, `purge` and `verify`. */
import type { Command } from 'commander';
import { exitStatusOf } from '../../api/errors.ts';
import { uriOf } from '../../api/resource.ts';
import type { Listing, PurgeReply, VerifyReply } from '../../api/socket-api.ts';
import { list, send } from '../../client/queries.ts';
import { formatSize, formatTime } from '../../config/units.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/client-options.ts';
import { print, say, table } from '../output.ts';
import { withProgress } from '../progress.ts';

/** A CID as `ls` prints it, in either letter case, or a CIDv0. A file of such a name can be given as `./NAME`. */
const BARE_CID = /^(baf[a-z2-7]{56}|BAF[A-Z2-7]{56}|Qm[1-9A-HJ-NP-Za-km-z]{44})$/;

const OUTCOMES = {
  found: 'damaged; it will be fetched again when it is next asked for, or by --repair',
  restored: 'was damaged, and is whole again',
  dropped: 'was damaged and in use by nobody, and has been dropped',
  lost: 'damaged and in use, and neither a peer nor its origin has these bytes',
};

export function addLs(program: Command): void {
  clientCommand(program, 'ls')
    .description('list what is cached on this node, and what holds each entry')
    .action(async (flags: ClientFlags) => print(await list(clientOptions(flags)), flags.json, describeEntries));
}

function holdersOf({ leases, locks, inUse }: Listing['entries'][number]): string[] {
  const holders = [...leases, ...locks.map(({ id, expiresAt }) => `lock ${id} until ${formatTime(expiresAt)}`)];
  return holders.length > 0 ? holders : [inUse ? 'a running fetch' : '-'];
}

function describeEntries({ entries }: Listing): string[] {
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

export function addPurge(program: Command): void {
  clientCommand(program, 'purge')
    .description("drop what is not in use from this node's cache")
    .argument('[uris...]', 'only these URIs, paths or CIDs, and what is below them')
    .action(async (specs: string[], flags: ClientFlags) => {
      const uris = specs.map((spec) => (BARE_CID.test(spec.trim()) ? spec.trim() : uriOf(spec, '.').uri));
      const reply = await send<PurgeReply>('/v1/purge', { uris }, clientOptions(flags));
      for (const uri of reply.unmatched) say(`nothing matched ${uri}; "dcache-p2p ls" lists this node's cache`);
      print(reply, flags.json, describePurge);
    });
}

function describePurge({ purged, kept, freedBytes }: PurgeReply): string[] {
  return [
    ...purged.map(({ cid, uris }) => `dropped ${uris[0] ?? cid}`),
    ...kept.map((entry) => `kept ${entry.uris[0] ?? entry.cid}, which is held by ${holdersOf(entry)[0]}`),
    `freed ${formatSize(freedBytes)}`,
  ];
}

export function addVerify(program: Command): void {
  clientCommand(program, 'verify')
    .description("rehash this node's cache; exits with 65 if damage remains")
    .option('--repair', 'fetch what is damaged again, from peers or its origin')
    .action(async (flags: ClientFlags & { repair?: boolean }) => {
      const result = await withProgress(clientOptions(flags), (options) =>
        send<VerifyReply>('/v1/verify', { repair: flags.repair }, options),
      );
      print(result, flags.json, describeDamage);
      const remains = result.damaged.some(({ outcome }) => outcome === 'found' || outcome === 'lost');
      if (remains) process.exitCode = exitStatusOf('DAMAGED');
    });
}

function describeDamage({ checkedCount, damaged }: VerifyReply): string[] {
  return [
    ...damaged.map(({ cid, uris, outcome }) => `${uris.at(-1) ?? cid}: ${OUTCOMES[outcome]}`),
    `${checkedCount} checked, ${damaged.length} damaged`,
  ];
}
