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
  if (!network)
    return [
      {
        check: 'cluster',
        level: 'note',
        message: 'this agent is a single-node cache',
        remedy: 'To join a cluster, give it --key-file and --peers.',
      },
    ];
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
  const members: Finding = {
    check: 'members',
    level: others.length > 0 ? 'ok' : 'note',
    message: `members beside this one: ${others.length}`,
  };
  return [members, ...findings.flat(), ...examineProtocols(network)];
}

function examineProtocols({ incompatiblePeers }: Network): Finding[] {
  return Array.from(incompatiblePeers, ([address, reason]) => ({
    check: 'protocol',
    level: 'problem',
    message: `the agent at ${address} cannot join this cluster: ${reason}`,
    remedy: UPGRADE,
  }));
}

async function examineSeeds(swarm: Swarm, hasCompany: boolean): Promise<Finding[]> {
  return Array.from(await swarm.trySeeds(), ([seed, problem]) => {
    const isKey = problem instanceof WrongKey;
    return {
      check: isKey ? 'key' : 'seeds',
      // One seed that is down does no harm while another answers.
      level: isKey || !hasCompany ? 'problem' : 'warning',
      message: `cannot reach the seed ${seed}: ${problem.message}`,
      remedy: remedyFor(problem),
    };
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
  const problems = await pMap(
    peers,
    async (peer) => {
      const { control, blocks } = await network.tryPorts(peer);
      const finding = (port: string, address: string, problem: string | undefined): Finding[] =>
        problem
          ? [
              {
                check: 'ports',
                level: 'problem',
                message: `cannot reach the ${port} port ${address}: ${problem}`,
                remedy: `Open TCP ports ${peer.port} and ${peer.port + 1} between all nodes, and check that node's --advertise.`,
              },
            ]
          : [];
      return [
        ...finding('control', formatAddress(peer), control),
        ...finding('block', formatAddress(blockAddress(peer)), blocks),
      ];
    },
    { concurrency: CONCURRENT_TRIES },
  );
  if (peers.length === 0 || problems.flat().length > 0) return problems.flat();
  return [
    { check: 'ports', level: 'ok', message: `both ports answer on each member that was tried (${peers.length})` },
  ];
}

async function examineOwnAddress(swarm: Swarm, peers: readonly Peer[]): Promise<Finding[]> {
  const { self } = swarm;
  const diallers = peers.slice(0, DIAL_BACKS);
  const reports = await Promise.all(diallers.map((peer) => swarm.statusOf(peer, true)));
  const check = 'address';
  for (const [index, dialler] of diallers.entries()) {
    const reached = reports[index]?.reached;
    if (!reached || (reached.control && reached.blocks)) continue;
    const [what, address] = reached.control ? ['block port', blockAddress(self)] : ['advertised address', self];
    const remedy =
      reached.control || !isLoopback(self.host)
        ? `Open TCP ports ${self.port} and ${self.port + 1} here, or correct --advertise.`
        : 'Set --advertise.';
    return [
      {
        check,
        level: 'problem',
        message: `${formatAddress(dialler)} cannot reach this node's ${what} ${formatAddress(address)}`,
        remedy,
      },
    ];
  }
  if (reports.some((report) => report?.reached))
    return [{ check, level: 'ok', message: `peers reach this node at ${formatAddress(self)}` }];
  return diallers.length === 0
    ? []
    : [{ check, level: 'warning', message: 'no peer said whether it can reach this node' }];
}
