/** Where this package is installed. The code runs from a bundle in dist/. */
import { join } from 'node:path';

/** The command line that starts another copy of this program. */
export function ownCommand(): [node: string, script: string] {
  return [process.execPath, join(import.meta.dirname, '../bin/dcache-p2p.cjs')];
}
