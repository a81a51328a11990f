/** Rehashes the cache, and on request replaces what is damaged. */
import type { VerifyReply } from '../model/api.ts';
import { hasCode } from '../model/errors.ts';
import { cidOfUri } from '../model/resource.ts';
import type { Entry } from '../store/entry.ts';
import type { Services } from './services.ts';
import type { Call } from './socket-server.ts';

export async function verify(repair: boolean, call: Call, services: Services): Promise<VerifyReply> {
  const { store, trees } = services;
  const entries = [...store.catalog.entries.values()];
  const step = call.activity.begin('the cache');
  step.enter('check');
  const damaged: Entry[] = [];
  for (const [index, entry] of entries.entries()) {
    call.signal.throwIfAborted();
    step.label = `entry ${index + 1} of ${entries.length}`;
    const isIntact = (await store.files.inspect(entry)) && (await trees.inspect(entry));
    // One that was evicted meanwhile was not damaged.
    if (!isIntact && store.catalog.entries.get(entry.cid) === entry) damaged.push(entry);
  }
  step.enter();
  // A directory's tree has hard links to its large files, so it is mended after them.
  const damagedCids = new Set(damaged.map(({ cid }) => cid));
  const composites = entries.filter(({ tree }) => tree?.needs.some((cid) => damagedCids.has(cid)));

  await store.refresh();
  const inUse = store.inUse();
  const results: VerifyReply['damaged'] = [];
  for (const entry of [...damaged.filter((entry) => !composites.includes(entry)), ...composites]) {
    const { cid, uris } = entry;
    const outcome = !repair
      ? 'found'
      : (await restore(entry, call, services))
        ? 'restored'
        : inUse.has(cid)
          ? 'lost'
          : 'dropped';
    results.push({ cid, uris, outcome });
  }
  return { checkedCount: entries.length, damaged: results };
}

/** As a lock would: from the cluster, or else from an origin that still has these bytes. */
async function restore(
  entry: Entry,
  { hold, activity, signal }: Call,
  { store, pipeline, trees }: Services,
): Promise<boolean> {
  const { cid, tree, keys, names, uris } = entry;
  const uri = uris.findLast((known) => cidOfUri(known) === undefined) ?? `cid:${cid}`;
  const step = activity.begin(uri);
  try {
    const directory = tree?.format === 'pack';
    const resource = { uri, cid, name: names[0], kind: tree && !directory ? 'archive' : 'file', directory } as const;
    const restored = await pipeline.fetch(resource, { hold, step, signal, unpacks: true, settings: {}, maxAgeMs: 0 });
    for (const key of keys) store.catalog.addKey(restored.entry, key);
    return await trees.inspect(restored.entry);
  } catch (error) {
    signal.throwIfAborted();
    // These are no proof that the bytes are lost, and the admin can mend them.
    if (hasCode(error, 'NO_ROOM', 'DISK', 'BUG')) throw error;
    return false;
  } finally {
    step.enter();
  }
}
