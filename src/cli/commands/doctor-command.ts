/** `doctor`: checks the node and its peers, and says what to mend. */
import type { Command } from 'commander';
import { exitStatusOf } from '../../api/errors.ts';
import type { Finding } from '../../api/socket-api.ts';
import { doctor } from '../../client/queries.ts';
import { type ClientFlags, clientCommand, clientOptions } from '../options/common-options.ts';
import { print, table } from '../output.ts';

export function addDoctor(program: Command): void {
  clientCommand(program, 'doctor')
    .description("check keys, peers' ports, the disk and origins' settings; exits with 78 on a problem")
    .action(async (flags: ClientFlags) => {
      const result = await doctor(clientOptions(flags));
      print(result, flags.json, ({ findings }) => table(findings.flatMap(rowsOf)));
      if (result.findings.some(({ level }) => level === 'problem')) process.exitCode = exitStatusOf('CONFIG');
    });
}

function rowsOf({ level, check, message, remedy }: Finding): string[][] {
  return [[level === 'problem' ? 'PROBLEM' : level, check, message], ...(remedy ? [['', '', remedy]] : [])];
}
