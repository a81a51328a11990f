/** Answers a purge, which drops the entries that are not in use. */
import { percentDecode } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import { cidOfUri } from '../../api/resource.ts';
import type { PurgeReply } from '../../api/socket-api.ts';
import { canonicalCid } from '../../content/manifest.ts';
import type { Entry } from '../../store/entries/entry.ts';
import type { Store } from '../../store/store.ts';

/** An empty list matches everything. A URI matches all its versions and whatever is below it. A CID needs no `cid:`. */
export async function purge(uris: readonly string[], store: Store): Promise<PurgeReply> {
  const targets = uris.map((uri) => ({ uri, matches: matcherOf(uri) }));
  const unmatched = new Set(uris);
  const matchesAny = (entry: Entry) => {
    const hits = targets.filter(({ matches }) => matches(entry));
    for (const { uri } of hits) unmatched.delete(uri);
    return hits.length > 0;
  };
  const { purged, kept, freedBytes } = await store.purge(uris.length > 0 ? matchesAny : undefined);
  return { purged, kept, unmatched: [...unmatched].map(redact), freedBytes };
}

function matcherOf(uri: string): (entry: Entry) => boolean {
  const cid = canonicalCid(cidOfUri(uri) ?? uri);
  if (cid !== undefined) return (entry) => entry.cid === cid || entry.keys.includes(cid);
  const asPrefix = (text: string) => percentDecode(text).replace(/\/*$/, '/');
  const prefix = asPrefix(redact(uri));
  return (entry) => entry.uris.some((known) => asPrefix(known).startsWith(prefix));
}
