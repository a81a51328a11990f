/** `agent`: runs the node's agent in the foreground. */
import type { Command } from 'commander';
import type { AgentOptions } from '../agent/config.ts';
import { classify } from '../model/errors.ts';
import { parseCount, parseDurationMs, parseSize } from '../model/units.ts';
import { commaList, setting } from './options.ts';

/** Node's four would let a few slow file calls hold up all the others. */
const FILE_THREADS = '16';

export function addAgent(program: Command): void {
  program
    .command('agent')
    .description("run this node's agent in the foreground")
    .addOption(setting('--cache-dir <directory>', 'on a local disk (default: ~/.cache/dcache-p2p)'))
    .addOption(setting('--socket <path>', 'where clients reach the agent'))
    .addOption(setting('--quota <size>', 'the most that the cache may hold', parseSize).default(10 * 2 ** 30, '10GiB'))
    .addOption(setting('--key-file <file>', 'the cluster key; without one, the agent is alone and opens no port'))
    .addOption(setting('--listen <host:port>', 'the control port; blocks use the next one').default('0.0.0.0:7400'))
    .addOption(setting('--advertise <host>', 'where peers reach this node (default: as its seeds see it)'))
    .addOption(setting('--peers <host[:port],...>', 'seeds: any agents of the cluster, this one included', commaList))
    .addOption(setting('--peers-file <file>', 'seeds, one to a line'))
    .addOption(setting('--replicas <count>', 'how many nodes keep each file', parseCount).default(3))
    .addOption(setting('--no-hold', 'take no replicas, as on a login node'))
    .addOption(setting('--hdfs-http <url>', "the NameNode's HTTP address, for hdfs:// URIs"))
    .addOption(setting('--exit-when-idle <duration>', 'stop after this long with no client', parseDurationMs))
    .option('--json', 'print a failure to start as JSON')
    .action(async (options: AgentOptions) => {
      process.env.UV_THREADPOOL_SIZE ??= FILE_THREADS;
      const { runAgent } = await import('../agent/main.ts');
      await runAgent(options).catch((error) => {
        // Whoever started this process over an IPC channel is waiting to hear.
        process.send?.({ error: classify(error) }, () => {});
        // A port or a socket that was opened before the failure would keep the process alive.
        setImmediate(() => process.exit());
        throw error;
      });
      process.exit(0);
    });
}
