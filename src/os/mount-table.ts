/** What is mounted where, as the kernel lists it. Nothing here touches a mount, which could hang. */
import { readFileSync } from 'node:fs';

/** Callers ask for thousands of paths in a row, and a busy host's table is long. */
const TABLE_TTL_MS = 1000;

export interface Mount {
  /** The number that `stat` gives. */
  readonly device: bigint;
  readonly point: string;
  readonly type: string;
}

export class MountTable {
  private byPoint = new Map<string, Mount>();
  private typesByDevice = new Map<bigint, string | undefined>();
  private readAtMs = -Infinity;

  /** Looks only at the path's text. Returns undefined only in a chroot, whose root need not be a mount. */
  mountOf(path: string): Mount | undefined {
    this.renewIfOld();
    let point = path;
    while (point !== '' && !this.byPoint.has(point)) point = point.slice(0, Math.max(0, point.lastIndexOf('/')));
    return this.byPoint.get(point || '/');
  }

  /** Returns undefined for a device that is never listed, such as a Btrfs subvolume. */
  typeOf(device: bigint): string | undefined {
    this.renewIfOld();
    // The automounter may have mounted it since the table was read.
    if (!this.typesByDevice.has(device))
      this.typesByDevice.set(device, readMounts().find((mount) => mount.device === device)?.type);
    return this.typesByDevice.get(device);
  }

  private renewIfOld(): void {
    if (performance.now() - this.readAtMs <= TABLE_TTL_MS) return;
    const mounts = readMounts();
    this.byPoint = new Map(mounts.map((mount) => [mount.point, mount]));
    this.typesByDevice = new Map(mounts.map(({ device, type }) => [device, type]));
    this.readAtMs = performance.now();
  }
}

function readMounts(): Mount[] {
  const lines = readFileSync('/proc/self/mountinfo', 'utf8').matchAll(/^\d+ \d+ (\d+):(\d+) \S+ (\S+) .*? - (\S+)/gm);
  return [...lines].map(([, major = '', minor = '', point = '', type = '']) => ({
    device: deviceOf(BigInt(major), BigInt(minor)),
    point: point.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8))),
    type,
  }));
}

/** Linux has 12 bits for the major number, and puts them inside the minor's 20. */
function deviceOf(major: bigint, minor: bigint): bigint {
  return ((minor >> 8n) << 20n) | (major << 8n) | (minor & 0xffn);
}
