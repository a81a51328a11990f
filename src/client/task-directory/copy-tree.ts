/** Copies a cached file or tree, and makes the copy writable. */
import {
  chmodSync,
  constants,
  copyFileSync,
  createReadStream,
  createWriteStream,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  symlinkSync,
} from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { setImmediate } from 'node:timers/promises';
import { classify } from '../../api/errors.ts';
import { childPath, type Placed } from './placing.ts';

/** Nothing can interrupt the kernel's own copy, so a larger file is streamed. */
const MAX_UNINTERRUPTED_BYTES = 16 * 1024 * 1024;
const PIECE_BYTES = 1024 * 1024;

export async function copyTree({ path, link }: Placed, to: string, signal?: AbortSignal): Promise<void> {
  try {
    await copy(realpathSync.native(path, 'buffer'), Buffer.from(to), 0o777 & ~process.umask(), signal);
  } catch (error) {
    signal?.throwIfAborted();
    throw classify(error, `cannot make ${link}`);
  }
}

/** Paths are bytes, since an archive's names need not be UTF-8. `fs.cp` would keep the modes read-only. */
async function copy(from: Buffer, to: Buffer, mode: number, signal: AbortSignal | undefined): Promise<void> {
  await setImmediate(); // Lets a timeout or a signal be handled.
  signal?.throwIfAborted();
  const stats = lstatSync(from);
  if (stats.isSymbolicLink()) {
    symlinkSync(readlinkSync(from, 'buffer'), to);
  } else if (stats.isDirectory()) {
    mkdirSync(to);
    for (const name of readdirSync(from, 'buffer'))
      await copy(childPath(from, name), childPath(to, name), mode, signal);
  } else {
    if (stats.size <= MAX_UNINTERRUPTED_BYTES) copyFileSync(from, to, constants.COPYFILE_FICLONE);
    else await cloneOrStream(from, to, signal);
    chmodSync(to, mode);
  }
  lutimesSync(to, stats.atime, stats.mtime);
}

async function cloneOrStream(from: Buffer, to: Buffer, signal: AbortSignal | undefined): Promise<void> {
  try {
    copyFileSync(from, to, constants.COPYFILE_FICLONE_FORCE);
  } catch {
    // The file is opened at once, so that it cannot appear after an abort has cleaned up.
    const writing = createWriteStream(to, { fd: openSync(to, 'w', 0o600), highWaterMark: PIECE_BYTES });
    await pipeline(createReadStream(from, { highWaterMark: PIECE_BYTES }), writing, { signal });
  }
}
