/** Declares options, and takes each one's value from its flag, or else its variable, or else `config.toml`. */
import { type Command, InvalidArgumentError, Option, type OptionValues } from 'commander';
import { closest, distance } from 'fastest-levenshtein';
import { DcacheError, exitStatusOf, messageOf } from '../../api/errors.ts';
import type { ConfigFile, ConfigValue } from '../../config/config-file.ts';

/** Clients take these and `socket` from the file. A single job's options, such as its lease, do not belong there. */
export const CLIENT_KEYS = ['timeout', 'max-age', 'retry'];

type Parse<T> = (text: string, previous: T) => T;

/** An option that `DCACHE_P2P_<FLAG>` can also give. An empty variable counts as unset. */
export function setting<T>(flags: string, description: string, parse?: Parse<T>): Option {
  const option = flag(flags, description, parse);
  const variable = variableOf(option.name());
  const value = process.env[variable];
  // Commander would turn a switch on for any value at all, even "false".
  return value === undefined || (option.required ? value !== '' : isOn(value)) ? option.env(variable) : option;
}

/** An option with no variable, for a name that another command uses for something else. */
export function flag<T>(flags: string, description: string, parse?: Parse<T>): Option {
  const option = new Option(flags, description);
  if (!parse) return option;
  return option.argParser((text, previous: T) => {
    try {
      return parse(text, previous);
    } catch (error) {
      const invalid = new InvalidArgumentError(messageOf(error));
      if (option.envVar && text === process.env[option.envVar]) invalid.exitCode = exitStatusOf('CONFIG');
      throw invalid;
    }
  });
}

function variableOf(flagName: string): string {
  return `DCACHE_P2P_${flagName.toUpperCase().replaceAll('-', '_')}`;
}

export function isOn(value = ''): boolean {
  return !/^(|0|false|no|off)$/i.test(value.trim());
}

/** For a switch that gives up safety, which a value such as "disabled" must not turn on. */
export function refuseUnclearSwitch(flagName: string): void {
  const name = variableOf(flagName);
  const value = process.env[name] ?? '';
  if (isOn(value) && !/^(1|true|yes|on)$/i.test(value.trim()))
    throw new DcacheError('CONFIG', `${name}: write true or false`);
}

export function commaList(text: string, previous: string[] = []): string[] {
  return [...previous, ...text.split(',').flatMap((item) => item.trim() || [])];
}

export function repeatable(text: string, previous: string[] = []): string[] {
  return [...previous, text];
}

/** Whether a flag or a variable has set the option. */
export function isSet(command: Command, option: Option): boolean {
  return (command.getOptionValueSource(option.attributeName()) ?? 'default') !== 'default';
}

/** Takes from the file the options that no flag or variable has set, and parses them as it would a flag. */
export function valuesFrom(file: ConfigFile, command: Command, options: readonly Option[]): OptionValues {
  const values: OptionValues = {};
  for (const option of options) {
    const value = file.get(option.name());
    const parsed = value && parseValue(option, value);
    if (value && !isSet(command, option)) values[option.attributeName()] = parsed;
  }
  return values;
}

export function refuseUnknownKeys(file: ConfigFile, options: readonly Option[]): void {
  const known = [...options.map((option) => option.name()), ...CLIENT_KEYS];
  for (const [key, { place }] of file) {
    if (known.includes(key)) continue;
    throw new DcacheError('CONFIG', `${place}: there is no setting "${key}"; the nearest is "${closest(key, known)}"`);
  }
}

/** Other variables with the prefix may be a client's or another program's, so only near misses are refused. */
export function refuseMisspeltVariables(options: readonly Option[]): void {
  const known = options.map((option) => variableOf(option.name()));
  for (const name of Object.keys(process.env)) {
    if (!name.startsWith(variableOf('')) || known.includes(name) || name === variableOf('quiet')) continue;
    const nearest = closest(name, known);
    if (distance(name, nearest) <= 2)
      throw new DcacheError('CONFIG', `there is no variable ${name}; the nearest is ${nearest}`);
  }
}

function parseValue(option: Option, { texts, place }: ConfigValue): unknown {
  const bad = (why: string) => new DcacheError('CONFIG', `${place}: ${option.name()}: ${why}`);
  if (!option.required) {
    if (!/^(true|false)$/i.test(texts.join())) throw bad('write true or false');
    return isOn(texts[0]) !== option.negate;
  }
  let value: unknown;
  try {
    for (const text of texts) value = option.parseArg ? option.parseArg(text, value) : text;
  } catch (error) {
    throw bad(messageOf(error));
  }
  if (texts.length > 1 && !Array.isArray(value)) throw bad('write one value, not a list');
  return value;
}
