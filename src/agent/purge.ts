/** Drops what is not in use. */
import { canonicalCid } from '../content/manifest.ts';
import type { PurgeReply } from '../model/api.ts';
import { percentDecode } from '../model/percent.ts';
import { redact } from '../model/redact.ts';
import { cidOfUri } from '../model/resource.ts';
import type { Entry } from '../store/entry.ts';
import { chooseVictims } from '../store/eviction.ts';
import type { Store } from '../store/store.ts';
import { describeEntries } from './reports.ts';

/** With no URI, everything. A URI stands for all its versions, and for whatever is below it. */
export async function purge(uris: readonly string[], store: Store): Promise<PurgeReply> {
  await store.refresh();
  const { entries } = store.catalog;
  const matching = new Set(
    [...entries.values()].filter((entry) => uris.length === 0 || uris.some((uri) => matches(entry, uri))),
  );
  const victims = new Set(chooseVictims(entries, store.inUse(), Infinity, (entry) => matching.has(entry)));
  const purged = describeEntries(victims, store);
  const kept = describeEntries(
    [...matching].filter((entry) => !victims.has(entry)),
    store,
  );
  for (const victim of victims) store.catalog.drop(victim);
  if (uris.length === 0) store.leftovers.discardAll();
  await store.catalog.deletionsEnded();
  return { purged, kept, freedBytes: purged.reduce((sum, { diskBytes }) => sum + diskBytes, 0) };
}

function matches(entry: Entry, uri: string): boolean {
  const cid = cidOfUri(uri);
  if (cid !== undefined) return entry.cid === canonicalCid(cid);
  const asPrefix = (text: string) => percentDecode(text).replace(/\/*$/, '/');
  return entry.uris.some((known) => asPrefix(known).startsWith(asPrefix(redact(uri))));
}
