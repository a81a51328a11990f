/** Whatever could make a cluster break a lock's promise. Each file's only origin is deleted once it is locked. */
import { createHash, randomBytes } from 'node:crypto';
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Listing } from '../../src/api/socket-api.ts';
import { compared, type Figure } from '../report.ts';
import { pick, shuffled } from '../rig/chance.ts';
import { type ClusterNode, planCluster, untilAllKnowAll } from '../rig/cluster.ts';
import { createTestFile, MiB } from '../rig/data.ts';
import { loopbackHosts } from '../rig/host.ts';
import { Child, run } from '../rig/process.ts';
import { secondsSince } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { atMost, Member, prove, startFetches, startMembers, statusesOf, type Trial } from './arena.ts';

const COPIES = 3;

const pressure: Trial = {
  name: 'lock-pressure',
  summary: '3 nodes of 30 MB keep a locked 10 MB file under a minute of unrelated jobs',
  async run(scope, arena, random) {
    const quotaBytes = 30e6;
    const nodes = await planCluster(scope, arena.hosts.slice(0, 3), { agentArgs: ['--quota', `${quotaBytes}`] });
    const members = await startMembers(scope, nodes);
    const { fetchOn } = await lockAndDelete(scope, members, 10e6);
    const endMs = performance.now() + 60_000;
    const jobs = { count: 0, failures: 0, leastBytes: Infinity, fewestCopies: COPIES };
    const keepBusy = async (member: Member) => {
      let totalBytes = 0;
      while (performance.now() < endMs) {
        // On all nodes but one, some jobs fit only if the promised copy makes way.
        const sizeBytes = member !== members[0] && random() < 0.2 ? 25e6 : 5e6 + Math.floor(10e6 * random());
        await scope.nested(async (inner) => {
          const { path } = await createTestFile(inner, sizeBytes);
          const command = member.node.command('run', '--dir', await inner.directory(), path, '--', 'true');
          const { status, stderr } = await new Child(inner, command).exited;
          if (status !== 0) console.log(`  a job failed: ${stderr.trim()}`);
          jobs.failures += Number(status !== 0);
        });
        jobs.count++;
        totalBytes += sizeBytes;
        jobs.fewestCopies = Math.min(jobs.fewestCopies, await promisedCopies(scope, members));
      }
      jobs.leastBytes = Math.min(jobs.leastBytes, totalBytes);
    };
    await Promise.all(members.map(keepBusy));
    prove(jobs.leastBytes > 10 * quotaBytes, 'every cache was filled many times');
    prove(jobs.fewestCopies < COPIES, 'a promised copy had to make way');
    await fetchOn(members);
    return [atMost(`of ${jobs.count} jobs, failed`, jobs.failures, 'times', 0)];
  },
};

const replacement: Trial = {
  name: 'replacement',
  summary:
    '5 nodes at 200 Mbit/s and a locked 100 MiB file; each in turn gets SIGTERM and an empty cache, with no pause',
  async run(scope, arena, random) {
    const hosts = arena.hosts.slice(0, 5);
    await Promise.all(hosts.map((host) => host.setRate(200e6)));
    const old = await startMembers(scope, await planCluster(scope, hosts));
    const { fetchOn } = await lockAndDelete(scope, old, 100 * MiB);
    const members: Member[] = [];
    const stopsSeconds: number[] = [];
    for (const { node, agent } of shuffled(old, random)) {
      const stoppingMs = performance.now();
      agent.kill('SIGTERM');
      await agent.output();
      stopsSeconds.push(secondsSince(stoppingMs));
      await rm(node.cacheDir, { recursive: true });
      members.push(new Member(node, new Child(scope, [...node.host.enter, ...node.agentCommand])));
    }
    await untilAllKnowAll({ nodes: members.map(({ node }) => node), agents: members.map(({ agent }) => agent) });
    const missing = Math.max(0, COPIES - (await promisedCopies(scope, members)));
    await fetchOn(members);
    return [
      atMost('missing at the end', missing, 'copies', 0),
      ...compared('the longest stop', 's', [Math.max(...stopsSeconds)]),
    ];
  },
};

const restart: Trial = {
  name: 'restart',
  summary: '5 nodes and a locked file; all restart, its holders 3 s after the node that asks',
  async run(scope, arena) {
    const nodes = await planCluster(scope, arena.hosts.slice(0, 5), { seeds: 'all' });
    const old = await startMembers(scope, nodes);
    const { fetchOn } = await lockAndDelete(scope, old, 8 * MiB);
    const before = await statusesOf(old);
    const holders = nodes.filter((_, index) => before[index]?.cache.entryCount === 1);
    const others = nodes.filter((node) => !holders.includes(node));
    const stoppingMs = performance.now();
    for (const { agent } of old) agent.kill('SIGUSR2');
    await Promise.all(old.map(({ agent }) => agent.output()));
    const stopSeconds = secondsSince(stoppingMs);
    const early = await startMembers(scope, others, 1);
    const entryCount = (await statusesOf(early)).reduce((sum, { cache }) => sum + cache.entryCount, 0);
    const late = sleep(3000, undefined, { signal: scope.signal }).then(() => startMembers(scope, holders, 1));
    const [{ seconds }] = await Promise.all([fetchOn(early), late]);
    prove(seconds > 2.5, 'the fetch began while its holders were away');
    return [
      atMost('moved by the stop', entryCount, 'copies', 0),
      ...compared('all agents stop in', 's', [stopSeconds]),
      ...compared('the fetch succeeds after', 's', [seconds]),
    ];
  },
};

const pausedHolder: Trial = {
  name: 'paused-holder',
  summary: "4 nodes; a locked file's only holder pauses for 4 to 12 s",
  async run(scope, arena, random) {
    const nodes = await planCluster(scope, arena.hosts.slice(0, 4), { agentArgs: ['--replicas', '1'] });
    const members = await startMembers(scope, nodes);
    const holder = pick(members, random) as Member;
    const { fetchOn } = await lockAndDelete(scope, [holder], 8 * MiB);
    // A new cluster would wait for stragglers in any case.
    await sleep(6000, undefined, { signal: scope.signal });
    const pauseMs = 4000 + 8000 * random();
    holder.agent.kill('SIGSTOP');
    const woken = sleep(pauseMs, undefined, { signal: scope.signal }).then(() => holder.agent.kill('SIGCONT'));
    const [{ seconds }] = await Promise.all([fetchOn(members.filter((member) => member !== holder)), woken]);
    prove(seconds > pauseMs / 1000 - 1, 'the fetches waited for the holder');
    return [...compared('the pause', 's', [pauseMs / 1000]), ...compared('the fetches succeed after', 's', [seconds])];
  },
};

export function manyFiles(fileCount: number): Trial {
  return {
    name: 'many-files',
    summary: `3 nodes on loopback with 1,024 descriptors; lock, and then warm, ${fileCount} files of 1 MiB`,
    async run(scope) {
      const directory = await scope.directory();
      const digests = new Set<string>();
      for (let index = 0; index < fileCount; index++) {
        const bytes = randomBytes(MiB);
        digests.add(digestOf(bytes));
        await writeFile(join(directory, `${index}`), bytes);
      }
      const figures: Figure[] = [];
      for (const command of ['lock', 'warm']) {
        await scope.nested(async (inner) => {
          const enter = ['prlimit', '--nofile=1024:1024'];
          const hosts = (await loopbackHosts(3)).map((host) => ({ ...host, enter }));
          const members = await startMembers(inner, await planCluster(inner, hosts));
          const startMs = performance.now();
          await run(inner, (members[0] as Member).node.command(command, directory));
          const seconds = secondsSince(startMs);
          const peakBytes = Math.max(...(await Promise.all(members.map(({ agent }) => agent.peakMemoryBytes()))));
          // Whatever is not on disk by now was not there at the exit.
          for (const { agent } of members) agent.kill('SIGKILL');
          const counts = await Promise.all(members.map(({ node }) => countCached(node, digests)));
          figures.push(
            ...compared(`${command}: time`, 's', [seconds]),
            atMost(`${command}: missing`, 3 * fileCount - counts.reduce((sum, count) => sum + count), 'copies', 0),
            atMost(`${command}: peak agent memory`, peakBytes / MiB, 'MiB', 300),
          );
        });
      }
      return figures;
    },
  };
}

export const lockTrials = [pressure, replacement, restart, pausedHolder];

/** Locks a file that only the first member can read. */
async function lockAndDelete(scope: Scope, [first]: readonly Member[], sizeBytes: number) {
  const file = await createTestFile(scope, sizeBytes);
  const lockFile = `${file.path}.lock`;
  await writeFile(lockFile, await run(scope, (first as Member).node.command('lock', file.path)));
  await rm(file.path);
  return {
    fetchOn: async (members: readonly Member[]) =>
      (await startFetches(scope, members, `--lock=${lockFile}`, file)).finish(),
  };
}

async function promisedCopies(scope: Scope, members: readonly Member[]): Promise<number> {
  const listings = await Promise.all(members.map(({ node }) => run(scope, node.command('ls', '--json'))));
  return listings.filter((text) => (JSON.parse(text) as Listing).entries.some(({ locks }) => locks.length > 0)).length;
}

async function countCached({ cacheDir }: ClusterNode, digests: ReadonlySet<string>): Promise<number> {
  const files = join(cacheDir, 'v1', 'files');
  const found = new Set<string>();
  for (const cid of await readdir(files)) {
    const [name = ''] = await readdir(join(files, cid));
    found.add(digestOf(await readFile(join(files, cid, name))));
  }
  return [...found].filter((digest) => digests.has(digest)).length;
}

function digestOf(bytes: Buffer): string {
  return createHash('sha256').update(bytes).digest('hex');
}
