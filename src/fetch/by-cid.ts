/** Obtains what a `cid:` URI or a lock names. It asks the origin nothing. */
import { open } from 'node:fs/promises';
import pMap from 'p-map';
import { DcacheError } from '../api/errors.ts';
import { canonicalCid } from '../content/manifest.ts';
import { needOfPack } from '../materialize/pack/directory-need.ts';
import { readStoredEntries } from '../materialize/pack/pack.ts';
import type { Entry } from '../store/entries/entry.ts';
import { expose, type FetchContext, namesOf, type Obtained, obtain, treeSpec } from './obtain.ts';
import { CONCURRENT_PARTS, refuseFileOptions, requireRoom } from './origin-directory.ts';

export async function obtainByCid(cid: string, context: FetchContext): Promise<Obtained> {
  const { resource, signal } = context;
  const key = canonicalCid(cid);
  if (!key) throw new DcacheError('USAGE', `${JSON.stringify(cid)} is not a CID`);
  const { label, fileName } = namesOf(resource);
  const entry = await obtain({ key, label, fileName, sizeBytes: resource.sizeBytes }, context, treeSpec(context));
  // A lock says whether it is a directory. For a bare CID, only the file's first bytes can tell.
  const mayBePack = resource.directory ?? resource.cid === undefined;
  const largeFiles = mayBePack && (await largeFilesIn(entry, context));
  if (!largeFiles) return expose(entry, context);
  refuseFileOptions(context);
  const obtainPart = ({ cid, path, sizeBytes }: (typeof largeFiles)[number]) => {
    // The pack came from a peer, so none of its text goes into a path unchecked.
    const key = canonicalCid(cid);
    if (!key) throw new DcacheError('BAD_ARCHIVE', `the listing of ${label} is damaged`);
    return obtain(
      { key, label: `${path} in ${label}`, fileName: 'part', sizeBytes, job: context.jobId ?? entry.cid },
      context,
    );
  };
  return expose(entry, context, await pMap(largeFiles, obtainPart, { concurrency: CONCURRENT_PARTS, signal }));
}

/** Lists a pack's large files, and throws if there is no room for them. Undefined if the entry is not a pack. */
async function largeFilesIn(entry: Entry, context: FetchContext) {
  const file = await open(context.services.store.files.pathOf(entry));
  try {
    const stored = await readStoredEntries(file.fd);
    if (stored && !entry.tree) await requireRoom(await needOfPack(entry, file.fd, stored), context);
    return stored;
  } finally {
    await file.close();
  }
}
