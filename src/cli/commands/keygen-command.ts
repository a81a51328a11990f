/** `keygen`: writes a new cluster key. */
import { writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { setting } from '../options/common-options.ts';
import { print } from '../output.ts';

export function addKeygen(program: Command): void {
  program
    .command('keygen')
    .description('write a new cluster key, to be copied to every node')
    .argument('<file>', 'where to write it; never overwritten')
    .addOption(setting('--json', 'print one JSON object'))
    .action(async (file: string, flags: { json?: boolean }) => {
      const { newKeyFile } = await import('../../transport/cluster-key.ts');
      try {
        writeFileSync(file, newKeyFile(), { flag: 'wx', mode: 0o600, flush: true });
      } catch (error) {
        if (hasCode(error, 'EEXIST')) throw new DcacheError('NAME_TAKEN', `${file} already exists, and was left alone`);
        if (hasCode(error, 'ENOENT')) throw new DcacheError('NOT_FOUND', `the directory of ${file} does not exist`);
        throw classify(error, `cannot write ${file}`);
      }
      print({ keyFile: resolve(file) }, flags.json, ({ keyFile }) => [keyFile]);
    });
}
