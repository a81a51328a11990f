/** Answers `status`, for this node or for the whole cluster. */
import pLimit from 'p-limit';
import type { ClusterStatus, NodeFigures, Status } from '../../api/socket-api.ts';
import { formatAddress, type Peer } from '../../cluster/address.ts';
import type { Services } from './socket-server.ts';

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
    transfers: [...swarm.transfers.values()].map(({ request, stats, transfer, bytesPerSecond }) => ({
      uri: request.label,
      doneBytes: stats.doneBytes,
      sizeBytes: stats.sizeBytes,
      bytesFrom: stats.bytesFrom,
      parents: transfer.parents,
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

export function byAddress(a: Peer, b: Peer): number {
  return formatAddress(a).localeCompare(formatAddress(b), 'en', { numeric: true });
}
