/** The agent's settings. Each is defined once, here, and may come from a flag, a variable or `config.toml`. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Command, Option } from 'commander';
import type { AgentOptions, Role } from '../../agent/agent-config.ts';
import { parseAddress } from '../../cluster/address.ts';
import { MAX_THREADS } from '../../cluster/protocol.ts';
import { type ConfigFile, configPath, readConfigFile } from '../../config/config-file.ts';
import { parseCount, parseDurationMs, parseRate, parseSize } from '../../config/units.ts';
import {
  commaList,
  isSet,
  refuseMisspeltVariables,
  refuseUnclearSwitch,
  refuseUnknownKeys,
  setting,
  valuesFrom,
} from './option-sources.ts';

/** The name under which systemd hands the key over. */
export const KEY_CREDENTIAL = 'cluster-key';
const MAX_DRAIN_TIMEOUT_MS = 7 * 86_400_000;
/** Below this, one block takes longer than a child waits for it. Such a limit has most likely lost its unit. */
const MIN_UPLOAD_BYTES_PER_SECOND = 1000;
/** A bare number below this was meant as megabytes or gigabytes. */
const MIN_BARE_QUOTA_BYTES = 64 * 1024;

export function withAgentOptions(command: Command): Command {
  for (const option of agentSettings()) command.addOption(option);
  const usual = 'config.toml in ~/.config/dcache-p2p or /etc/dcache-p2p';
  return command.addOption(setting('--config <file>', `a TOML file whose keys are these flags (default: ${usual})`));
}

/** Reads the file afresh at each call. */
export async function agentOptionsOf(command: Command): Promise<AgentOptions> {
  const file = await readConfigFile(configPath(command.opts().config));
  const settings = agentSettings();
  refuseUnknownKeys(file, settings);
  refuseMisspeltVariables(settings);
  refuseUnclearSwitch('cleartext-blocks');
  const given = command.opts<AgentOptions>();
  const options = { ...given, ...valuesFrom(file, command, settings), role: roleOf(command, file, settings) };
  // The file or the variable may name a key that only systemd can read.
  const credential = process.env.CREDENTIALS_DIRECTORY && join(process.env.CREDENTIALS_DIRECTORY, KEY_CREDENTIAL);
  return command.getOptionValueSource('keyFile') !== 'cli' && credential && existsSync(credential)
    ? { ...options, keyFile: credential, role: 'configured' }
    : options;
}

function roleOf(command: Command, file: ConfigFile, settings: readonly Option[]): Role {
  if (command.opts().automatic) return 'automatic';
  return settings.some((option) => file.has(option.name()) || isSet(command, option)) ? 'configured' : 'plain';
}

function agentSettings(): Option[] {
  const address = (text: string) => parseAddress(text) && text;
  const addresses = (text: string, earlier?: string[]) => commaList(text, earlier).map(address);
  const hostAlone = (text: string) => {
    if (/^[^:]*:\d+$|\]:/.test(text)) throw new Error('give a host alone; peers use the ports of --listen');
    return address(text);
  };
  return [
    setting('--cache-dir <directory>', 'on a local disk (default: ~/.cache/dcache-p2p)'),
    setting('--socket <path>', 'where clients reach the agent'),
    setting('--quota <size>', 'the most that the cache may hold (default: 10GiB)', parseQuota),
    setting('--key-file <file>', 'the cluster key; without one, the agent is alone and opens no port'),
    setting('--listen <host:port>', 'the control port; blocks use the next one', address).default('0.0.0.0:7400'),
    setting('--advertise <host>', 'where peers reach this node (default: as its seeds see it)', hostAlone),
    setting('--peers <host[:port],...>', 'seeds: any agents of the cluster, this one included', addresses),
    setting('--peers-file <file>', 'seeds, one to a line; SIGHUP reads it again'),
    setting('--replicas <count>', 'how many nodes keep each file', parseCount).default(3),
    setting('--no-hold', 'take no replicas, as on a login node'),
    setting(
      '--drain-timeout <duration>',
      'how long a stopping agent may spend handing on its copies',
      parseDrainTimeout,
    ).default(5 * 60_000, '5m'),
    setting('--zone <name>', "this node's rack or availability zone; one copy of a file enters each", parseZone),
    setting('--upload-limit <rate>', 'the most that it sends to all peers together, such as 50MB/s', parseUploadLimit),
    setting(
      '--threads <count>',
      'how many threads move large files (default: one for each core, up to 8)',
      parseThreads,
    ),
    setting('--cleartext-blocks', 'on a trusted network, exchange blocks unencrypted with agents that do too'),
    setting('--hdfs-http <url>', "the NameNode's HTTP address, for hdfs:// URIs"),
    setting('--metrics-listen <host:port>', 'serve /metrics, /healthz and /readyz there', address),
    setting('--share-group <group>', 'serve this Unix group, and not just this user'),
    setting('--allow <prefix,...>', 'a URI or path under which a shared agent may read; repeatable', commaList),
    setting('--exit-when-idle <duration>', 'stop after this long with no client', parseDurationMs),
  ];
}

function parseQuota(text: string): number {
  const bytes = parseSize(text);
  if (bytes >= MIN_BARE_QUOTA_BYTES || /[a-z]/i.test(text)) return bytes;
  const amount = text.trim();
  throw new Error(`"${amount}" is missing a unit, and a bare number is bytes; write ${amount}GiB or ${amount}MiB`);
}

function parseDrainTimeout(text: string): number {
  const timeoutMs = parseDurationMs(text);
  if (timeoutMs <= MAX_DRAIN_TIMEOUT_MS) return timeoutMs;
  throw new Error(`"${text}" is over the limit of 7d`);
}

function parseThreads(text: string): number {
  if (/^\d+$/.test(text.trim()) && Number(text) <= MAX_THREADS) return Number(text);
  throw new Error(`"${text}" is not a number of threads from 0 to ${MAX_THREADS}`);
}

function parseZone(text: string): string {
  const name = text.trim();
  if (/^[\w.-]{1,63}$/.test(name)) return name.toLowerCase();
  throw new Error(`"${text}" is not a zone's name; use 1 to 63 letters, digits, dots, dashes or underscores`);
}

function parseUploadLimit(text: string): number {
  const bytesPerSecond = parseRate(text);
  if (bytesPerSecond >= MIN_UPLOAD_BYTES_PER_SECOND) return bytesPerSecond;
  throw new Error(`"${text}" is under the lowest limit, 1kB/s; a bare number is bytes a second`);
}
