/** `fetch`: makes resources local, and links them. */
import type { Command } from 'commander';
import { fetch } from '../../client/fetch-and-place.ts';
import { interruptibly } from '../interruption.ts';
import { type JobFlags, jobOptions, placingCommand } from '../options/resource-options.ts';
import { print } from '../output.ts';
import { withProgress } from '../progress.ts';

export function addFetch(program: Command): void {
  placingCommand(program, 'fetch')
    .description('make resources local, link them into a directory, and print the links')
    .addHelpText(
      'after',
      '\nExample:\n  dcache-p2p fetch https://example.org/words.txt --archives s3://bucket/env.tgz#env',
    )
    .action(async (resources: string[], flags: JobFlags) => {
      const result = await withProgress(jobOptions(resources, flags), (options) => interruptibly(options, fetch));
      print(result, flags.json, () => result.resources.map(({ link }) => link));
    });
}
