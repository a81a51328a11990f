/** `fetch`: makes resources local, and links them. */
import type { Command } from 'commander';
import { fetch } from '../client/fetch.ts';
import { type ClientFlags, clientCommand, clientOptions } from './options.ts';
import { print } from './output.ts';
import { withProgress } from './progress.ts';

export function addFetch(program: Command): void {
  clientCommand(program, 'fetch')
    .description('make resources local, link them into a directory, and print the links')
    .argument('[resources...]', 'URI[#NAME], where URI is http(s)://, file://, cid: or a path')
    .option('--dir <directory>', 'where the links go; made if missing', '.')
    .action(async (resources: string[], flags: ClientFlags & { dir: string }) => {
      const result = await withProgress(flags.quiet, (onProgress) =>
        fetch(resources, { ...clientOptions(flags), dir: flags.dir, onProgress }),
      );
      print(result, flags.json, () => result.resources.map(({ link }) => link));
    });
}
