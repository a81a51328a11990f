/** `lock`: reads a job's resources into the cluster, and prints its lock file. */
import type { Command } from 'commander';
import { messageOf } from '../../api/errors.ts';
import { lock, releaseLock } from '../../client/queries.ts';
import { parseCount, parseDurationMs } from '../../config/units.ts';
import { clientOptions, flag, setting } from '../options/common-options.ts';
import { type JobFlags, jobOptions, resourceCommand } from '../options/resource-options.ts';
import { printJson, say } from '../output.ts';
import { withProgress } from '../progress.ts';

export function addLock(program: Command): void {
  resourceCommand(program, 'lock')
    .description('read resources into the cluster, and print a lock file that ties a job to these very bytes')
    .option('--no-read', 'record versions only')
    .addOption(
      flag(
        '--ttl <duration>',
        'how long the cluster keeps the bytes; 0s promises nothing (default: 7d)',
        parseDurationMs,
      ),
    )
    .addOption(setting('--min-copies <count>', 'fail if fewer nodes can keep them (default: --replicas)', parseCount))
    .addHelpText('after', '\nExample:\n  dcache-p2p lock model.bin --archives env.tgz#env > job.lock')
    .action(async (resources: string[], flags: JobFlags) => {
      const result = await withProgress(jobOptions(resources, flags), lock);
      // Without its file, nobody could release the lock, so it is released here.
      process.stdout.once('error', () =>
        releaseLock(result, clientOptions(flags)).catch((error) => say(messageOf(error))),
      );
      printJson(result, flags.json ? 0 : 2);
    });
}
