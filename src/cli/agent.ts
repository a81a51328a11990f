/** `agent`: runs the node's agent in the foreground. */
import type { Command } from 'commander';
import { classify } from '../model/errors.ts';
import { agentOptionsOf, withAgentOptions } from './agent-options.ts';

/** Node's four would let a few slow file calls hold up all the others. */
const FILE_THREADS = '16';

export function addAgent(program: Command): void {
  const command = withAgentOptions(program.command('agent'))
    .description("run this node's agent in the foreground")
    .option('--json', 'print a failure to start as JSON')
    .addHelpText('after', '\nExample:\n  dcache-p2p agent --key-file cluster.key --peers node1,node2 --quota 200GiB')
    .action(async () => {
      process.env.UV_THREADPOOL_SIZE ??= FILE_THREADS;
      const { runAgent } = await import('../agent/main.ts');
      await runAgent(() => agentOptionsOf(command)).catch((error) => {
        // Whoever started this process over an IPC channel is waiting to hear.
        process.send?.({ error: classify(error) }, () => {});
        // A port or a socket that was opened before the failure would keep the process alive.
        setImmediate(() => process.exit());
        throw error;
      });
      process.exit(0);
    });
}
