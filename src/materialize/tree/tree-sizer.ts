/** Takes a tar's members as a `TreeWriter` does, but only adds up the room that they need. */

import type { ByteStream } from '../input/byte-stream.ts';
import { memberPath } from './member-names.ts';
import { extentsDiskBytes, symlinkDiskBytes, TreeLayout } from './tree-layout.ts';
import type { FileShape, MemberSink } from './tree-writer.ts';

export class TreeSizer implements MemberSink {
  readonly #layout = new TreeLayout();

  /** `onGrowth` is told the running total before each file's bytes are passed over. */
  constructor(private readonly onGrowth: (totalBytes: number) => void) {}

  get diskBytes(): number {
    return this.#layout.diskBytes;
  }

  directory(name: string): void {
    this.#layout.addDirectory(memberPath(name));
  }

  file(name: string, { sizeBytes, extents = [{ offset: 0, sizeBytes }] }: FileShape, content: ByteStream): void {
    this.#add(name, extentsDiskBytes(extents));
    this.onGrowth(this.diskBytes);
    for (const extent of extents) content.skip(extent.sizeBytes);
  }

  symlink(name: string, target: string): void {
    this.#add(name, symlinkDiskBytes(target.length));
  }

  hardLink(name: string, targetName: string): void {
    if (memberPath(name) !== memberPath(targetName)) this.#add(name, 0);
  }

  #add(name: string, diskBytes: number): void {
    const path = memberPath(name);
    this.#layout.addEntry(path, diskBytes);
    this.#layout.directories.delete(path);
  }
}
