/** File operations that may fail without harm, as when another process has removed the file or put it to use. */
import { readdirSync } from 'node:fs';

export function ignoreErrors<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch {
    return undefined;
  }
}

export function namesIn(directory: string): string[] {
  return ignoreErrors(() => readdirSync(directory)) ?? [];
}
