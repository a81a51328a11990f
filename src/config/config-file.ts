/** Finds and reads `config.toml`, whose keys are the names of flags. */
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { DcacheError, messageOf } from '../api/errors.ts';
import { SYSTEM_CONFIG, userConfig } from './places.ts';
import { readTextFile } from './text-file.ts';

const NAMES_A_PATH = /^socket$|-(dir|file)$/;

export interface ConfigValue {
  /** There is one text for each time that the flag would be given. */
  readonly texts: readonly string[];
  /** The file and the line, for messages. */
  readonly place: string;
}

export type ConfigFile = ReadonlyMap<string, ConfigValue>;

export function configPath(named?: string): string | undefined {
  const { env } = process;
  return named || env.DCACHE_P2P_CONFIG || [userConfig(env), SYSTEM_CONFIG].find((path) => existsSync(path));
}

export async function readConfigFile(path: string | undefined): Promise<ConfigFile> {
  if (path === undefined) return new Map();
  const text = readTextFile(path);
  const { parse, TomlError } = await import('smol-toml');
  let table: Record<string, unknown>;
  try {
    table = parse(text);
  } catch (error) {
    // The rest of the message quotes the file, which may be a key that was named by mistake.
    const place = error instanceof TomlError ? `${path}, line ${error.line}` : path;
    const [problem] = messageOf(error).split('\n');
    throw new DcacheError('CONFIG', `${place}: ${problem}; text needs quotes, as in quota = "10GiB"`);
  }
  const lines = text.split('\n').map((line) => /^[\s["']*([^\s=\]."']+)/.exec(line)?.[1]);
  const values = new Map<string, ConfigValue>();
  for (const [written, value] of Object.entries(table)) {
    const key = written.toLowerCase().replaceAll('_', '-');
    const place = lines.includes(written) ? `${path}, line ${lines.indexOf(written) + 1}` : path;
    const items = [value].flat();
    if (items.some((item) => typeof item === 'object'))
      throw new DcacheError('CONFIG', `${place}: "${written}" must be a value or a list; there are no sections`);
    if (values.has(key)) throw new DcacheError('CONFIG', `${place}: "${key}" is set twice`);
    const asPath = (text: string) => resolve(dirname(path), text.replace(/^~(?=\/|$)/, homedir));
    const texts = items.map(String).filter(Boolean);
    // An empty value counts as unset, as it does for a variable.
    if (texts.length > 0) values.set(key, { texts: NAMES_A_PATH.test(key) ? texts.map(asPath) : texts, place });
  }
  return values;
}
