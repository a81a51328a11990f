/** Obtains the version of a file that its origin has now. */
import { hasCode } from '../api/errors.ts';
import { fitsOneBlock } from '../content/block.ts';
import type { OriginFile } from '../origin/origin.ts';
import { unreplicatedKeyOf } from '../scheduler/keys.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { FileRequest } from '../swarm/download.ts';
import { jobOf } from './job.ts';
import { digestOf, expose, type FetchContext, keyFor, namesOf, type Obtained, obtain, treeSpec } from './obtain.ts';

export async function obtainFile(origin: OriginFile, context: FetchContext): Promise<Obtained> {
  const { resource, permit, services } = context;
  const isSmall = fitsOneBlock(origin.sizeBytes) && resource.kind !== 'archive';
  const source = (isSmall && permit?.releaseForSmall(origin)) || origin;
  const request = { ...namesOf(resource), key: await keyFor(origin, context), origin: source, job: jobOf(context) };
  try {
    let entry = await obtain(request, context, treeSpec(context));
    if (await mayBeStale(entry, origin, context)) entry = await readAgain(request, context);
    const version = origin.version && origin.versionWithSize?.(entry.sizeBytes);
    if (version) services.store.catalog.addKey(entry, await keyFor({ ...origin, version }, context));
    return await expose(entry, context);
  } catch (error) {
    if (hasCode(error, 'CHANGED')) origin.noteMismatch?.();
    if (hasCode(error, 'BAD_ARCHIVE')) await throwIfChanged(origin, context.signal);
    throw error;
  }
}

/**
 * A copy with the wrong digest may be from before a change that the version does not show, or may have been cut short if
 * the origin gave no length. Under `--max-age`, the pipeline first asks for the version again.
 */
async function mayBeStale(entry: Entry, origin: OriginFile, context: FetchContext): Promise<boolean> {
  const { resource, step, maxAgeMs } = context;
  if (resource.sha256 === undefined || origin.version === undefined || maxAgeMs > 0) return false;
  if (step.provenance().source === 'origin' && origin.sizeBytes !== undefined) return false;
  return (await digestOf(entry, context)) !== resource.sha256;
}

/** Nodes that demand the same digest share one new read. The node that reads tells the others to forget the old copy. */
async function readAgain(stale: FileRequest, context: FetchContext): Promise<Entry> {
  const { resource, step, services } = context;
  const key = unreplicatedKeyOf(stale.key, `${resource.sha256}`);
  step.transfers.clear();
  const entry = await obtain({ ...stale, key }, context, treeSpec(context));
  if (step.provenance().source === 'origin') services.swarm.supersede(stale.key, entry);
  // The origin may get the demanded bytes later, and must then be read once more.
  if ((await digestOf(entry, context)) !== resource.sha256) services.store.catalog.removeKey(key);
  return entry;
}

/** A file that is overwritten in mid-read looks like a damaged archive before its version shows the change. */
async function throwIfChanged(origin: OriginFile, signal: AbortSignal): Promise<void> {
  if (origin.version === undefined || origin.sizeBytes === undefined) return;
  try {
    for await (const _ of origin.read(origin.sizeBytes, signal));
  } catch (error) {
    if (hasCode(error, 'CHANGED')) throw error;
  }
}
