/** `release`: ends a named lease. */
import type { Command } from 'commander';
import { release } from '../client/queries.ts';
import { type ClientFlags, clientCommand, clientOptions, setting } from './options.ts';
import { print } from './output.ts';

export function addRelease(program: Command): void {
  clientCommand(program, 'release')
    .description('end a named lease; an unknown one is success')
    .addOption(setting('--lease <name>', 'the name that "fetch" was given').makeOptionMandatory())
    .action(async (flags: ClientFlags & { lease: string }) =>
      print(await release(flags.lease, clientOptions(flags)), flags.json, () => []),
    );
}
