/** Obtains a directory. Each large file travels by itself, and one pack brings all the rest. */
import { basename } from 'node:path';
import pMap from 'p-map';
import { DcacheError } from '../api/errors.ts';
import { encodePath } from '../api/percent.ts';
import { redact } from '../api/redact.ts';
import { couldHaveRandomCid } from '../content/manifest.ts';
import { needOfListing } from '../materialize/pack/directory-need.ts';
import type { OriginDirectory, OriginResource } from '../origin/origin.ts';
import { keyOf } from '../scheduler/keys.ts';
import type { DirectoryNeed } from '../store/store.ts';
import { expose, type FetchContext, keyFor, namesOf, type Obtained, obtain, treeSpec } from './obtain.ts';
import { largeFilesOf, packOf } from './packing.ts';

/** This many files of one directory are enough to fill the pauses between one file and the next. */
export const CONCURRENT_PARTS = 4;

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
  const obtainPart = async ({ path, file }: (typeof largeFiles)[number]) => {
    const [uri, key] = [`${label.replace(/\/$/, '')}/${encodePath(path)}`, keys.get(path) as string];
    const entry = await obtain({ key, label: uri, fileName: basename(path), origin: file }, context);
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
