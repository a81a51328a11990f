/** `run`: fetches, runs a command among the links, and ends as the command did. */
import type { Command } from 'commander';
import { interruptibly } from './interruption.ts';
import { say } from './output.ts';
import { withProgress } from './progress.ts';
import { fetchOptions, type PlacingFlags, placingCommand } from './resource-options.ts';

/** Tells a failure of `run` itself from any status of its command, as `env` and `timeout` do. */
export const RUN_FAILED = 125;
/** Any other signal is ignored by Node, starts its debugger, or would dump its core over the command's. */
const DIED_OF_TOO = ['SIGHUP', 'SIGINT', 'SIGTERM', 'SIGKILL', 'SIGALRM', 'SIGUSR2'];

/** `command` is what follows `--`, which the parser would take for more resources. */
export function addRun(program: Command, command: readonly string[]): void {
  placingCommand(program, 'run')
    .description('fetch, then run a command in that directory, holding the resources until it exits')
    .usage('[options] [resources...] -- command...')
    .addHelpText(
      'after',
      '\nExample:\n  dcache-p2p run --dir task -files mapper.py -archives hdfs:///envs/py.tgz#env -- env/bin/python mapper.py',
    )
    .action(async (resources: string[], flags: PlacingFlags) => {
      const { run } = await import('../client/run.ts');
      const ending = await withProgress(flags.quiet, (onProgress, clear) =>
        interruptibly(flags.copy, (signal, standDown) =>
          run(command, { ...fetchOptions(resources, flags), onProgress, signal }, () => {
            clear?.();
            standDown?.();
          }),
        ),
      );
      if (ending.problem) say(ending.problem);
      process.exitCode = ending.status;
      if (ending.signal && DIED_OF_TOO.includes(ending.signal)) process.kill(process.pid, ending.signal);
    });
}
