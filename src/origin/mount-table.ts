/** What is mounted where, as the kernel lists it. Nothing here touches a mount, which could hang. */

import { readFileSync } from 'node:fs';
import { bootId } from '../model/process-id.ts';

/** File systems on which a path is the same file for every host. Taking one for local costs only a read on each. */
const SHARED_TYPE =
  /^(nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|afs|wekafs|panfs|pvfs2|dvs|gfs2|ocfs2|fuse\.(ceph-fuse|glusterfs|juicefs|daos|mfs|quobyte))$/;

export class MountTable {
  readonly readAtMs = performance.now();
  private readonly bootId = bootId();
  private readonly mounts = readMounts();
  private readonly points = new Set(this.mounts.map(({ point }) => point));
  private readonly disksByDevice = new Map<bigint, string>();

  /** Goes by the name alone, since resolving it could hang too. */
  pointOf(path: string): string {
    let point = path;
    while (point !== '' && !this.points.has(point)) point = point.slice(0, Math.max(point.lastIndexOf('/'), 0));
    return point;
  }

  localDiskOf(device: bigint): string {
    const disk = this.disksByDevice.get(device) ?? (this.isShared(device) ? '' : `${this.bootId} ${device} `);
    this.disksByDevice.set(device, disk);
    return disk;
  }

  /** The automounter may have mounted it since the table was read. A Btrfs subvolume is never listed. */
  private isShared(device: bigint): boolean {
    const isIt = (mount: Mount) => mount.device === device;
    return SHARED_TYPE.test((this.mounts.find(isIt) ?? readMounts().find(isIt))?.type ?? '');
  }
}

interface Mount {
  readonly device: bigint;
  readonly point: string;
  readonly type: string;
}

function readMounts(): Mount[] {
  const lines = readFileSync('/proc/self/mountinfo', 'utf8').matchAll(/^\d+ \d+ (\d+):(\d+) \S+ (\S+) .*? - (\S+)/gm);
  return [...lines].map(([, major = '', minor = '', point = '', type = '']) => ({
    device: deviceOf(BigInt(major), BigInt(minor)),
    point: point.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number(`0o${octal}`))),
    type,
  }));
}

/** As `stat` gives it. Linux has 12 bits for the major number, and puts them inside the minor's 20. */
function deviceOf(major: bigint, minor: bigint): bigint {
  return ((minor >> 8n) << 20n) | (major << 8n) | (minor & 0xffn);
}
