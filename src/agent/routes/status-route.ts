/** What `status` and `ls` show. */
import pLimit from 'p-limit';
import type { ClusterStatus, Listing, NodeFigures, Status } from '../../api/socket-api.ts';
import { formatAddress, type Peer } from '../../cluster/address.ts';
import { diskBytesOf, type Entry, totalDiskBytes } from '../../store/entries/entry.ts';
import type { Lease } from '../../store/retention/leases.ts';
import type { Store } from '../../store/store.ts';
import type { Services } from '../services.ts';

/** Limits the requests to members, so that their answers do not delay the messages of running transfers. */
const CONCURRENT_REQUESTS = 64;

export function statusOf(services: Services): Status {
  const { store, swarm } = services;
  const { originBytes, savedBytes } = figuresOf(services);
  const members = swarm.members();
  return {
    id: swarm.self.id,
    pid: process.pid,
    address: swarm.network && formatAddress(swarm.self),
    joined: swarm.hasJoined,
    memberCount: members.length,
    members: swarm.network
      ? members.map((member) => ({ id: member.id, address: formatAddress(member), zone: member.zone }))
      : [],
    seedProblems: swarm.seedProblems,
    incompatiblePeers: swarm.network && Object.fromEntries(swarm.network.incompatiblePeers),
    cache: { dir: store.layout.cacheDir, ...store.totals() },
    originBytes,
    savedBytes,
    transfers: [...swarm.transfers.values()].map(({ request, stats, parents, bytesPerSecond }) => ({
      uri: request.label,
      doneBytes: stats.doneBytes,
      sizeBytes: stats.sizeBytes,
      bytesFrom: stats.bytesFrom,
      parents,
      bytesPerSecond,
    })),
  };
}

export function figuresOf({ store, swarm, totals }: Services): NodeFigures {
  const { originBytes, peerBytes } = totals.bytes();
  return { ...store.totals(), transferCount: swarm.transfers.size, originBytes, savedBytes: peerBytes };
}

export async function clusterStatusOf(services: Services): Promise<ClusterStatus> {
  const { self, network } = services.swarm;
  const own = figuresOf(services);
  const nodes = await pLimit(CONCURRENT_REQUESTS).map(services.swarm.members().sort(byAddress), async (member) => ({
    id: member.id,
    address: network ? formatAddress(member) : 'this node',
    figures: member.id === self.id ? own : (await services.swarm.statusOf(member))?.figures,
  }));
  const total = { ...own };
  for (const name of Object.keys(total) as (keyof NodeFigures)[]) {
    total[name] = nodes.reduce((sum, { figures }) => sum + (figures?.[name] ?? 0), 0);
  }
  return { nodes, total };
}

export async function listingOf(store: Store): Promise<Listing> {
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

export function describeEntries(chosen: Iterable<Entry>, store: Store): Listing['entries'] {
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
    inUse: store.isInUseOrLocked(entry.cid),
  }));
}

function nameOf(lease: Lease): string {
  if (lease.type === 'link') return lease.path;
  return lease.type === 'name' ? lease.name : `pid ${lease.pid}`;
}

export function byAddress(a: Peer, b: Peer): number {
  return formatAddress(a).localeCompare(formatAddress(b), 'en', { numeric: true });
}
