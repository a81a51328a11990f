/** Writes members in order, and reserves space for each first. The last member of a name wins. */

import { ftruncateSync, lstatSync, rmdirSync } from 'node:fs';
import { hasCode } from '../../api/errors.ts';
import { badArchive, quoted } from '../bad-archive.ts';
import type { ByteStream } from '../input/byte-stream.ts';
import { directoryOf, memberPath } from './member-names.ts';
import type { TreeChecksum } from './tree-checksum.ts';
import { notADirectory, type TreeFiles, writeAt } from './tree-files.ts';
import { type Extent, extentsDiskBytes, symlinkDiskBytes, TreeLayout } from './tree-layout.ts';
import type { WorkerReservation } from './worker-reservation.ts';

export interface FileShape {
  readonly sizeBytes: number;
  readonly mtimeSeconds: number;
  /** Only a sparse file has these. */
  readonly extents?: readonly Extent[] | undefined;
}

export interface WrittenTree {
  readonly diskBytes: number;
  readonly checksum: TreeChecksum;
}

export type MemberSink = Pick<TreeWriter, 'directory' | 'file' | 'symlink' | 'hardLink'>;

/** Takes names as the archive gives them, as byte strings. */
export class TreeWriter {
  readonly #layout = new TreeLayout();

  constructor(
    private readonly tree: TreeFiles,
    readonly reservation: WorkerReservation,
  ) {}

  directory(name: string, mtimeSeconds?: number): void {
    const path = memberPath(name);
    const added = this.#layout.addDirectory(path, mtimeSeconds);
    if (added.pop() === undefined) return;
    this.#prepare(added);
    this.#replacing(path, () => this.tree.makeDirectory(path));
  }

  file(name: string, { sizeBytes, mtimeSeconds, extents }: FileShape, content: ByteStream): void {
    const path = memberPath(name);
    const runs = extents ?? [{ offset: 0, sizeBytes }];
    const fd = this.#add(path, extentsDiskBytes(runs), () => this.tree.createFile(path));
    for (const run of runs) {
      for (let done = 0; done < run.sizeBytes; ) {
        const bytes = content.some(run.sizeBytes - done);
        writeAt(fd, bytes, run.offset + done);
        done += bytes.length;
      }
    }
    if (extents !== undefined) ftruncateSync(fd, sizeBytes);
    this.tree.finishFile(path, fd, sizeBytes, mtimeSeconds);
  }

  symlink(name: string, target: string, mtimeSeconds?: number): void {
    const path = memberPath(name);
    this.#add(path, symlinkDiskBytes(target.length), () => this.tree.makeSymlink(path, target, mtimeSeconds));
  }

  hardLink(name: string, targetName: string): void {
    const path = memberPath(name);
    const target = memberPath(targetName);
    const stats = this.#layout.directories.has(directoryOf(target)) ? this.tree.stat(target) : undefined;
    if (stats === undefined || stats.isDirectory()) {
      throw badArchive(`the hard link ${quoted(name)} leads to ${quoted(targetName)}, which is no earlier file in it`);
    }
    // Given a file twice, tar writes the second as a link to itself.
    if (path !== target) this.#add(path, 0, () => this.tree.makeHardLink(path, this.tree.locate(target)));
  }

  /** Links a file that the store owns, and leaves its mode and times alone. */
  stored(name: string, storedPath: string, sizeBytes: number): void {
    const path = memberPath(name);
    if (lstatSync(storedPath).size !== sizeBytes) throw badArchive(`it gives the wrong size for ${quoted(name)}`);
    this.#add(path, 0, () => this.tree.makeHardLink(path, storedPath));
  }

  finish(): WrittenTree {
    this.#prepare([]);
    return { diskBytes: this.#layout.diskBytes, checksum: this.tree.seal(this.#layout.directories) };
  }

  #add<T>(path: string, diskBytes: number, create: () => T): T {
    this.#prepare(this.#layout.addEntry(path, diskBytes));
    if (this.#layout.directories.delete(path)) {
      try {
        rmdirSync(this.tree.locate(path));
      } catch (error) {
        throw hasCode(error, 'ENOTEMPTY', 'EEXIST') ? notADirectory(path) : error;
      }
    }
    return this.#replacing(path, create);
  }

  #prepare(newParents: readonly string[]): void {
    this.reservation.ensure(this.#layout.diskBytes);
    for (const path of newParents) {
      try {
        this.tree.makeDirectory(path);
      } catch (error) {
        throw hasCode(error, 'EEXIST') ? notADirectory(path) : error;
      }
    }
  }

  /** An earlier member is unlinked, never written over: it may be a symlink, or share its inode. */
  #replacing<T>(path: string, create: () => T): T {
    try {
      return create();
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) throw error;
      this.tree.unlink(path);
      return create();
    }
  }
}
