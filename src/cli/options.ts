/** The options that commands share, and how any option is declared. */
import { type Command, InvalidArgumentError, Option } from 'commander';
import type { ClientOptions } from '../client/session.ts';
import { messageOf } from '../model/errors.ts';
import { parseDurationMs } from '../model/units.ts';
import { say } from './output.ts';

export interface ClientFlags {
  socket?: string;
  json?: boolean;
  quiet?: boolean;
  timeout?: number;
}

/** An option with a value, which `DCACHE_P2P_<FLAG>` can also give. */
export function setting<T>(flags: string, description: string, parse?: (text: string, previous: T) => T): Option {
  const option = new Option(flags, description);
  option.env(`DCACHE_P2P_${option.name().toUpperCase().replaceAll('-', '_')}`);
  if (!parse) return option;
  return option.argParser((text, previous: T) => {
    try {
      return parse(text, previous);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  });
}

/** For an option that may be repeated, and that takes `A,B`. */
export function commaList(text: string, previous: string[] = []): string[] {
  return [
    ...previous,
    ...text
      .split(',')
      .map((item) => item.trim())
      .filter(Boolean),
  ];
}

export function clientCommand(program: Command, name: string): Command {
  return program
    .command(name)
    .addOption(setting('--socket <path>', "the agent's socket"))
    .option('--json', 'print one JSON object')
    .option('--quiet', 'print no progress or notices')
    .addOption(setting('--timeout <duration>', 'give up after this long, such as 90s', parseDurationMs));
}

export function clientOptions({ socket, timeout, quiet }: ClientFlags): ClientOptions {
  return { socket, timeoutMs: timeout || undefined, onNotice: quiet ? undefined : say };
}
