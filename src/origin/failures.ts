/** The errors that all origins share. `name` is always a redacted URI or a path. */

import { classify, DcacheError, hasCode } from '../api/errors.ts';

/** Every node holds a directory's listing in memory and repeats it at each fetch. More belongs in an archive. */
export const MAX_ENTRIES = 200_000;

export function checkEntryCount(name: string, count: number): void {
  if (count <= MAX_ENTRIES) return;
  throw new DcacheError('USAGE', `${name} has more than ${MAX_ENTRIES} entries; pack it as an archive`);
}

export function fileError(path: string, error: unknown): DcacheError {
  if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP', 'ENAMETOOLONG', 'ESTALE')) {
    return classify(error, `cannot read ${path}`);
  }
  return new DcacheError('NOT_FOUND', `${path} was not found`, { cause: error });
}

export function changed(name: string): DcacheError {
  return new DcacheError('CHANGED', `${name} changed while it was being read`);
}

/** For `catch`: a resource that existed a moment ago and is now missing has changed. */
export function goneIsChanged(name: string): (error: unknown) => never {
  return (error) => {
    throw hasCode(error, 'NOT_FOUND') ? changed(name) : error;
  };
}

export function stillChanging(name: string): DcacheError {
  return new DcacheError('CHANGED', `${name} keeps changing; fetch it once it has been written`);
}

/** For `catch`: turns errors with these codes into undefined. */
export function ignoring(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, ...codes)) throw error;
  };
}
