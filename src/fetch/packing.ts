/** A directory as files that the swarm can carry: each large file by itself, and one pack for all the rest. */
import { type PackEntry, packHead } from '../materialize/pack/pack.ts';
import type { FileEntry, OriginDirectory, OriginFile } from '../origin/origin.ts';
import type { Entry } from '../store/entries/entry.ts';

/** A smaller file is not worth a transfer of its own. A larger one is worth reusing when it has not changed. */
const LARGE_FILE_BYTES = 1024 * 1024;

export function largeFilesOf(directory: OriginDirectory): FileEntry[] {
  return filesOf(directory).filter(({ sizeBytes }) => sizeBytes >= LARGE_FILE_BYTES);
}

/** The pack names the large files by CID, so its own CID stands for the whole directory. */
export function packOf(directory: OriginDirectory, largeByPath: ReadonlyMap<string, Entry>): OriginFile {
  // Both are worked out only for a transfer, which a cache hit never starts.
  const smallFiles = () => filesOf(directory).filter(({ path }) => !largeByPath.has(path));
  const head = () =>
    packHead(
      directory.entries.map((entry): PackEntry => {
        const cid = largeByPath.get(entry.path)?.cid;
        return entry.type === 'file' && cid ? { ...entry, type: 'stored', cid } : entry;
      }),
    );
  return {
    type: 'file',
    identity: directory.identity,
    version: directory.version,
    get sizeBytes() {
      return smallFiles().reduce((sum, { sizeBytes }) => sum + sizeBytes, head().length);
    },
    async *read(offset, signal) {
      const start = head();
      if (offset < start.length) yield start.subarray(offset);
      const files = smallFiles();
      // A node that takes over from another reader goes on in the middle of some file.
      let skipBytes = Math.max(0, offset - start.length);
      let first = 0;
      for (let file = files[0]; file && skipBytes > 0 && file.sizeBytes <= skipBytes; file = files[++first]) {
        skipBytes -= file.sizeBytes;
      }
      for await (const bytes of directory.readWhole(files.slice(first), signal)) {
        if (bytes.length > skipBytes) yield bytes.subarray(skipBytes);
        skipBytes = Math.max(0, skipBytes - bytes.length);
      }
      await directory.confirm(signal);
    },
  };
}

function filesOf({ entries }: OriginDirectory): FileEntry[] {
  return entries.filter((entry) => entry.type === 'file');
}
