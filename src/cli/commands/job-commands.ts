/** The commands on a job's resources: `fetch`, `lock`, `warm` and `release`. */
import type { Command } from 'commander';
import { DcacheError, exitStatusOf, messageOf } from '../../api/errors.ts';
import type { ReleaseReply } from '../../api/socket-api.ts';
import type { ClientOptions } from '../../client/connection/session.ts';
import { fetch } from '../../client/fetch-and-place.ts';
import { lock, release, releaseLock, warm } from '../../client/queries.ts';
import { parseCount, parseDurationMs } from '../../config/units.ts';
import { interruptibly } from '../interruption.ts';
import {
  type ClientFlags,
  clientCommand,
  clientOptions,
  type JobFlags,
  jobOptions,
  placingCommand,
  resourceCommand,
} from '../options/client-options.ts';
import { commaList, flag, repeatable, setting } from '../options/option-sources.ts';
import { print, printJson, say, table } from '../output.ts';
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

export function addLock(program: Command): void {
  const ttl = 'how long the cluster keeps the bytes; 0s promises nothing (default: 7d)';
  resourceCommand(program, 'lock')
    .description('read resources into the cluster, and print a lock file that ties a job to these very bytes')
    .option('--no-read', 'record versions only')
    .addOption(flag('--ttl <duration>', ttl, parseDurationMs))
    .addOption(setting('--min-copies <count>', 'fail if fewer nodes can keep them (default: --replicas)', parseCount))
    .addHelpText('after', '\nExample:\n  dcache-p2p lock model.bin --archives env.tgz#env > job.lock')
    .action(async (resources: string[], flags: JobFlags) => {
      const result = await withProgress(jobOptions(resources, flags), lock);
      // Without its file, nobody could release the lock, so it is released here.
      const undo = () => releaseLock(result, clientOptions(flags)).catch((error) => say(messageOf(error)));
      process.stdout.once('error', undo);
      printJson(result, flags.json ? 0 : 2);
    });
}

export function addWarm(program: Command): void {
  resourceCommand(program, 'warm')
    .description('have nodes take and unpack resources now, and report on each')
    .option('--nodes <all|a,b>', 'hosts, HOST:PORT or ids (default: all)', commaList)
    .addHelpText('after', '\nExample:\n  dcache-p2p warm --archives s3://bucket/env.tgz --nodes gpu1,gpu2')
    .action(async (resources: string[], flags: JobFlags & { nodes?: string[] }) => {
      if (flags.nodes?.length === 0) throw new DcacheError('USAGE', '--nodes names no node');
      const nodes = flags.nodes?.includes('all') ? undefined : flags.nodes;
      const result = await withProgress({ ...jobOptions(resources, flags), nodes }, warm);
      const rows = result.nodes.map(({ address, error }) => [address, error?.message ?? 'ready']);
      print(result, flags.json, () => table(rows));
      const failure = result.nodes.find(({ error }) => error)?.error;
      if (failure) process.exitCode = exitStatusOf(failure.code);
    });
}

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
      print(result, flags.json, () => []);
    });
}

async function releaseLocks(locks: readonly string[], options: ClientOptions): Promise<ReleaseReply> {
  const replies: ReleaseReply[] = [];
  for (const lock of locks) replies.push(await releaseLock(lock, options));
  const unanswered = [...new Set(replies.flatMap((reply) => reply.unanswered ?? []))];
  if (unanswered.length > 0)
    options.onNotice?.(`these will hear of the release when they are back: ${unanswered.join(', ')}`);
  return { released: replies.some(({ released }) => released), unanswered };
}
