/** `verify`: rehashes the cache. */
import type { Command } from 'commander';
import { exitStatusOf } from '../../api/errors.ts';
import type { VerifyReply } from '../../api/socket-api.ts';
import { verify } from '../../client/queries.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/common-options.ts';
import { print } from '../output.ts';
import { withProgress } from '../progress.ts';

const OUTCOMES = {
  found: 'damaged; it will be fetched again when it is next asked for, or by --repair',
  restored: 'was damaged, and is whole again',
  dropped: 'was damaged and in use by nobody, and has been dropped',
  lost: 'damaged and in use, and neither a peer nor its origin has these bytes',
};

export function addVerify(program: Command): void {
  clientCommand(program, 'verify')
    .description("rehash this node's cache; exits with 65 if damage remains")
    .option('--repair', 'fetch what is damaged again, from peers or its origin')
    .action(async (flags: ClientFlags) => {
      const result = await withProgress(clientOptions(flags), verify);
      print(result, flags.json, describe);
      const remains = result.damaged.some(({ outcome }) => outcome === 'found' || outcome === 'lost');
      if (remains) process.exitCode = exitStatusOf('DAMAGED');
    });
}

function describe({ checkedCount, damaged }: VerifyReply): string[] {
  return [
    ...damaged.map(({ cid, uris, outcome }) => `${uris.at(-1) ?? cid}: ${OUTCOMES[outcome]}`),
    `${checkedCount} checked, ${damaged.length} damaged`,
  ];
}
