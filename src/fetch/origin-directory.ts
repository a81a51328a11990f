/** Obtains a directory. Each large file travels by itself, and one pack brings all the rest. */

import { basename } from 'node:path';
import pMap from 'p-map';
import { DcacheError } from '../api/errors.ts';
import { encodePath } from '../api/percent.ts';
import { redact } from '../api/redact.ts';
import { couldHaveRandomCid } from '../content/manifest.ts';
import { needOfListing } from '../materialize/pack/directory-need.ts';
import { type PackEntry, packHead } from '../materialize/pack/pack.ts';
import type { FileEntry, OriginDirectory, OriginFile, OriginResource } from '../origin/origin.ts';
import { keyOf } from '../scheduler/keys.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { DirectoryNeed } from '../store/store.ts';
import { jobOf } from './job.ts';
import { expose, type FetchContext, keyFor, namesOf, type Obtained, obtain, treeSpec } from './obtain.ts';

/** A smaller file is not worth a transfer of its own. A larger one is worth reusing when it has not changed. */
const LARGE_FILE_BYTES = 1024 * 1024;
/** This many of a directory's files run at once, so that as many nodes can be reading them. */
export const CONCURRENT_PARTS = 16;

export async function obtainDirectory(directory: OriginDirectory, context: FetchContext): Promise<Obtained> {
  const { catalog } = context.services.store;
  const { label, fileName } = namesOf(context.resource);
  refuseFileOptions(context);
  const largeFiles = largeFilesOf(directory);
  // The first release's pack of such a directory names a file by a CID that no node will give it again.
  const revision = hadRandomCids(directory) ? ' with true CIDs' : '';
  const packKey = keyOf(directory.identity, directory.version + revision);
  const keys = new Map<string, string>();
  for (const { path, file } of largeFiles) keys.set(path, await keyFor(file, context));
  if (!catalog.byKey(packKey)?.tree) await requireRoom(needOfListing(packKey, directory.entries, keys), context);
  const job = jobOf({ ...context, jobId: context.jobId ?? packKey });
  const obtainPart = async ({ path, file }: FileEntry) => {
    const [uri, key] = [`${label.replace(/\/$/, '')}/${encodePath(path)}`, keys.get(path) as string];
    const entry = await obtain({ key, label: uri, fileName: basename(path), origin: file, job }, context);
    catalog.addUri(entry, uri);
    return [path, entry] as const;
  };
  const byPath = new Map(await pMap(largeFiles, obtainPart, { concurrency: CONCURRENT_PARTS, signal: context.signal }));
  const parts = [...byPath.values()];
  const pack = { key: packKey, label, fileName, origin: packOf(directory, byPath) };
  return expose(await obtain(pack, context, treeSpec(context, parts)), context, parts);
}

export function requireRoom(need: DirectoryNeed, { resource, services, bytesOnly, pins }: FetchContext): Promise<void> {
  return services.store.requireRoom(redact(resource.uri), bytesOnly ? { ...need, treeBytes: 0 } : need, pins);
}

export function refuseFileOptions({ resource: { uri, kind, sha256 } }: FetchContext): void {
  if (sha256) throw new DcacheError('USAGE', `${redact(uri)} is a directory, which has no sha256; lock it instead`);
  if (kind === 'archive')
    throw new DcacheError('BAD_ARCHIVE', `${redact(uri)} is a directory, not an archive; name it in --files`);
}

/** Whether the first release gave a random CID to this file, or to one in this directory. */
export function hadRandomCids(origin: OriginResource): boolean {
  const files = origin.type === 'file' ? [origin] : largeFilesOf(origin);
  return files.some((file) => couldHaveRandomCid(file.sizeBytes ?? 0));
}

function largeFilesOf(directory: OriginDirectory): FileEntry[] {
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
