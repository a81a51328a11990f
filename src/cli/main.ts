/** The command line: declares the commands, and turns any failure into a message and an exit status. */
import { Command, CommanderError } from 'commander';
import packageJson from '../../package.json' with { type: 'json' };
import { classify, DcacheError, exitStatusOf } from '../api/errors.ts';
import { serveWatcher, WATCHER_FLAG } from '../client/run/watcher.ts';
import { configPath, readConfigFile } from '../config/config-file.ts';
import { addAgent, addKeygen } from './commands/agent-commands.ts';
import { addLs, addPurge, addVerify } from './commands/cache-commands.ts';
import { addDoctor, addStatus } from './commands/health-commands.ts';
import { addFetch, addLock, addRelease, addWarm } from './commands/job-commands.ts';
import { addRun } from './commands/run-command.ts';
import { addService } from './commands/service-command.ts';
import { fromHadoopSpelling } from './options/client-options.ts';
import { CLIENT_KEYS, isOn, valuesFrom } from './options/option-sources.ts';
import { printJson, printLines, say } from './output.ts';

/** Tells a failure of `run` itself from any status of its command, as `env` and `timeout` do. */
const RUN_FAILED = 125;
/** The launcher in bin/ puts this and its process id before the arguments of a run. */
const LAUNCHER_FLAG = '--launcher';

const EXAMPLES = `
Examples:
  dcache-p2p fetch https://example.org/model.bin --dir job
  dcache-p2p run --archives s3://bucket/env.tgz#env -- env/bin/python task.py
  dcache-p2p keygen cluster.key && dcache-p2p agent --key-file cluster.key --peers node1
  dcache-p2p status --cluster`;

export async function main(args: string[]): Promise<void> {
  // Schedulers send this as a warning, and Node would open its debugger to every local user.
  process.on('SIGUSR1', () => {});
  if (args[0] === WATCHER_FLAG) return serveWatcher(args.slice(1));
  return args[0] === LAUNCHER_FLAG ? runCommand(args.slice(2), Number(args[1])) : runCommand(args);
}

async function runCommand(args: string[], launcherPid?: number): Promise<void> {
  const program = new Command('dcache-p2p')
    .description("Brings read-only files to a cluster's nodes from one read of their origin.")
    .addHelpText('after', EXAMPLES)
    .version(packageJson.version)
    .exitOverride()
    .configureOutput({ outputError() {}, writeOut: (text) => printLines([text.trimEnd()]) });
  const dashesAt = args.includes('--') ? args.indexOf('--') : args.length;
  const [options, literal] = [args.slice(0, dashesAt).map(fromHadoopSpelling), args.slice(dashesAt)];
  const isRun = args[0] === 'run';
  const commands = new Map<string | undefined, (program: Command) => void>([
    ['fetch', addFetch],
    ['run', (program) => addRun(program, literal.slice(1), launcherPid)],
    ['lock', addLock],
    ['warm', addWarm],
    ['release', addRelease],
    ['ls', addLs],
    ['status', addStatus],
    ['purge', addPurge],
    ['verify', addVerify],
    ['doctor', addDoctor],
    ['agent', addAgent],
    ['service', addService],
    ['keygen', addKeygen],
  ]);
  // Declaring every command would slow each task's start, and only help and suggestions need them all.
  const named = commands.get(args[0]);
  for (const add of named ? [named] : commands.values()) add(program);

  program.hook('preAction', async (_, command) => {
    const shared = command.options.filter((option) => CLIENT_KEYS.includes(option.name()));
    const file = await readConfigFile(shared.length > 0 ? configPath() : undefined);
    for (const [name, value] of Object.entries(valuesFrom(file, command, shared))) command.setOptionValue(name, value);
  });

  try {
    await program.parseAsync(isRun ? options : [...options, ...literal], { from: 'user' });
  } catch (cause) {
    if (cause instanceof CommanderError && cause.exitCode === 0) return;
    const error = cause instanceof CommanderError ? usageError(cause) : classify(cause);
    say(error.message);
    if (options.includes('--json') || isOn(process.env.DCACHE_P2P_JSON)) printJson({ error });
    process.exitCode = isRun ? RUN_FAILED : error.exitStatus;
  }
}

function usageError({ code, message, exitCode }: CommanderError): DcacheError {
  const problem = code === 'commander.help' ? 'name a command' : message.replace(/^error: /, '').replaceAll('\n', ' ');
  return new DcacheError(exitCode === exitStatusOf('CONFIG') ? 'CONFIG' : 'USAGE', problem);
}
