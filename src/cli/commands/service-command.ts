/** `service`: runs the agent under systemd, or prints a unit that does. */
import { dirname, join, resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { requireConsistent } from '../../agent/config-rules.ts';
import { DcacheError } from '../../api/errors.ts';
import { configPath } from '../../config/config-file.ts';
import { ownCommand, SYSTEM_CONFIG, socketIn, userConfig } from '../../config/places.ts';
import { readTextFile } from '../../config/text-file.ts';
import { agentOptionsOf, withAgentOptions } from '../options/agent-options.ts';
import { setting } from '../options/option-sources.ts';
import { print } from '../output.ts';
import { runtimeRootOf, startService, stopService } from '../systemd/service-manager.ts';
import { type Service, unitFile } from '../systemd/service-unit.ts';

interface ServiceFlags {
  user?: boolean;
  unit: string;
  runAs?: string;
  environmentFile?: string;
  config?: string;
  json?: boolean;
}

const EXAMPLES = `
Examples:
  sudo dcache-p2p service start --key-file cluster.key --peers node1 --run-as alice
  dcache-p2p service start --user --quota 50GiB
  dcache-p2p service unit --key-file cluster.key --peers node1 > dcache-p2p.service`;

export function addService(program: Command): void {
  const service = program.command('service').description('run the agent under systemd').addHelpText('after', EXAMPLES);

  serviceCommand(service, 'start', 'start the agent under systemd, and wait until it is ready', start);
  // `stop` takes the agent's options too, so that a script can pass both commands the same ones.
  serviceCommand(service, 'stop', 'stop the agent; its cache and leases stay', stop);
  serviceCommand(service, 'unit', 'print a permanent unit', printUnit);
}

async function start(command: Command, agentArguments: string[]): Promise<void> {
  const { parseKeyFile } = await import('../../transport/cluster-key.ts');
  const service = await serviceOf(command, agentArguments);
  // These two files are checked here, since systemd's own error would name neither.
  if (service.keyFile) parseKeyFile(readTextFile(service.keyFile), service.keyFile);
  if (!service.environmentFile.startsWith('-')) readTextFile(service.environmentFile);
  startService(service);
  const socket = service.socket ?? socketIn(join(runtimeRootOf(service), service.name));
  const unit = `${service.name}.service`;
  print({ unit, socket }, command.opts().json, () => [`${unit} is ready at ${socket}`]);
}

async function stop(command: Command): Promise<void> {
  const { unit: name, user = false, json } = command.opts<ServiceFlags>();
  const stopped = stopService({ name, ofUser: user });
  const unit = `${name}.service`;
  print({ unit, stopped }, json, () => [`${unit} ${stopped ? 'has stopped' : 'was not running'}`]);
}

async function printUnit(command: Command, agentArguments: string[]): Promise<void> {
  const service = await serviceOf(command, agentArguments);
  const text = unitFile(service);
  print({ unit: `${service.name}.service`, text }, command.opts().json, () => text.split('\n'));
}

function serviceCommand(parent: Command, name: string, description: string, action: typeof start): void {
  const command = withAgentOptions(parent.command(name)).description(description).addHelpText('after', EXAMPLES);
  const agentArguments = recordArguments(command);
  command
    .option('--user', "use your own systemd manager, and not the system's")
    .addOption(new Option('--run-as <user>', "the system service's user (default: root)").conflicts('user'))
    .option('--environment-file <file>', "NAME=value lines, such as origins' secrets (default: beside config.toml)")
    .option('--unit <name>', "the unit's name, and its directories'", parseUnitName, 'dcache-p2p')
    .addOption(setting('--json', 'print one JSON object'))
    .action(() => action(command, agentArguments));
}

/** Collects the command's options as they were typed or set in variables, since the service inherits nothing. */
function recordArguments(command: Command): string[] {
  const recorded: string[] = [];
  for (const option of command.options) {
    const name = option.name();
    if (name === 'key-file' || name === 'config') continue;
    const namesPath = /<(directory|file|path)>/.test(option.flags);
    const record = (text?: string) => {
      recorded.push(`--${name}`);
      if (text !== undefined) recorded.push(text && namesPath ? resolve(text) : text);
    };
    command.on(`option:${name}`, record).on(`optionEnv:${name}`, record);
  }
  return recorded;
}

/** `config.toml` is passed by its path, and not as flags, so that a reload sees changes to it. */
async function serviceOf(command: Command, agentArguments: string[]): Promise<Service & { socket?: string }> {
  const flags = command.opts<ServiceFlags>();
  const options = await agentOptionsOf(command);
  requireConsistent(options);
  const absolute = (path?: string) => (path ? resolve(path) : undefined);
  const config = absolute(configPath(flags.config));
  const socket = absolute(options.socket);
  const usualEnvironment = resolve(flags.user ? userConfig(process.env) : SYSTEM_CONFIG, '../environment');
  return {
    name: flags.unit,
    ofUser: flags.user ?? false,
    command: [...ownCommand(), 'agent', ...(config ? ['--config', config] : []), ...agentArguments],
    keyFile: absolute(options.keyFile),
    environmentFile: absolute(flags.environmentFile) ?? `-${usualEnvironment}`,
    drainTimeoutMs: options.drainTimeout,
    runAs: flags.runAs,
    shareGroup: options.shareGroup || undefined,
    directories: [...new Set([absolute(options.cacheDir), socket && dirname(socket)])].filter((d) => d !== undefined),
    socket,
  };
}

function parseUnitName(text: string): string {
  const name = text.replace(/\.service$/, '');
  if (/^\w[\w.-]{0,99}$/.test(name)) return name;
  throw new DcacheError('USAGE', `--unit: "${text}" must be up to 100 letters, digits, dots, dashes and underscores`);
}
