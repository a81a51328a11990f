/** Identifies a file or directory on its machine, by whichever path or mount it is reached. */
import { type BigIntStats, statSync } from 'node:fs';

export function fileIdOf({ dev, ino }: BigIntStats): string {
  return `${dev}:${ino}`;
}

export function fileIdAt(path: string): string {
  return fileIdOf(statSync(path, { bigint: true }));
}
