/** The options that the client's commands share, and Hadoop's spellings of them. */
import type { Command } from 'commander';
import type { ClientOptions } from '../../client/connection/session.ts';
import type { FetchOptions } from '../../client/fetch-and-place.ts';
import type { LockOptions } from '../../client/queries.ts';
import { parseDurationMs } from '../../config/units.ts';
import { say } from '../output.ts';
import { commaList, repeatable, setting } from './option-sources.ts';

const HADOOP_SPELLINGS: [RegExp, string][] = [
  [/^(-files|-file|-cacheFile|--?cache)(?==|$)/, '--files'],
  [/^(-archives|-cacheArchive|--?cache-archive)(?==|$)/, '--archives'],
  [/^-libjars(?==|$)/, '--libjars'],
];

export interface ClientFlags {
  socket?: string;
  json?: boolean;
  quiet?: boolean;
  timeout?: number;
}

export interface JobFlags extends ClientFlags, Omit<FetchOptions & LockOptions, `${string}Ms`> {
  maxAge?: number;
  ttl?: number;
  retry?: number;
}

export function fromHadoopSpelling(arg: string): string {
  return HADOOP_SPELLINGS.reduce((text, [theirs, ours]) => text.replace(theirs, ours), arg);
}

export function clientCommand(program: Command, name: string): Command {
  return program
    .command(name)
    .addOption(setting('--socket <path>', "the agent's socket"))
    .addOption(setting('--json', 'print one JSON object'))
    .addOption(setting('--quiet', 'print no progress or notices'))
    .addOption(setting('--timeout <duration>', 'give up after this long, such as 90s', parseDurationMs));
}

/** Most flags have the names of the library's options, and pass through as they are. */
export function clientOptions<Flags extends ClientFlags>(flags: Flags): Flags & ClientOptions {
  return { ...flags, timeoutMs: flags.timeout || undefined, onNotice: flags.quiet ? undefined : say };
}

export function resourceCommand(program: Command, name: string): Command {
  return clientCommand(program, name)
    .argument('[resources...]', 'URI[#NAME]; a URI is http(s)://, s3://, hdfs://, webhdfs://, file://, cid: or a path')
    .option('--files <a,b>', 'linked as they are (-files, -file, -cacheFile, -cache)', commaList)
    .option('--archives <a,b>', 'unpacked (-archives, -cacheArchive, -cache-archive)', commaList)
    .option('--libjars <a,b>', 'linked and put on the classpath; DIR/* is the jars in DIR (-libjars)', commaList)
    .option('--lock <file>', 'the resources of a lock file', repeatable)
    .addOption(setting('--max-age <duration>', 'trust a version that was checked this recently', parseDurationMs));
}

export function placingCommand(program: Command, name: string): Command {
  return resourceCommand(program, name)
    .option('--dir <directory>', 'where the links go; made if missing', '.')
    .addOption(setting('--lease <name>', 'also hold the resources under this name, until "release"'))
    .addOption(setting('--ttl <duration>', 'end that lease after this long', parseDurationMs))
    .addOption(
      setting('--retry <duration>', 'try again after failures that are worth it, for this long', parseDurationMs),
    )
    .addOption(setting('--copy', 'make writable copies instead of links'));
}

export function jobOptions(positional: string[], flags: JobFlags) {
  const files = [...positional, ...(flags.files ?? [])];
  return { ...clientOptions(flags), files, maxAgeMs: flags.maxAge, ttlMs: flags.ttl, retryMs: flags.retry };
}
