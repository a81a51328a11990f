/** Rehashes the cache, and on request replaces what is damaged. */
import pMap from 'p-map';
import { hasCode } from '../../api/errors.ts';
import { cidOfUri } from '../../api/resource.ts';
import type { VerifyReply } from '../../api/socket-api.ts';
import { fetchResource } from '../../fetch/pipeline.ts';
import type { Entry } from '../../store/entries/entry.ts';
import type { Call } from './socket-server.ts';

/** Several files are checked at once, so that some are read while another is hashed. */
const CONCURRENT_CHECKS = 8;

export async function verify(repair: boolean, call: Call): Promise<VerifyReply> {
  const { store, trees } = call.services;
  const entries = [...store.catalog.entries.values()];
  const step = call.activity.begin('the cache');
  step.enter('check');
  let begunCount = 0;
  const check = async (entry: Entry) => {
    step.label = `entry ${++begunCount} of ${entries.length}`;
    const isIntact = (await store.files.inspect(entry)) && (await trees.inspect(entry));
    // An entry that was evicted meanwhile was not damaged.
    return isIntact || !store.catalog.has(entry);
  };
  const verdicts = await pMap(entries, check, { concurrency: CONCURRENT_CHECKS, signal: call.signal });
  const damaged = entries.filter((_, index) => !verdicts[index]);
  step.enter();
  // A directory's tree has hard links to its large files, so it is mended after them.
  const directories = new Set(damaged.flatMap(({ cid }) => store.catalog.dependentsOf(cid)));
  const faulty = [...damaged.filter((entry) => !directories.has(entry)), ...directories];

  const inUse = new Set(await store.inUse(faulty));
  const results: VerifyReply['damaged'] = [];
  for (const entry of faulty) {
    const failure = inUse.has(entry) ? 'lost' : 'dropped';
    const outcome = repair ? ((await restore(entry, call)) ? 'restored' : failure) : 'found';
    results.push({ cid: entry.cid, uris: entry.uris, outcome });
  }
  return { checkedCount: entries.length, damaged: results };
}

/** Fetches the entry by its CID: from the cluster, or else from an origin that still has these bytes. */
async function restore(entry: Entry, { services, pins, activity, signal }: Call): Promise<boolean> {
  const { cid, tree, keys, names, uris } = entry;
  const uri = uris.findLast((known) => cidOfUri(known) === undefined) ?? `cid:${cid}`;
  const step = activity.begin(uri);
  try {
    const directory = tree?.format === 'pack';
    const resource = { uri, cid, name: names[0], kind: tree && !directory ? 'archive' : 'file', directory } as const;
    const restored = await fetchResource({ resource, services, pins, step, signal, settings: {}, maxAgeMs: 0 });
    for (const key of keys) services.store.catalog.addKey(restored.entry, key);
    return await services.trees.inspect(restored.entry);
  } catch (error) {
    signal.throwIfAborted();
    // These errors are no proof that the bytes are lost, and the admin can mend them.
    if (hasCode(error, 'NO_ROOM', 'DISK', 'BUG')) throw error;
    return false;
  } finally {
    step.enter();
  }
}
