/** `run`: fetches, and has a command run among the links. */
import type { Command } from 'commander';
import { DcacheError, messageOf } from '../../api/errors.ts';
import type { Ending } from '../../client/run/child-command.ts';
import { exitLauncher, handToLauncher, isLauncherOver, signalsSparing } from '../../client/run/launcher.ts';
import { whyNotRunnable } from '../../client/run/program.ts';
import { prepareRun } from '../../client/run/run.ts';
import { giveUp } from '../../client/run/run-leases.ts';
import { startWatcher } from '../../client/run/watcher.ts';
import { processIdOf } from '../../os/process-id.ts';
import { interruptibly } from '../interruption.ts';
import { fetchOptions, type PlacingFlags, placingCommand } from '../options/resource-options.ts';
import { say } from '../output.ts';
import { withProgress } from '../progress.ts';

/** Any other signal is ignored by Node, starts its debugger, or would dump its core over the command's. */
const DIED_OF_TOO = ['SIGHUP', 'SIGINT', 'SIGTERM', 'SIGKILL', 'SIGALRM', 'SIGUSR2'];

/** `command` is what follows `--`, which the parser would take for more resources. */
export function addRun(program: Command, command: readonly string[], launcherPid?: number): void {
  placingCommand(program, 'run')
    .description('fetch, then run a command in that directory, holding the resources until it exits')
    .usage('[options] [resources...] -- command...')
    .addHelpText(
      'after',
      '\nExample:\n  dcache-p2p run --dir task -files mapper.py -archives hdfs:///envs/py.tgz#env -- env/bin/python mapper.py',
    )
    .action((resources: string[], flags: PlacingFlags) => run(resources, flags, command, launcherPid));
}

async function run(resources: string[], flags: PlacingFlags, command: readonly string[], launcherPid?: number) {
  const [program] = command;
  if (!program) throw new DcacheError('USAGE', 'name the command to run after "--"');
  const owner = processIdOf(launcherPid ?? process.pid);
  const launcher =
    launcherPid === undefined
      ? undefined
      : { spares: signalsSparing(launcherPid), isOver: () => isLauncherOver(owner) };
  const options = fetchOptions(resources, flags);
  const task = await withProgress(flags.quiet, (onProgress) =>
    interruptibly(flags.copy, (signal) => prepareRun({ ...options, onProgress, signal }, owner), launcher),
  );

  const refusal = whyNotRunnable(program, task);
  if (launcher && !refusal) {
    if (task.holdings.notice) startWatcher(task.holdings);
    return handToLauncher(task, command);
  }
  const { status, signal, problem }: Ending =
    refusal ?? (await (await import('../../client/run/child-command.ts')).runAsChild(command, task));
  if (problem) say(problem);
  // The exit status is the command's, whatever it has done to its directory.
  await giveUp(task.holdings).catch((error) =>
    options.onNotice?.(`cannot remove the links in ${task.dir}: ${messageOf(error)}`),
  );
  if (launcher) return exitLauncher(status);
  process.exitCode = status;
  if (signal && DIED_OF_TOO.includes(signal)) process.kill(process.pid, signal);
}
