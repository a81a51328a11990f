/** Deletes a read-only tree, following no link. It blocks, so a large tree belongs on a worker thread. */
import { chmodSync, lstatSync, readdirSync, rmdirSync, unlinkSync } from 'node:fs';
import { hasCode, messageOf } from '../../api/errors.ts';
import { visible } from '../../api/printable.ts';

/** The unit of `Stats.blocks`. */
const SECTOR_BYTES = 512;
const SLASH = Buffer.from('/');

/** What stays of a tree, such as a directory that root made in it. */
export interface Undeleted {
  diskBytes: number;
  /** The first failure, which names a path. */
  readonly reason: string;
}

/** Deletes all that it can. Files keep their modes, since other trees may share them. */
export function erase(root: string): Undeleted | undefined {
  let undeleted: Undeleted | undefined;
  const eraseOne = (path: Buffer) => {
    let diskBytes = 0;
    try {
      const failure = failureOf(() => unlinkSync(path));
      if (!failure) return;
      const stats = lstatSync(path);
      diskBytes = stats.blocks * SECTOR_BYTES;
      if (!stats.isDirectory()) throw failure;
      // Another user's directory keeps its mode, and can still be deleted if it is empty or open to all.
      failureOf(() => chmodSync(path, 0o755));
      if (!failureOf(() => rmdirSync(path))) return;
      for (const name of readdirSync(path, 'buffer')) eraseOne(Buffer.concat([path, SLASH, name]));
      rmdirSync(path);
    } catch (error) {
      if (hasCode(error, 'ENOENT')) return;
      undeleted ??= { diskBytes: 0, reason: visible(messageOf(error)) };
      undeleted.diskBytes += diskBytes;
    }
  };
  // A slash at the end would lead through a link.
  eraseOne(Buffer.from(root.replace(/(?<=.)\/+$/, '')));
  return undeleted;
}

function failureOf(call: () => void): unknown {
  try {
    return void call();
  } catch (error) {
    return error;
  }
}
