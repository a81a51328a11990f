/** `release`: ends a named lease, or a lock. */
import type { Command } from 'commander';
import { release, releaseLock } from '../client/queries.ts';
import { DcacheError } from '../model/errors.ts';
import { type ClientFlags, clientCommand, clientOptions, setting } from './options.ts';
import { print } from './output.ts';

export function addRelease(program: Command): void {
  const command = clientCommand(program, 'release')
    .description('end a named lease on this node, or a lock on every node; an unknown one is success')
    .addOption(setting('--lease <name>', 'the name that "fetch" was given'))
    .option('--lock <file>', 'a lock file, or the id that "ls" shows')
    .action(async (flags: ClientFlags & { lease?: string; lock?: string }) => {
      const { lease, lock } = flags;
      const options = clientOptions(flags);
      if (lock === undefined ? lease === undefined : command.getOptionValueSource('lease') === 'cli')
        throw new DcacheError('USAGE', 'give either --lease NAME or --lock FILE');
      const result = await (lock === undefined ? release(lease ?? '', options) : releaseLock(lock, options));
      for (const address of result.unanswered ?? [])
        options.onNotice?.(`${address} did not answer; it will hear of the release from its peers`);
      print(result, flags.json, () => []);
    });
}
