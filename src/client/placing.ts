/** What links and copies share: the rules for a name in a task's directory, and placing all of them or none. */
import { accessSync, constants, lstatSync, mkdirSync, readlinkSync, realpathSync, rmdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Fetched } from '../model/api.ts';
import { classify, DcacheError, hasCode, messageOf } from '../model/errors.ts';

/** `link` is the absolute path in the task's directory. */
export type Placed = Fetched & { link: string };
export type Undo = () => void;

/** Calls `place` for each resource once its parent directory exists. On a failure, undoes everything. */
export function placeAll(
  resources: readonly Placed[],
  cacheDir: string,
  place: (resource: Placed, undo: Undo[]) => void,
): void {
  const undo: Undo[] = [];
  for (const resource of resources) {
    try {
      requireReadable(resource.path, cacheDir);
      makeParent(dirname(resource.link), cacheDir, undo);
      place(resource, undo);
    } catch (error) {
      for (const step of undo.reverse()) {
        try {
          step();
        } catch {} // Another task has put the directory to use. The first error is the one to report.
      }
      throw classify(error, `cannot make ${resource.link}`);
    }
  }
}

/** Undefined if nothing has the name. Throws if something that is no link has it. */
export function targetOf(link: string): string | undefined {
  try {
    const stats = lstatSync(link, { throwIfNoEntry: false });
    if (stats && !stats.isSymbolicLink()) throw taken(link, stats.isDirectory() ? 'a directory' : 'a file');
    return stats && readlinkSync(link);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw hasCode(error, 'ENOTDIR') ? taken(link, 'below a file') : classify(error, `cannot make ${link}`);
  }
}

/** As `targetOf`, and throws unless the link is one of ours. */
export function ownTargetOf(link: string, cacheDir: string): string | undefined {
  const target = targetOf(link);
  if (target !== undefined && !isInside(target, cacheDir)) throw taken(link, `a link to ${target}`);
  return target;
}

/** A name beside the path, from which a rename can put something in its place. */
export function asideOf(path: string): string {
  return join(dirname(path), `.dcache-p2p-${Math.random().toString(36).slice(2)}`);
}

function taken(path: string, what: string): DcacheError {
  return new DcacheError('NAME_TAKEN', `${path} is ${what}, and was left alone. Remove it, or choose another #NAME.`);
}

function requireReadable(path: string, cacheDir: string): void {
  try {
    accessSync(path, constants.R_OK);
  } catch (cause) {
    const remedy = `a container must mount ${cacheDir} at that same path`;
    throw new DcacheError('CONFIG', `cannot open the cached file (${messageOf(cause)}); ${remedy}`, { cause });
  }
}

function makeParent(directory: string, cacheDir: string, undo: Undo[]): void {
  if (!lstatSync(directory, { throwIfNoEntry: false })) {
    makeParent(dirname(directory), cacheDir, undo);
    if (mkdirSync(directory, { recursive: true })) undo.push(() => rmdirSync(directory));
  }
  // Root could write there, and every other task would see it.
  if (isInside(realpathSync.native(directory), cacheDir)) throw taken(directory, 'a link into the cache');
}

function isInside(path: string, cacheDir: string): boolean {
  return path.startsWith(cacheDir) && /^\/v\d+\//.test(path.slice(cacheDir.length));
}
