/** Describes entries for `ls` and `purge`, with the leases and locks that keep each. */
import type { Listing } from '../api/socket-api.ts';
import type { DiskStore } from './disk-store.ts';
import { diskBytesOf, type Entry, totalDiskBytes } from './entries/entry.ts';
import type { Lease } from './retention/leases.ts';

export async function listingOf(store: DiskStore): Promise<Listing> {
  await store.refresh();
  const { catalog, trees } = store;
  const rows = new Map(describeEntries(catalog.entries.values(), store).map((row) => [row.cid, row]));
  for (const row of describeEntries(catalog.damagedWithTrees(), store))
    rows.set(row.cid, { ...row, diskBytes: row.diskBytes - diskBytesOf(row.sizeBytes) });
  // A replaced tree counts with its entry, which it may outlast.
  for (const tree of trees.replaced.all()) {
    const cid = catalog.currentCid(tree.cid);
    const row = rows.get(cid) ?? { cid, sizeBytes: 0, diskBytes: 0, uris: [], leases: [], locks: [], inUse: true };
    rows.set(cid, { ...row, diskBytes: row.diskBytes + tree.diskBytes });
  }
  return { entries: [...rows.values()] };
}

export function describeEntries(chosen: Iterable<Entry>, store: DiskStore): Listing['entries'] {
  const leasesByCid = new Map<string, string[]>();
  for (const lease of store.leases.all()) {
    for (const cid of store.catalog.withNeeds(lease.cids)) {
      const leases = leasesByCid.get(cid) ?? [];
      leases.push(nameOf(lease));
      leasesByCid.set(cid, leases);
    }
  }
  return [...chosen].map((entry) => ({
    cid: entry.cid,
    sizeBytes: entry.sizeBytes,
    diskBytes: totalDiskBytes(entry),
    uris: entry.uris,
    leases: leasesByCid.get(entry.cid) ?? [],
    locks: store.locks
      .holding(entry.cid)
      .map(({ id, expiresAtMs }) => ({ id, expiresAt: new Date(expiresAtMs).toISOString() })),
    inUse: store.isInUse(entry.cid) || store.locks.has(entry.cid),
  }));
}

function nameOf(lease: Lease): string {
  if (lease.type === 'link') return lease.path;
  return lease.type === 'name' ? lease.name : `pid ${lease.pid}`;
}
