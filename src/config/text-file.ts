/** Reads the small text files that users name: keys, host lists and locks. */
import { readFileSync, statSync } from 'node:fs';
import { DcacheError, type ErrorCode, messageOf } from '../api/errors.ts';

/** A lock file of the most resources that a job may name is a quarter of this. */
const MAX_BYTES = 16 * 1024 * 1024;

export function readTextFile(path: string, codeFor: (cause: unknown) => ErrorCode = () => 'CONFIG'): string {
  try {
    const stats = statSync(path);
    if (stats.size > MAX_BYTES || stats.isCharacterDevice()) throw new Error('it is not a text file of at most 16 MiB');
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path));
  } catch (cause) {
    throw new DcacheError(codeFor(cause), `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}
