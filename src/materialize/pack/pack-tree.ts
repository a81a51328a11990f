/** Turns a pack into a tree as it arrives. A pack comes from a peer, so it is trusted no more than an archive. */

import { badArchive, checkEntryCount, quoted } from '../bad-archive.ts';
import type { ByteStream } from '../input/byte-stream.ts';
import { byteString, memberPath } from '../tree/member-names.ts';
import { fileDiskBytes, symlinkDiskBytes, TreeLayout } from '../tree/tree-layout.ts';
import type { TreeWriter, WrittenTree } from '../tree/tree-writer.ts';
import {
  LENGTH_BYTES,
  listingLength,
  type Member,
  MemberListing,
  PACK_MAGIC,
  parseListing,
  type StoredEntry,
  StoredListing,
} from './pack.ts';

export function unpackPack(
  input: ByteStream,
  writer: TreeWriter,
  storedPaths: Readonly<Record<string, string>>,
): WrittenTree {
  if (!input.upTo(PACK_MAGIC.length).equals(PACK_MAGIC)) throw badArchive('it is not a packed directory');
  const nextListing = () => input.exactly(listingLength(input.exactly(LENGTH_BYTES)));
  const stored = parseListing(StoredListing, nextListing());
  const members = parseListing(MemberListing, nextListing());
  checkEntryCount(stored.length + members.length);

  writer.reservation.ensureFinal(treeBytesOf(stored, members));

  // The time is not a constant, since tools that cache by time and size would miss a changed file.
  const mtimeSeconds = Date.now() / 1000 - 1;
  for (const member of members) {
    const name = byteString(member[1]);
    if (member[0] === 'd') writer.directory(name);
    else if (member[0] === 'l') writer.symlink(name, byteString(member[2]));
    else writer.file(name, { sizeBytes: member[2], mtimeSeconds }, input);
  }
  for (const { path, cid, sizeBytes } of stored) {
    const storedPath = Object.hasOwn(storedPaths, cid) ? storedPaths[cid] : undefined;
    if (storedPath === undefined) throw badArchive(`the stored file for ${quoted(byteString(path))} was not supplied`);
    writer.stored(byteString(path), storedPath, sizeBytes);
  }
  if (!input.atEnd()) throw badArchive('it has bytes after its last file');
  return writer.finish();
}

/** The large files are hard links, which take no room. */
export function treeBytesOf(stored: readonly StoredEntry[], members: readonly Member[]): number {
  const layout = new TreeLayout();
  for (const member of members) {
    const path = memberPath(byteString(member[1]));
    if (member[0] === 'd') layout.addDirectory(path);
    else if (member[0] === 'f') layout.addEntry(path, fileDiskBytes(member[2]));
    else layout.addEntry(path, symlinkDiskBytes(Buffer.byteLength(member[2])));
  }
  for (const { path } of stored) layout.addEntry(memberPath(byteString(path)), 0);
  return layout.diskBytes;
}
