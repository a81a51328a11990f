/** Faults that befall files at rest. */
import { setTimeout as sleep } from 'node:timers/promises';
import { compared } from '../report.ts';
import { shuffled } from '../rig/chance.ts';
import { planCluster } from '../rig/cluster.ts';
import { createTestFile, MiB } from '../rig/data.ts';
import { Child } from '../rig/process.ts';
import { secondsSince } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import {
  type Arena,
  atMost,
  type Member,
  prove,
  startFetches,
  startMembers,
  statusesOf,
  type Trial,
  until,
} from './arena.ts';

const COPIES = 3;
/** Longer than a coordinator waits before it makes up for a death. */
const SETTLE_MS = 12_000;

export const repair: Trial = {
  name: 'repair',
  summary: '8 nodes; the origin is gone, and 2 of 3 copies are lost, twice over',
  async run(scope, arena, random) {
    let members = await startMembers(scope, await planCluster(scope, arena.hosts.slice(0, 8)));
    const { file, url, cid } = await fetchOnOne(scope, arena, shuffled(members, random), 32 * MiB);
    const holders = async () => {
      const statuses = await statusesOf(members);
      const found = members.filter((_, index) => statuses[index]?.cache.entryCount === 1);
      return found.length === COPIES && found;
    };
    const loseTwo = async () => {
      const victims = shuffled(await until(scope, holders), random).slice(1);
      for (const { agent } of victims) agent.kill('SIGKILL');
      members = members.filter((member) => !victims.includes(member));
    };
    await arena.sever([arena.originHost]);
    const curl = new Child(scope, [
      ...(members[0]?.host.enter ?? []),
      'curl',
      '--disable',
      '--head',
      '--max-time',
      '1',
      url,
    ]);
    prove((await curl.exited).status !== 0, 'the origin is out of reach');

    await loseTwo();
    const lostMs = performance.now();
    prove(!(await holders()), 'copies were lost');
    await until(scope, holders);
    const repairSeconds = secondsSince(lostMs);
    await loseTwo();
    const { seconds } = await (await startFetches(scope, members, `cid:${cid}`, file)).finish();
    return [
      atMost('3 copies again after', repairSeconds, 's', 30),
      ...compared('every node has it by CID in', 's', [seconds]),
    ];
  },
};

export const growth: Trial = {
  name: 'growth',
  summary: 'the cluster grows from 4 nodes to 16, and then every agent restarts',
  async run(scope, arena, random) {
    const nodes = await planCluster(scope, arena.hosts);
    let members = await startMembers(scope, nodes.slice(0, 4));
    const caches = async () => (await statusesOf(members)).map(({ cache }) => cache);
    const { file, url, bytesSent } = await fetchOnOne(scope, arena, shuffled(members, random), 8 * MiB);
    await until(scope, async () => sum((await caches()).map(({ entryCount }) => entryCount)) === COPIES);
    const storedBytes = async () => sum((await caches()).map(({ usedBytes }) => usedBytes));
    const before = await storedBytes();

    members = [...members, ...(await startMembers(scope, nodes.slice(4), nodes.length))];
    await sleep(SETTLE_MS / 2, undefined, { signal: scope.signal });
    const stoppingMs = performance.now();
    for (const { agent } of members) agent.kill('SIGTERM');
    await Promise.all(members.map(({ agent }) => agent.output()));
    const stopSeconds = secondsSince(stoppingMs);
    members = await startMembers(scope, nodes);
    await sleep(SETTLE_MS, undefined, { signal: scope.signal });
    const movedBytes = Math.abs((await storedBytes()) - before);

    await (await startFetches(scope, members, url, file)).finish();
    return [
      atMost('moved before the fetches', movedBytes, 'bytes', 0),
      atMost('origin, after the first read', (await bytesSent()) - file.sizeBytes, 'bytes', 0),
      ...compared('all agents stop in', 's', [stopSeconds]),
    ];
  },
};

async function fetchOnOne(scope: Scope, { origin }: Arena, members: readonly Member[], sizeBytes: number) {
  const file = await createTestFile(scope, sizeBytes);
  const published = await origin.publish(file.path);
  const { fetched } = await (await startFetches(scope, members.slice(0, 1), published.url, file)).finish();
  return { ...published, file, cid: fetched[0]?.cid };
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
