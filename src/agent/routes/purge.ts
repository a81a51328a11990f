/** Drops what is not in use. */

import { percentDecode } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import { cidOfUri } from '../../api/resource.ts';
import type { PurgeReply } from '../../api/socket-api.ts';
import { inSlices } from '../../async/in-turns.ts';
import { canonicalCid } from '../../content/manifest.ts';
import type { Entry } from '../../store/entry.ts';
import { evictableBytes, victimsFor } from '../../store/eviction.ts';
import type { Store } from '../../store/store.ts';
import { describeEntries } from './status.ts';

/** With no URI, everything. A URI stands for all its versions, and for whatever is below it. A CID may be bare. */
export async function purge(uris: readonly string[], store: Store): Promise<PurgeReply> {
  await store.refresh();
  const { catalog } = store;
  const isCached = (entry: Entry) => catalog.entries.get(entry.cid) === entry;
  const targets = uris.map((uri) => ({ uri, matches: matcherOf(uri) }));
  const unmatched = new Set(uris);
  const matching: Entry[] = [];
  const victims: Entry[] = [];
  let freedBytes = 0;
  await inSlices([...catalog.entries.values()], (entry) => {
    const hits = targets.filter(({ matches }) => matches(entry));
    for (const { uri } of hits) unmatched.delete(uri);
    if (!isCached(entry) || (uris.length > 0 && hits.length === 0)) return;
    matching.push(entry);
    for (const victim of victimsFor(entry, store)) {
      freedBytes += evictableBytes(victim, store);
      store.drop(victim);
      if (!isCached(victim)) victims.push(victim);
    }
  });
  const [purged, kept] = [describeEntries(victims, store), describeEntries(matching.filter(isCached), store)];
  if (uris.length === 0) store.partialDownloads.discardAll();
  await store.trash.emptied();
  return { purged, kept, unmatched: [...unmatched].map(redact), freedBytes };
}

function matcherOf(uri: string): (entry: Entry) => boolean {
  const cid = canonicalCid(cidOfUri(uri) ?? uri);
  if (cid !== undefined) return (entry) => entry.cid === cid || entry.keys.includes(cid);
  const asPrefix = (text: string) => percentDecode(text).replace(/\/*$/, '/');
  const prefix = asPrefix(redact(uri));
  return (entry) => entry.uris.some((known) => asPrefix(known).startsWith(prefix));
}
