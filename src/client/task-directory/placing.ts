/** What links and copies share: the rules for a name in a task's directory, and placing all of them or none. */
import { existsSync, lstatSync, mkdirSync, readlinkSync, rmdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import type { Resource } from '../../api/resource.ts';
import type { Fetched } from '../../api/socket-api.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import type { TaskDirectory } from './task-directory.ts';

const TEMP_PREFIX = '.dcache-p2p-';

/** `link` is the absolute path in the task's directory. */
export type Placed = Fetched & { link: string };
type Undo = () => void;
/** Calls `replace` to take the name from an existing link into the cache, or throws if that link must stay. */
export type Guard = (resource: Placed, replace: () => void) => void;

/** The resources that the agent has fetched, and where they are to go. */
export interface Placement {
  readonly directory: TaskDirectory;
  readonly resources: Placed[];
  /** What the job asked for, by name. */
  readonly requested?: ReadonlyMap<string, Resource>;
  readonly cacheDir: string;
  readonly copy?: boolean;
  readonly signal?: AbortSignal;
}

/** Calls `place` for each resource once its parent directory exists. On a failure, undoes everything. */
export function placeAll(resources: readonly Placed[], place: (resource: Placed, undo: Undo[]) => void): void {
  const undo: Undo[] = [];
  for (const resource of resources) {
    try {
      makeDirectory(dirname(resource.link), undo);
      place(resource, undo);
    } catch (error) {
      undo.reverse().forEach(ignoreErrors);
      throw classify(error, `cannot make ${resource.link}`);
    }
  }
}

export function removeCopy(path: string): void {
  ignoreErrors(() => rmSync(path, { recursive: true, force: true }));
}

/** Returns the link's target, or undefined if the name is free. Throws if something other than a link has the name. */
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

/** Whether the name is taken by something other than a link into the cache. */
export function isForeign(link: string, cacheDir: string): boolean | undefined {
  return ignoreErrors(() => {
    const stats = lstatSync(link, { throwIfNoEntry: false });
    return stats && !(stats.isSymbolicLink() && isInside(readlinkSync(link), cacheDir));
  });
}

/** Like `targetOf`, but also throws if the link points outside the cache. */
export function ownTargetOf(link: string, cacheDir: string): string | undefined {
  const target = targetOf(link);
  if (target !== undefined && !isInside(target, cacheDir)) throw taken(link, `a link to ${target}`);
  return target;
}

export function isTempPath(path: string): boolean {
  return basename(path).startsWith(TEMP_PREFIX);
}

export function tempPathBeside(path: string): string {
  return join(dirname(path), TEMP_PREFIX + uniqueName());
}

/** Loading node:crypto for this would slow every start. */
export function uniqueName(): string {
  return `${process.pid}-${Math.random().toString(36).slice(2)}`;
}

export function childPath(directory: Buffer, name: Buffer): Buffer {
  return Buffer.concat([directory, Buffer.from('/'), name]);
}

export function taken(path: string, what: string): DcacheError {
  const remedy = 'Remove it, or choose another #NAME or --dir.';
  return new DcacheError('NAME_TAKEN', `${path} is ${what}, and was left alone. ${remedy}`);
}

function makeDirectory(directory: string, undo: Undo[]): void {
  if (existsSync(directory)) return;
  makeDirectory(dirname(directory), undo);
  if (mkdirSync(directory, { recursive: true })) undo.push(() => rmdirSync(directory));
}

export function isInside(path: string, cacheDir: string): boolean {
  return path.startsWith(cacheDir) && /^\/v\d+\//.test(path.slice(cacheDir.length));
}
