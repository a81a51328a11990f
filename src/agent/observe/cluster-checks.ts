/** The doctor's checks of the cluster: its seeds, both ports of its members, and this node's own as they see them. */
import pMap from 'p-map';
import type { Finding } from '../../api/socket-api.ts';
import { blockAddress, formatAddress, isLoopback, type Peer } from '../../cluster/address.ts';
import { UnknownHost } from '../../cluster/membership/seeds.ts';
import { WrongKey } from '../../cluster/platform.ts';
import { IncompatibleProtocol } from '../../cluster/protocol.ts';
import type { Swarm } from '../../swarm/swarm.ts';
import type { Network } from '../../transport/network.ts';

/** A firewall's mistake is rarely on one node alone, and trying thousands would be a load of its own. */
const MAX_PEERS_TRIED = 64;
const CONCURRENT_TRIES = 32;
/** This many members are asked to dial this node back. */
const DIAL_BACKS = 2;
const UPGRADE = 'Upgrade the agent that has the lower version. CHANGELOG.md gives the steps.';

export async function examineCluster(swarm: Swarm): Promise<Finding[]> {
  const { network, self } = swarm;
  const howToJoin = 'To join a cluster, give it --key-file and --peers.';
  if (!network) return [finding('cluster', 'note', 'this agent is a single-node cache', howToJoin)];
  const others = swarm.members().filter(({ id }) => id !== self.id);
  const tried = others
    .map((peer) => ({ peer, draw: Math.random() }))
    .sort((a, b) => a.draw - b.draw)
    .slice(0, MAX_PEERS_TRIED)
    .map(({ peer }) => peer);
  const findings = await Promise.all([
    examineSeeds(swarm, others.length > 0),
    examinePorts(network, tried),
    examineOwnAddress(swarm, tried),
  ]);
  const members = finding('members', others.length > 0 ? 'ok' : 'note', `members beside this one: ${others.length}`);
  const protocols = Array.from(network.incompatiblePeers, ([address, reason]) =>
    finding('protocol', 'problem', `the agent at ${address} cannot join this cluster: ${reason}`, UPGRADE),
  );
  return [members, ...findings.flat(), ...protocols];
}

export function finding(check: string, level: Finding['level'], message: string, remedy?: string): Finding {
  return { check, level, message, remedy };
}

async function examineSeeds(swarm: Swarm, hasCompany: boolean): Promise<Finding[]> {
  return Array.from(await swarm.trySeeds(), ([seed, problem]) => {
    const isKey = problem instanceof WrongKey;
    // One seed that is down does no harm while another answers.
    const level = isKey || !hasCompany ? 'problem' : 'warning';
    const message = `cannot reach the seed ${seed}: ${problem.message}`;
    return finding(isKey ? 'key' : 'seeds', level, message, remedyFor(problem));
  });
}

function remedyFor(seedProblem: Error): string {
  if (seedProblem instanceof WrongKey)
    return 'Give every agent the same key file, and the same --share-group and --allow.';
  if (seedProblem instanceof IncompatibleProtocol) return UPGRADE;
  if (seedProblem instanceof UnknownHost) return 'Correct its name in --peers, or give its address.';
  return 'Start its agent, open its port, or correct --peers.';
}

async function examinePorts(network: Network, peers: readonly Peer[]): Promise<Finding[]> {
  const examine = async (peer: Peer) => {
    const { control, blocks } = await network.tryPorts(peer);
    const remedy = `Open TCP ports ${peer.port} and ${peer.port + 1} between all nodes, and check that node's --advertise.`;
    const messages = [
      control && `cannot reach the control port ${formatAddress(peer)}: ${control}`,
      blocks && `cannot reach the block port ${formatAddress(blockAddress(peer))}: ${blocks}`,
    ];
    return messages.flatMap((message) => (message ? finding('ports', 'problem', message, remedy) : []));
  };
  const problems = (await pMap(peers, examine, { concurrency: CONCURRENT_TRIES })).flat();
  if (peers.length === 0 || problems.length > 0) return problems;
  return [finding('ports', 'ok', `both ports answer on each member that was tried (${peers.length})`)];
}

async function examineOwnAddress(swarm: Swarm, peers: readonly Peer[]): Promise<Finding[]> {
  const { self } = swarm;
  const diallers = peers.slice(0, DIAL_BACKS);
  const reports = await Promise.all(diallers.map((peer) => swarm.statusOf(peer, true)));
  for (const [index, dialler] of diallers.entries()) {
    const reached = reports[index]?.reached;
    if (!reached || (reached.control && reached.blocks)) continue;
    const [what, address] = reached.control ? ['block port', blockAddress(self)] : ['advertised address', self];
    const remedy =
      reached.control || !isLoopback(self.host)
        ? `Open TCP ports ${self.port} and ${self.port + 1} here, or correct --advertise.`
        : 'Set --advertise.';
    const message = `${formatAddress(dialler)} cannot reach this node's ${what} ${formatAddress(address)}`;
    return [finding('address', 'problem', message, remedy)];
  }
  if (reports.some((report) => report?.reached))
    return [finding('address', 'ok', `peers reach this node at ${formatAddress(self)}`)];
  return diallers.length === 0 ? [] : [finding('address', 'warning', 'no peer said whether it can reach this node')];
}
