/** What `status` and `ls` show. */
import type { Listing, Status } from '../model/api.ts';
import { formatAddress } from '../net/address.ts';
import { type Entry, totalDiskBytes } from '../store/entry.ts';
import { withNeeds } from '../store/eviction.ts';
import type { Lease } from '../store/leases.ts';
import type { Store } from '../store/store.ts';
import type { Swarm } from '../swarm/swarm.ts';

export function statusOf(store: Store, swarm: Swarm): Status {
  const members = swarm.members();
  return {
    id: swarm.self.id,
    pid: process.pid,
    address: swarm.network && formatAddress(swarm.self),
    joined: swarm.hasJoined,
    memberCount: members.length,
    members: swarm.network ? members.map((member) => ({ id: member.id, address: formatAddress(member) })) : [],
    seedProblems: swarm.network?.seedProblems ?? {},
    cache: {
      dir: store.layout.cacheDir,
      usedBytes: store.quota.usedBytes,
      quotaBytes: store.quota.limitBytes,
      entryCount: store.catalog.entries.size,
    },
    transfers: [...swarm.transfers.values()].map(({ wanted, file, sizeBytes, bytesFrom }) => ({
      uri: wanted.label,
      doneBytes: file.receivedBytes,
      sizeBytes,
      bytesFrom,
    })),
  };
}

export async function listingOf(store: Store): Promise<Listing> {
  await store.refresh();
  return { entries: describeEntries(store.catalog.entries.values(), store) };
}

export function describeEntries(chosen: Iterable<Entry>, store: Store): Listing['entries'] {
  const { entries } = store.catalog;
  const leasesByCid = new Map<string, string[]>();
  for (const lease of store.leases.all()) {
    for (const cid of withNeeds(lease.cids, entries)) {
      const leases = leasesByCid.get(cid) ?? [];
      leases.push(nameOf(lease));
      leasesByCid.set(cid, leases);
    }
  }
  const inUse = store.inUse();
  return [...chosen].map((entry) => ({
    cid: entry.cid,
    sizeBytes: entry.sizeBytes,
    diskBytes: totalDiskBytes(entry),
    uris: entry.uris,
    leases: leasesByCid.get(entry.cid) ?? [],
    inUse: inUse.has(entry.cid),
  }));
}

function nameOf(lease: Lease): string {
  if (lease.type === 'link') return lease.path;
  return lease.type === 'name' ? lease.name : `pid ${lease.pid}`;
}
