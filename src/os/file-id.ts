/** Identifies a file or directory on its machine, by whichever path or mount it is reached. */
import type { BigIntStats } from 'node:fs';

export function fileIdOf({ dev, ino }: BigIntStats): string {
  return `${dev}:${ino}`;
}
