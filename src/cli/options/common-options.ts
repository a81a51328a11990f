/** The options that commands share, and how any option is declared. */
import { type Command, InvalidArgumentError, Option } from 'commander';
import { exitStatusOf, messageOf } from '../../api/errors.ts';
import type { ClientOptions } from '../../client/connection/session.ts';
import { parseDurationMs } from '../../config/units.ts';
import { say } from '../output.ts';

export interface ClientFlags {
  socket?: string;
  json?: boolean;
  quiet?: boolean;
  timeout?: number;
}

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

export function variableOf(flagName: string): string {
  return `DCACHE_P2P_${flagName.toUpperCase().replaceAll('-', '_')}`;
}

export function isOn(value = ''): boolean {
  return !/^(|0|false|no|off)$/i.test(value.trim());
}

export function commaList(text: string, previous: string[] = []): string[] {
  return [...previous, ...text.split(',').flatMap((item) => item.trim() || [])];
}

export function repeatable(text: string, previous: string[] = []): string[] {
  return [...previous, text];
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
