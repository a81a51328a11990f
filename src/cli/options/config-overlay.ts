/** Takes from `config.toml` the options that no flag or variable has set, and parses them as it would a flag. */
import type { Command, Option, OptionValues } from 'commander';
import { closest, distance } from 'fastest-levenshtein';
import { DcacheError, messageOf } from '../../api/errors.ts';
import type { ConfigFile, ConfigValue } from '../../config/config-file.ts';
import { isOn, variableOf } from './common-options.ts';

/** Clients take these and `socket` from the file. A single job's options, such as its lease, do not belong there. */
export const CLIENT_KEYS = ['timeout', 'max-age', 'retry'];

/** Whether a flag or a variable has set the option. */
export function isSet(command: Command, option: Option): boolean {
  return (command.getOptionValueSource(option.attributeName()) ?? 'default') !== 'default';
}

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
