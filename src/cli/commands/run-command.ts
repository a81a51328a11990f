/** `run`: fetches, and then runs a command in the task's directory. */
import type { Command } from 'commander';
import { DcacheError, messageOf } from '../../api/errors.ts';
import { runAsChild, whyNotRunnable } from '../../client/run/command.ts';
import { exitLauncher, handToLauncher } from '../../client/run/launcher.ts';
import { endRun, prepareRun } from '../../client/run/task.ts';
import { startWatcher } from '../../client/run/watcher.ts';
import { processIdOf } from '../../os/process-id.ts';
import { interruptibly } from '../interruption.ts';
import { type JobFlags, jobOptions, placingCommand } from '../options/client-options.ts';
import { say } from '../output.ts';
import { withProgress } from '../progress.ts';

/** If one of these kills the command, `run` dies of it too. Node would ignore others, debug, or dump its own core. */
const RERAISED_SIGNALS = ['SIGHUP', 'SIGINT', 'SIGTERM', 'SIGKILL', 'SIGALRM', 'SIGUSR2'];

/** `command` is what follows `--`, which the parser would take for more resources. */
export function addRun(program: Command, command: readonly string[], launcherPid?: number): void {
  placingCommand(program, 'run')
    .description('fetch, then run a command in that directory, holding the resources until it exits')
    .usage('[options] [resources...] -- command...')
    .addHelpText(
      'after',
      '\nExample:\n  dcache-p2p run --dir task -files mapper.py -archives hdfs:///envs/py.tgz#env -- env/bin/python mapper.py',
    )
    .action((resources: string[], flags: JobFlags) => run(jobOptions(resources, flags), command, launcherPid));
}

async function run(options: JobFlags, command: readonly string[], launcherPid?: number) {
  const [program] = command;
  if (!program) throw new DcacheError('USAGE', 'name the command to run after "--"');
  const owner = processIdOf(launcherPid ?? process.pid);
  const launcher = launcherPid === undefined ? undefined : owner;
  const task = await withProgress(options, (options) =>
    interruptibly(options, (options) => prepareRun(options, owner), launcher),
  );

  const refusal = whyNotRunnable(program, task);
  if (launcher && !refusal) {
    if (task.state.marker) startWatcher(task.state);
    return handToLauncher(task, command);
  }
  const { status, signal, problem } = refusal ?? (await runAsChild(command, task));
  if (problem) say(problem);
  // The exit status is the command's, whatever it has done to its directory.
  await endRun(task.state).catch((error) =>
    options.onNotice?.(`cannot remove the links in ${task.dir}: ${messageOf(error)}`),
  );
  if (launcher) return exitLauncher(status);
  process.exitCode = status;
  if (signal && RERAISED_SIGNALS.includes(signal)) process.kill(process.pid, signal);
}
