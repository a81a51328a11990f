/** The commands that set up a node: `agent`, and `keygen` for its cluster key. */

import { writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { isRunning, ownerOf, recordOwner } from '../../config/cache-owner.ts';
import { defaultCacheDir } from '../../config/places.ts';
import { closeInheritedDescriptors } from '../../os/descriptors.ts';
import { agentOptionsOf, withAgentOptions } from '../options/agent-options.ts';
import { setting } from '../options/option-sources.ts';
import { print } from '../output.ts';

/** Node's default of four threads would let a few slow file calls hold up all the others. */
const FILE_THREADS = '16';

export function addAgent(program: Command): void {
  const command = withAgentOptions(program.command('agent'))
    .description("run this node's agent in the foreground")
    .option('--json', 'print a failure to start as JSON')
    .option('--reset', 'run no agent, but let commands start an automatic one on this cache again')
    .addOption(new Option('--automatic', 'a client is starting it').hideHelp())
    .addHelpText('after', '\nExample:\n  dcache-p2p agent --key-file cluster.key --peers node1,node2 --quota 200GiB')
    .action(async (flags: { reset?: boolean; automatic?: boolean; json?: boolean }) => {
      if (flags.reset) return reset((await agentOptionsOf(command)).cacheDir, flags.json);
      if (flags.automatic) closeInheritedDescriptors(process.pid);
      process.env.UV_THREADPOOL_SIZE ??= FILE_THREADS;
      const { runAgent } = await import('../../agent/main.ts');
      await runAgent(() => agentOptionsOf(command)).catch((error) => {
        // A client that started this agent is waiting for the outcome.
        process.send?.({ error: classify(error) }, () => {});
        // A port or a socket that was opened before the failure would keep the process alive.
        setImmediate(() => process.exit());
        throw error;
      });
      process.exit(0);
    });
}

async function reset(given: string | undefined, asJson: boolean | undefined): Promise<void> {
  const cacheDir = resolve(given || defaultCacheDir(process.env));
  if (await isRunning(ownerOf(cacheDir)))
    throw new DcacheError('CACHE_TAKEN', `the agent of ${cacheDir} is running; stop it first`);
  recordOwner(cacheDir, { kind: 'automatic' });
  print({ cacheDir }, asJson, () => [`commands may start an automatic agent on ${cacheDir}`]);
}

export function addKeygen(program: Command): void {
  program
    .command('keygen')
    .description('write a new cluster key, to be copied to every node')
    .argument('<file>', 'where to write it; never overwritten')
    .addOption(setting('--json', 'print one JSON object'))
    .action(async (file: string, flags: { json?: boolean }) => {
      const { newKeyFile } = await import('../../transport/cluster-key.ts');
      try {
        writeFileSync(file, newKeyFile(), { flag: 'wx', mode: 0o600, flush: true });
      } catch (error) {
        if (hasCode(error, 'EEXIST')) throw new DcacheError('NAME_TAKEN', `${file} already exists, and was left alone`);
        if (hasCode(error, 'ENOENT')) throw new DcacheError('NOT_FOUND', `the directory of ${file} does not exist`);
        throw classify(error, `cannot write ${file}`);
      }
      print({ keyFile: resolve(file) }, flags.json, ({ keyFile }) => [keyFile]);
    });
}
