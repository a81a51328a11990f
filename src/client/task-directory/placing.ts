/** What links and copies share: the rules for a name in a task's directory, and placing all of them or none. */
import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  rmdirSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { classify, DcacheError, hasCode, messageOf } from '../../api/errors.ts';
import type { Fetched } from '../../api/socket-api.ts';

/** `link` is the absolute path in the task's directory. */
export type Placed = Fetched & { link: string };
export type Undo = () => void;
/** Calls `replace`, which takes the name from a link of ours, or throws if that link must stay. */
export type Guard = (resource: Placed, replace: () => void) => void;

/** What the agent has made local, and where it is to go. */
export interface Delivery {
  readonly resources: Placed[];
  readonly cacheDir: string;
}

/** Throws if a resource cannot be placed. Returns those whose names links of ours have already. */
export function survey({ resources, cacheDir }: Delivery): Placed[] {
  for (const { path } of resources) requireReadable(path, cacheDir);
  for (const parent of new Set(resources.map(({ link }) => dirname(link)))) requireOutsideCache(parent, cacheDir);
  return resources.filter(({ link }) => ownTargetOf(link, cacheDir) !== undefined);
}

/** Calls `place` for each resource once its parent directory exists. On a failure, undoes everything. */
export function placeAll(resources: readonly Placed[], place: (resource: Placed, undo: Undo[]) => void): void {
  const undo: Undo[] = [];
  for (const resource of resources) {
    try {
      makeDirectory(dirname(resource.link), undo);
      place(resource, undo);
    } catch (error) {
      undo.reverse().forEach(quietly);
      throw classify(error, `cannot make ${resource.link}`);
    }
  }
}

/** For tidying up, where a command or another task may have removed the thing or put it to use. */
export function quietly(step: () => void): void {
  try {
    step();
  } catch {}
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

/** Undefined unless the path is a link. */
export function linkTargetOf(path: string): string | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() ? readlinkSync(path) : undefined;
  } catch {
    return undefined;
  }
}

/** Whether something has the name that is no link of ours. */
export function isForeign(link: string, cacheDir: string): boolean {
  try {
    const stats = lstatSync(link, { throwIfNoEntry: false });
    return stats !== undefined && !(stats.isSymbolicLink() && isInside(readlinkSync(link), cacheDir));
  } catch {
    return false;
  }
}

/** None if the directory cannot be read. */
export function namesIn(directory: string): string[] {
  try {
    return readdirSync(directory);
  } catch {
    return [];
  }
}

/** As `targetOf`, and throws unless the link is one of ours. */
export function ownTargetOf(link: string, cacheDir: string): string | undefined {
  const target = targetOf(link);
  if (target !== undefined && !isInside(target, cacheDir)) throw taken(link, `a link to ${target}`);
  return target;
}

const ASIDE_PREFIX = '.dcache-p2p-';

export function isAside(path: string): boolean {
  return basename(path).startsWith(ASIDE_PREFIX);
}

/** A name beside the path, from which a rename can put something in its place. */
export function asideOf(path: string): string {
  return join(dirname(path), ASIDE_PREFIX + uniqueName());
}

/** Loading node:crypto for this would slow every start. */
export function uniqueName(): string {
  return `${process.pid}-${Math.random().toString(36).slice(2)}`;
}

function taken(path: string, what: string): DcacheError {
  const remedy = 'Remove it, or choose another #NAME or --dir.';
  return new DcacheError('NAME_TAKEN', `${path} is ${what}, and was left alone. ${remedy}`);
}

function requireReadable(path: string, cacheDir: string): void {
  try {
    accessSync(path, constants.R_OK);
  } catch (cause) {
    const remedy = `a container must mount ${cacheDir} at that same path`;
    throw new DcacheError('CONFIG', `cannot open the cached file (${messageOf(cause)}); ${remedy}`, { cause });
  }
}

/** Root could write there, and every other task would see it. */
function requireOutsideCache(directory: string, cacheDir: string): void {
  if (existsSync(directory)) {
    if (isInside(realpathSync.native(directory), cacheDir)) throw taken(directory, 'in the cache');
  } else {
    if (lstatSync(directory, { throwIfNoEntry: false })?.isSymbolicLink()) throw taken(directory, 'a broken link');
    requireOutsideCache(dirname(directory), cacheDir);
  }
}

function makeDirectory(directory: string, undo: Undo[]): void {
  if (existsSync(directory)) return;
  makeDirectory(dirname(directory), undo);
  if (mkdirSync(directory, { recursive: true })) undo.push(() => rmdirSync(directory));
}

function isInside(path: string, cacheDir: string): boolean {
  return path.startsWith(cacheDir) && /^\/v\d+\//.test(path.slice(cacheDir.length));
}
