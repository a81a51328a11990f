/** A directory as files that the swarm can carry: each large file by itself, and one pack for all the rest. */
import { type PackEntry, packSizeBytes, writePack } from '../materialize/pack.ts';
import type { OriginDirectory, OriginEntry, OriginFile } from '../origin/origin.ts';
import type { Entry } from '../store/entry.ts';

/** Below this, a transfer of its own would be mostly overhead. From here on, an unchanged file is worth reusing. */
const LARGE_FILE_BYTES = 1024 * 1024;

export type FileEntry = Extract<OriginEntry, { type: 'file' }>;

export function largeFilesOf({ entries }: OriginDirectory): FileEntry[] {
  return entries.filter((entry): entry is FileEntry => entry.type === 'file' && entry.sizeBytes >= LARGE_FILE_BYTES);
}

/** The pack names the large files by CID, so its own CID stands for the whole directory. */
export function packOf(directory: OriginDirectory, largeByPath: ReadonlyMap<string, Entry>): OriginFile {
  const members = () =>
    directory.entries.map((entry): PackEntry => {
      if (entry.type !== 'file') return entry;
      const { path, sizeBytes, file } = entry;
      const cid = largeByPath.get(path)?.cid;
      return cid
        ? { type: 'stored', path, cid, sizeBytes }
        : { type: 'file', path, sizeBytes, read: (signal) => file.read(0, signal) };
    });
  return {
    type: 'file',
    identity: directory.identity,
    version: directory.version,
    // Worked out only for a transfer, which a cache hit never starts.
    get sizeBytes() {
      return packSizeBytes(members());
    },
    async *read(offset, signal) {
      let position = 0;
      for await (const chunk of writePack(members(), signal)) {
        if (position + chunk.length > offset) yield chunk.subarray(Math.max(0, offset - position));
        position += chunk.length;
      }
      await directory.confirm(signal);
    },
  };
}
