/**
 * Makes the system calls on one tree. Every member is created exclusively, and nothing that exists is opened or
 * entered, so a path whose parents were all made by `makeDirectory` cannot lead through a link.
 */

import * as fs from 'node:fs';
import { isInPythonCache } from '../../api/python-cache.ts';
import { badArchive, MAX_TARGET_BYTES, quoted } from '../bad-archive.ts';
import { byteString, childOf, forSystem, ROOT } from './member-names.ts';
import { count, directoryCrc, emptyChecksum, fileCrc, symlinkCrc, type TreeChecksum } from './tree-checksum.ts';
import type { Directory } from './tree-layout.ts';

const SEALED_MODE = 0o555;
/** Directories have this mode while they are filled. The root keeps it, so that its owner can rename it. */
export const OPEN_MODE = 0o755;
const CREATE_NEW = fs.constants.O_WRONLY | fs.constants.O_CREAT | fs.constants.O_EXCL;
/** An archive made by a build or an installer has a few hundred different times at most. */
const MAX_KEPT_TIMES = 4096;

export class TreeFiles {
  /** This covers what has been added and removed through this object. */
  readonly checksum = emptyChecksum();
  readonly #root: string;
  /** The first file and the first directory show whether the umask or a default ACL changes a new mode. */
  #keepsFileMode: boolean | undefined;
  #keepsDirectoryMode: boolean | undefined;
  /** Maps the time that a file was given to the time that the file system kept, which may be rounded. */
  readonly #keptTimesMs = new Map<number, number>();

  constructor(treeDir: string) {
    this.#root = byteString(treeDir.replace(/(?<=.)\/+$/, ''));
  }

  locate(path: string): string | Buffer {
    return forSystem(path === ROOT ? this.#root : `${this.#root}/${path}`);
  }

  stat(path: string): fs.Stats | undefined {
    return fs.lstatSync(this.locate(path), { throwIfNoEntry: false });
  }

  makeDirectory(path: string): void {
    const location = this.locate(path);
    fs.mkdirSync(location, OPEN_MODE);
    this.#keepsDirectoryMode ??= hasMode(fs.statSync(location), OPEN_MODE);
    if (!this.#keepsDirectoryMode) fs.chmodSync(location, OPEN_MODE);
  }

  /** Returns a descriptor for `finishFile`. After a failure the thread ends, which closes it. */
  createFile(path: string): number {
    return fs.openSync(this.locate(path), CREATE_NEW, SEALED_MODE);
  }

  finishFile(path: string, fd: number, sizeBytes: number, mtimeSeconds: number): void {
    const time = timestamp(mtimeSeconds);
    fs.futimesSync(fd, time, time);
    this.#keepsFileMode ??= hasMode(fs.fstatSync(fd), SEALED_MODE);
    if (!this.#keepsFileMode) fs.fchmodSync(fd, SEALED_MODE);
    const mtimeMs = this.#keptTimesMs.get(mtimeSeconds) ?? fs.fstatSync(fd).mtimeMs;
    if (this.#keptTimesMs.size < MAX_KEPT_TIMES) this.#keptTimesMs.set(mtimeSeconds, mtimeMs);
    fs.closeSync(fd);
    count(this.checksum, path, fileCrc(path, { mode: fs.constants.S_IFREG | SEALED_MODE, size: sizeBytes, mtimeMs }));
  }

  makeSymlink(path: string, target: string, mtimeSeconds?: number): void {
    if (target === '' || target.length > MAX_TARGET_BYTES || target.includes('\0')) throw badTarget(path);
    const location = this.locate(path);
    fs.symlinkSync(forSystem(target), location);
    if (mtimeSeconds !== undefined) fs.lutimesSync(location, timestamp(mtimeSeconds), timestamp(mtimeSeconds));
    count(this.checksum, path, symlinkCrc(path, target));
  }

  /** If `existing` is a symlink, Linux links the symlink itself. */
  makeHardLink(path: string, existing: string | Buffer): void {
    fs.linkSync(existing, this.locate(path));
    count(this.checksum, path, this.#crcOf(path, fs.lstatSync(this.locate(path))));
  }

  unlink(path: string): void {
    count(this.checksum, path, this.#crcOf(path, fs.lstatSync(this.locate(path))), -1);
    fs.unlinkSync(this.locate(path));
  }

  /** Makes the directories read-only and dates them, which must wait until nothing more is put in them. */
  seal(directories: ReadonlyMap<string, Directory>): TreeChecksum {
    for (const [path, { mtimeSeconds }] of directories) {
      if (path === ROOT) continue;
      const location = this.locate(path);
      if (mtimeSeconds !== undefined) fs.utimesSync(location, timestamp(mtimeSeconds), timestamp(mtimeSeconds));
      fs.chmodSync(location, SEALED_MODE);
      count(this.checksum, path, directoryCrc(path, SEALED_MODE));
    }
    return this.checksum;
  }

  /** Returns the checksum of what is on disk. It stops once it has counted more than `maxEntries`. */
  scan(maxEntries = Infinity): TreeChecksum {
    const checksum = emptyChecksum();
    const directories = [ROOT];
    for (const directory of directories) {
      for (const path of this.#children(directory)) {
        const stats = fs.lstatSync(this.locate(path));
        count(checksum, path, this.#crcOf(path, stats));
        if (checksum.entryCount > maxEntries) return checksum;
        // What Python caches is no part of the fingerprint, and root may have made it unreadable.
        if (stats.isDirectory() && !isInPythonCache(path)) directories.push(path);
      }
    }
    return checksum;
  }

  #children(directory: string): string[] {
    return fs.readdirSync(this.locate(directory), 'latin1').map((segment) => childOf(directory, segment));
  }

  #crcOf(path: string, stats: fs.Stats): number {
    if (stats.isDirectory()) return directoryCrc(path, stats.mode);
    if (stats.isSymbolicLink()) return symlinkCrc(path, fs.readlinkSync(this.locate(path), 'latin1'));
    return fileCrc(path, stats);
  }
}

export function writeAt(fd: number, bytes: Uint8Array, position: number): void {
  for (let done = 0; done < bytes.length; ) done += fs.writeSync(fd, bytes, done, bytes.length - done, position + done);
}

export function badTarget(path: string): Error {
  return badArchive(`the target of the symlink ${quoted(path)} is empty, too long or has a NUL byte`);
}

export function notADirectory(path: string): Error {
  return badArchive(`it has members under ${quoted(path)}, which is a file or a link`);
}

function hasMode({ mode }: fs.Stats, wanted: number): boolean {
  return (mode & 0o7777) === wanted;
}

/** Node takes a negative number to mean the present, but respects a date before 1970. */
function timestamp(seconds: number): number | Date {
  return seconds >= 0 ? Math.min(seconds, 2 ** 40) : new Date(Math.max(seconds, -(2 ** 40)) * 1000);
}
