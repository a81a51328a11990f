/** Tells a disk that has no blocks or inodes left from other failures. Worker threads load this too. */

/** Also true of an error that was caused by one. */
export function isDiskFull(error: unknown): boolean {
  if (typeof error !== 'object' || error === null) return false;
  const { code, cause } = error as NodeJS.ErrnoException;
  return code === 'ENOSPC' || code === 'EDQUOT' || isDiskFull(cause);
}
