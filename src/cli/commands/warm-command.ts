/** `warm`: has nodes take and unpack resources ahead of a job. */
import type { Command } from 'commander';
import { DcacheError, exitStatusOf } from '../../api/errors.ts';
import { warm } from '../../client/queries.ts';
import { commaList } from '../options/common-options.ts';
import { type JobFlags, jobOptions, resourceCommand } from '../options/resource-options.ts';
import { print, table } from '../output.ts';
import { withProgress } from '../progress.ts';

export function addWarm(program: Command): void {
  resourceCommand(program, 'warm')
    .description('have nodes take and unpack resources now, and report on each')
    .option('--nodes <all|a,b>', 'hosts, HOST:PORT or ids (default: all)', commaList)
    .addHelpText('after', '\nExample:\n  dcache-p2p warm --archives s3://bucket/env.tgz --nodes gpu1,gpu2')
    .action(async (resources: string[], flags: JobFlags & { nodes?: string[] }) => {
      if (flags.nodes?.length === 0) throw new DcacheError('USAGE', '--nodes names no node');
      const nodes = flags.nodes?.includes('all') ? undefined : flags.nodes;
      const result = await withProgress({ ...jobOptions(resources, flags), nodes }, warm);
      print(result, flags.json, () =>
        table(result.nodes.map(({ address, error }) => [address, error?.message ?? 'ready'])),
      );
      const failure = result.nodes.find(({ error }) => error)?.error;
      if (failure) process.exitCode = exitStatusOf(failure.code);
    });
}
