/** Makes independent, writable copies where links would go. Each is written as a draft, and appears whole. */
import {
  chmodSync,
  constants,
  copyFileSync,
  createReadStream,
  createWriteStream,
  existsSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  unlinkSync,
} from 'node:fs';
import { dirname } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setImmediate } from 'node:timers/promises';
import { classify } from '../../api/errors.ts';
import { asideOf, type Delivery, type Guard, ownTargetOf, type Placed, placeAll, quietly } from './placing.ts';

const SLASH = Buffer.from('/');
/** Nothing can interrupt the kernel's own copy, so a larger file goes in pieces. */
const MAX_UNINTERRUPTED_BYTES = 16 * 1024 * 1024;
const PIECE_BYTES = 1024 * 1024;

/** In the nearest directory that exists, which is on the file system that the copy will be on. */
export function draftPathFor(link: string): string {
  return existsSync(dirname(link)) ? asideOf(link) : draftPathFor(dirname(link));
}

export async function writeDraft({ path, link }: Placed, draft: string, signal?: AbortSignal): Promise<void> {
  try {
    await copy(realpathSync.native(path, 'buffer'), Buffer.from(draft), 0o777 & ~process.umask(), signal);
  } catch (error) {
    signal?.throwIfAborted();
    throw classify(error, `cannot make ${link}`);
  }
}

/** Gives every draft its name, or none. */
export function placeDrafts(
  { resources, cacheDir }: Delivery,
  drafts: ReadonlyMap<Placed, string>,
  guard: Guard,
): void {
  placeAll(resources, (resource, undo) => {
    const { link } = resource;
    const old = ownTargetOf(link, cacheDir);
    if (old !== undefined) {
      guard(resource, () => unlinkSync(link));
      undo.push(() => symlinkSync(old, link));
    }
    renameSync(drafts.get(resource) as string, link);
    undo.push(() => removeCopy(link));
  });
}

export function removeCopy(path: string): void {
  quietly(() => rmSync(path, { recursive: true, force: true }));
}

/** Paths are bytes, since an archive's names need not be UTF-8. `fs.cp` would keep the modes read-only. */
async function copy(from: Buffer, to: Buffer, mode: number, signal: AbortSignal | undefined): Promise<void> {
  await setImmediate(); // Lets a time limit or a signal be heard.
  signal?.throwIfAborted();
  const stats = lstatSync(from);
  if (stats.isSymbolicLink()) {
    symlinkSync(readlinkSync(from, 'buffer'), to);
  } else if (stats.isDirectory()) {
    mkdirSync(to);
    for (const name of readdirSync(from, 'buffer'))
      await copy(Buffer.concat([from, SLASH, name]), Buffer.concat([to, SLASH, name]), mode, signal);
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
    // Opened here, so that the file cannot appear after an abort has cleared up.
    const writing = createWriteStream(to, { fd: openSync(to, 'w', 0o600), highWaterMark: PIECE_BYTES });
    await pipeline(createReadStream(from, { highWaterMark: PIECE_BYTES }), writing, { signal });
  }
}
