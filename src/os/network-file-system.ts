/** Tells a network file system, on which locks, renames and time stamps cannot be trusted, from a local one. */
import { statfsSync } from 'node:fs';

/** The keys are statfs's magic numbers. */
const NAMES = new Map([
  [0x6969, 'NFS'],
  [0xff534d42, 'CIFS'],
  [0xfe534d42, 'SMB'],
  [0x0bd00bd0, 'Lustre'],
  [0x47504653, 'GPFS'],
  [0x19830326, 'BeeGFS'],
  [0x00c36400, 'CephFS'],
  [0x5346414f, 'AFS'],
]);

/** Returns undefined for a local file system. */
export function networkFileSystemOf(path: string): string | undefined {
  return NAMES.get(statfsSync(path).type);
}
