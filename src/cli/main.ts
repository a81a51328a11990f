/** The command line: declares the commands, and turns any failure into a message and an exit status. */
import { Command, CommanderError } from 'commander';
import packageJson from '../../package.json' with { type: 'json' };
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { addAgent } from './agent.ts';
import { addFetch } from './fetch.ts';
import { addKeygen } from './keygen.ts';
import { addLs } from './ls.ts';
import { print, say } from './output.ts';
import { addStatus } from './status.ts';

export async function main(args: string[]): Promise<void> {
  process.stdout.on('error', (error) => {
    if (!hasCode(error, 'EPIPE')) throw error; // A reader such as `head` may stop early.
  });
  const program = new Command('dcache-p2p')
    .description("Brings read-only files to a cluster's nodes from one read of their origin.")
    .version(packageJson.version)
    .exitOverride()
    .configureOutput({ outputError() {} });
  for (const add of [addFetch, addLs, addStatus, addAgent, addKeygen]) add(program);

  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (cause) {
    if (cause instanceof CommanderError && cause.exitCode === 0) return;
    const error = cause instanceof CommanderError ? usageError(cause) : classify(cause);
    say(error.message);
    print({ error }, args.includes('--json'), () => []);
    process.exitCode = error.exitStatus;
  }
}

function usageError({ code, message }: CommanderError): DcacheError {
  const problem = code === 'commander.help' ? 'name a command' : message.replace(/^error: /, '').replaceAll('\n', ' ');
  return new DcacheError('USAGE', problem);
}
