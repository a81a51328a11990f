/** Faults in the middle of a transfer. */
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { hashPeer, topRanked } from '../../src/cluster/rendezvous.ts';
import { keyOfStaging } from '../../src/store/downloads/staging.ts';
import { compared, type Figure } from '../report.ts';
import { pick, shuffled } from '../rig/chance.ts';
import { type ClusterNode, planCluster } from '../rig/cluster.ts';
import { createTestFile, MiB, type TestFile } from '../rig/data.ts';
import { endpoint } from '../rig/host.ts';
import { CURL } from '../rig/origin.ts';
import { atGate, race, secondsSince, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import {
  type Arena,
  atMost,
  type Member,
  prove,
  RATE,
  startFetches,
  startMembers,
  statusesOf,
  type Trial,
  until,
} from './arena.ts';

export const NODES = 12;
const SIZE_BYTES = 32 * MiB;
/** The target is a ratio, and finding a slow node takes the same time whatever the size. This is the headline's size. */
const SLOW_SIZE_BYTES = 128 * MiB;

const FAULTS = {
  killed: async ({ agent }: Member) => agent.kill('SIGKILL'),
  frozen: async ({ agent }: Member) => agent.kill('SIGSTOP'),
  unplugged: ({ host }: Member, arena: Arena) => arena.sever([host]),
};
const ROLES = ['reader', 'coordinator', 'forwarder'] as const;

export const takeovers: Trial[] = ROLES.flatMap((role) =>
  Object.entries(FAULTS).map(([fault, inflict]) => ({
    name: `${role}-${fault}`,
    summary: `${NODES} nodes; the ${role} is ${fault} in mid-transfer`,
    async run(scope, arena, random) {
      arena.calmSeconds ??= await scope.nested(async (inner) => {
        return (await (await startTransfer(inner, arena, SIZE_BYTES)).finish()).seconds;
      });
      const transfer = await startTransfer(scope, arena, SIZE_BYTES);
      const victim = (await transfer.rolesAt(0.2 + 0.3 * random(), random))[role];
      await inflict(victim, arena);
      await transfer.proveUnfinished([victim]);
      const { seconds } = await transfer.finish(transfer.allBut([victim]));
      await transfer.proveBuried([victim]);
      return [
        ...compared('with no fault', 's', [arena.calmSeconds]),
        atMost('lost by the rest', seconds - arena.calmSeconds, 's', 5),
        ...(await transfer.originFigure(1.2)),
      ];
    },
  })),
);

export const slowNodes: Trial[] = (['forwarder', 'reader'] as const).map((role) => ({
  name: `${role}-slow`,
  summary: `${NODES} nodes; the ${role} drops to a tenth of the rate`,
  async run(scope, arena, random) {
    const transfer = await startTransfer(scope, arena, SLOW_SIZE_BYTES);
    const victim = (await transfer.rolesAt(0.02, random))[role];
    await victim.host.setRate(RATE / 10);
    const { seconds } = await transfer.finish(transfer.allBut([victim]));
    prove(transfer.isRunning(victim), 'the slow node is the last');
    const origin = await transfer.originFigure(1.2);
    victim.agent.kill('SIGKILL');
    const floor = { to: 'one download', runs: [await oneDownloadSeconds(scope, arena, transfer.file)] };
    return [...compared('the rest', 's', [seconds], floor, { atMost: 1.3 }), ...origin];
  },
}));

export const quarter: Trial = {
  name: 'quarter',
  summary: `${NODES} nodes; a quarter, the reader among them, are killed at once`,
  async run(scope, arena, random) {
    const transfer = await startTransfer(scope, arena, SIZE_BYTES);
    const { reader } = await transfer.rolesAt(0.2 + 0.3 * random(), random);
    const victims = [reader, ...shuffled(transfer.allBut([reader]), random)].slice(0, NODES / 4);
    await Promise.all(victims.map(FAULTS.killed));
    await transfer.proveUnfinished(victims);
    const { seconds } = await transfer.finish(transfer.allBut(victims));
    await transfer.proveBuried(victims);
    return [...compared('the rest finish in', 's', [seconds]), ...(await transfer.originFigure())];
  },
};

export const partition: Trial = {
  name: 'partition',
  summary: `${NODES} nodes are split in two in mid-transfer; both sides reach the origin`,
  async run(scope, arena, random) {
    const transfer = await startTransfer(scope, arena, SIZE_BYTES);
    const { members } = transfer;
    const island = shuffled(members, random).slice(0, 3 + Math.floor(4 * random()));
    const hostsOf = (side: Member[]) => side.map(({ host }) => host);
    await transfer.rolesAt(0.2 + 0.3 * random(), random);
    await arena.sever(hostsOf(island), hostsOf(transfer.allBut(island)));
    const { seconds, fetched } = await transfer.finish();
    prove(fetched.filter(({ source }) => source === 'origin').length > 1, 'each side had a reader');
    await transfer.proveBuried(island);
    await arena.mend();
    const mendedMs = performance.now();
    await until(scope, async () => (await statusesOf(members)).every(({ memberCount }) => memberCount === NODES));
    return [
      ...compared('both sides finish in', 's', [seconds]),
      ...(await transfer.originFigure()),
      ...compared('one cluster again after', 's', [secondsSince(mendedMs)]),
    ];
  },
};

/** Returns the seconds that the rest take. */
export async function freezeReader(
  scope: Scope,
  arena: Arena,
  { nodes, sizeBytes }: { nodes: number; sizeBytes: number },
  fraction: number,
  random: () => number,
): Promise<number> {
  const transfer = await startTransfer(scope, arena, sizeBytes, { nodes });
  const { reader } = await transfer.rolesAt(fraction, random);
  await FAULTS.frozen(reader);
  await transfer.proveUnfinished([reader]);
  const { seconds } = await transfer.finish(transfer.allBut([reader]));
  await transfer.proveBuried([reader]);
  return seconds;
}

interface Setting {
  nodes?: number;
  /** Is done for each node before its agent starts. */
  prepare?(scope: Scope, node: ClusterNode): Promise<void>;
}

/** Starts a cluster, and has all of it fetch a cold file. */
export async function startTransfer(
  scope: Scope,
  arena: Arena,
  usualBytes: number,
  { nodes = NODES, prepare }: Setting = {},
) {
  const planned = await planCluster(scope, arena.hosts.slice(0, nodes));
  for (const node of planned) await prepare?.(scope, node);
  const members = await startMembers(scope, planned);
  const sizeBytes = Math.max(usualBytes, arena.minSizeBytes);
  const file = await createTestFile(scope, sizeBytes);
  const { url } = await arena.origin.publish(file.path);
  // nginx logs a request only when it ends, and a frozen reader's does not.
  const sentBefore = await arena.originHost.bytesOnWire();
  const ids = new Map((await statusesOf(members)).map(({ id }, index) => [members[index] as Member, id]));
  const fetches = await startFetches(scope, members, url, file);
  const allBut = (victims: readonly Member[]) => members.filter((member) => !victims.includes(member));
  return {
    ...fetches,
    members,
    file,
    allBut,

    /** Waits until the origin has sent that much of the file, and finds out who is doing what. */
    async rolesAt(fraction: number, random: () => number): Promise<Record<(typeof ROLES)[number], Member>> {
      await until(scope, async () => (await arena.originHost.bytesOnWire()) - sentBefore >= fraction * sizeBytes);
      return until(scope, () => rolesOf(ids, random));
    },

    async proveUnfinished(victims: readonly Member[]) {
      const statuses = await statusesOf(allBut(victims));
      prove(
        statuses.some(({ transfers }) => transfers.length > 0),
        'the fault came in mid-transfer',
      );
    },

    async proveBuried(victims: readonly Member[]) {
      const isVictim = ({ id }: { id: string }) => victims.some((victim) => ids.get(victim) === id);
      await until(
        scope,
        async () => !(await statusesOf(allBut(victims))).some(({ members }) => members.some(isVictim)),
      );
    },

    async originFigure(bound?: number): Promise<Figure[]> {
      const sentBytes = (await arena.originHost.bytesOnWire()) - sentBefore;
      const target = bound === undefined ? undefined : { atMost: bound };
      return compared('origin, on the wire', 'bytes', [sentBytes], { to: 'the file', runs: [sizeBytes] }, target);
    },
  };
}

async function rolesOf(ids: ReadonlyMap<Member, string>, random: () => number) {
  const members = [...ids.keys()];
  const sources = (await statusesOf(members)).map(({ transfers }) => Object.keys(transfers[0]?.bytesFrom ?? {}));
  const reader = members[sources.findIndex((names) => names.includes('origin'))];
  const forwarders = members.filter((member) => member !== reader && sources.flat().includes(endpoint(member.host)));
  if (!reader || forwarders.length === 0) return undefined;
  const [key = ''] = (await readdir(join(reader.node.cacheDir, 'v1', 'scratch'))).flatMap(
    (name) => keyOfStaging(name) ?? [],
  );
  prove(key !== '', "the reader's partial file is named after its key");
  const owner = topRanked(
    key,
    [...ids.values()].map((id) => hashPeer({ id, host: '', port: 0 })),
  );
  const coordinator = members.find((member) => ids.get(member) === owner?.id) as Member;
  return { reader, coordinator, forwarder: pick(forwarders, random) as Member };
}

export async function oneDownloadSeconds(scope: Scope, { origin, hosts }: Arena, file: TestFile): Promise<number> {
  const { url } = await origin.publish(file.path);
  const curl = [...CURL, url, '--output', join(await scope.directory(), 'copy')];
  return slowestSeconds(await race(scope, await Promise.all(hosts.slice(-1).map((host) => atGate(scope, host, curl)))));
}
