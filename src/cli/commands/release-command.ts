/** `release`: ends a named lease, or a lock. */
import type { Command } from 'commander';
import { DcacheError } from '../../api/errors.ts';
import type { ReleaseReply } from '../../api/socket-api.ts';
import type { ClientOptions } from '../../client/connection/session.ts';
import { release, releaseLock } from '../../client/queries.ts';
import { type ClientFlags, clientCommand, clientOptions, repeatable, setting } from '../options/common-options.ts';
import { print } from '../output.ts';

export function addRelease(program: Command): void {
  const command = clientCommand(program, 'release')
    .description('end a named lease on this node, or a lock on every node; an unknown one is success')
    .addOption(setting('--lease <name>', 'the name that "fetch" was given'))
    .option('--lock <file>', 'a lock file, or the id that "ls" shows; repeatable', repeatable)
    .action(async (flags: ClientFlags & { lease?: string; lock?: string[] }) => {
      const { lease, lock } = flags;
      const options = clientOptions(flags);
      if (lock === undefined ? lease === undefined : command.getOptionValueSource('lease') === 'cli')
        throw new DcacheError('USAGE', 'give either --lease NAME or --lock FILE');
      const result = await (lock === undefined ? release(lease ?? '', options) : releaseLocks(lock, options));
      const { unanswered = [] } = result;
      if (unanswered.length > 0)
        options.onNotice?.(`these will hear of the release when they are back: ${unanswered.join(', ')}`);
      print(result, flags.json, () => []);
    });
}

async function releaseLocks(locks: readonly string[], options: ClientOptions): Promise<ReleaseReply> {
  const replies: ReleaseReply[] = [];
  for (const lock of locks) replies.push(await releaseLock(lock, options));
  return {
    released: replies.some(({ released }) => released),
    unanswered: [...new Set(replies.flatMap(({ unanswered = [] }) => unanswered))],
  };
}
