/** Makes a task's links: all of them, or none. */
import {
  accessSync,
  constants,
  lstatSync,
  mkdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmdirSync,
  symlinkSync,
  unlinkSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { classify, DcacheError, hasCode, messageOf } from '../model/errors.ts';

export interface Link {
  /** Absolute. */
  readonly link: string;
  /** The target, in the cache. */
  readonly path: string;
}

/** Fails before anything is downloaded if a name is plainly taken. */
export function refuseTaken(paths: readonly string[]): void {
  for (const path of paths) targetOf(path);
}

export function makeLinks(links: readonly Link[], cacheDir: string): void {
  const undo: (() => void)[] = [];
  try {
    for (const link of links) makeLink(link, cacheDir, undo);
  } catch (error) {
    for (const step of undo.reverse()) {
      try {
        step();
      } catch {} // Another task has put the directory to use; the first error is the one to report.
    }
    throw error;
  }
}

function makeLink({ link, path }: Link, cacheDir: string, undo: (() => void)[]): void {
  try {
    accessSync(path, constants.R_OK);
  } catch (cause) {
    const remedy = `a container must mount ${cacheDir} at that same path`;
    throw new DcacheError('CONFIG', `cannot open the cached file (${messageOf(cause)}); ${remedy}`, { cause });
  }
  try {
    makeParent(dirname(link), cacheDir, undo);
    if (tryLink(path, link)) {
      undo.push(() => unlinkSync(link));
      return;
    }
    const old = targetOf(link);
    if (old === path) return;
    if (old !== undefined && !isInside(old, cacheDir)) throw taken(link, `a link to ${old}`);
    replaceLink(path, link);
    undo.push(() => (old === undefined ? unlinkSync(link) : replaceLink(old, link)));
  } catch (error) {
    throw classify(error, `cannot make the link ${link}`);
  }
}

function makeParent(directory: string, cacheDir: string, undo: (() => void)[]): void {
  if (!lstatSync(directory, { throwIfNoEntry: false })) {
    makeParent(dirname(directory), cacheDir, undo);
    if (mkdirSync(directory, { recursive: true })) undo.push(() => rmdirSync(directory));
  }
  // Root could write there, and every other task would see it.
  if (isInside(realpathSync.native(directory), cacheDir)) throw taken(directory, 'a link into the cache');
}

function tryLink(target: string, link: string): boolean {
  try {
    symlinkSync(target, link);
    return true;
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false;
    throw error;
  }
}

/** A reader sees the old link or the new one, and never neither. */
function replaceLink(target: string, link: string): void {
  const aside = join(dirname(link), `.dcache-p2p-${Math.random().toString(36).slice(2)}`);
  symlinkSync(target, aside);
  renameSync(aside, link);
}

/** Undefined if nothing has the name. Throws if something that is no link has it. */
function targetOf(link: string): string | undefined {
  try {
    return readlinkSync(link);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    if (hasCode(error, 'EINVAL')) throw taken(link, lstatSync(link).isDirectory() ? 'a directory' : 'a file');
    if (hasCode(error, 'ENOTDIR')) throw taken(link, 'below a file');
    throw classify(error, `cannot make the link ${link}`);
  }
}

function isInside(path: string, cacheDir: string): boolean {
  return path.startsWith(cacheDir) && /^\/v\d+\//.test(path.slice(cacheDir.length));
}

function taken(path: string, what: string): DcacheError {
  return new DcacheError('NAME_TAKEN', `${path} is ${what}, and was left alone. Remove it, or choose another #NAME.`);
}
