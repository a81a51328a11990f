/** Tells which mount a path is on. It goes by the name alone, since resolving a path on a hung mount would hang too. */
import { readFileSync } from 'node:fs';

/** Callers ask for thousands of paths in a row, and a busy host's table is long. */
const TABLE_TTL_MS = 1000;

export interface Mount {
  /** The same for every mount of one file system. */
  readonly device: string;
  readonly type: string;
}

export class MountTable {
  private byPoint = new Map<string, Mount>();
  private readAtMs = -Infinity;

  /** Undefined only in a chroot, whose root need not be a mount. */
  mountOf(path: string): Mount | undefined {
    if (performance.now() - this.readAtMs > TABLE_TTL_MS) {
      this.byPoint = new Map(readFileSync('/proc/self/mountinfo', 'utf8').trimEnd().split('\n').map(parseMount));
      this.readAtMs = performance.now();
    }
    let point = path;
    while (point !== '' && !this.byPoint.has(point)) point = point.slice(0, Math.max(0, point.lastIndexOf('/')));
    return this.byPoint.get(point || '/');
  }
}

function parseMount(line: string): [point: string, Mount] {
  const fields = line.split(' ');
  const [, , device = '', , escapedPoint = ''] = fields;
  const point = escapedPoint.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));
  return [point, { device, type: fields[fields.indexOf('-') + 1] ?? '' }];
}
