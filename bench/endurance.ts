/** `npm run endurance`: a mixed workload on real agents, either under repeated `kill -9` or for a long time. */
import { readdir, readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { createGoods } from './endurance/goods.ts';
import { leftAfterPurge, QUOTA_BYTES, Workload } from './endurance/workload.ts';
import { formatTable, median } from './report.ts';
import { seededRandom } from './rig/chance.ts';
import { type Cluster, type ClusterNode, startAgent, startCluster } from './rig/cluster.ts';
import { createNetwork } from './rig/network.ts';
import { startNginx } from './rig/nginx.ts';
import type { Child } from './rig/process.ts';
import { runProgram, type Scope } from './rig/scope.ts';

const NODES = 4;
const TASKS_PER_NODE = 2;
/** Slow enough that kills land in mid-transfer. */
const LINK_RATE = 400e6;
const CHANGE_EVERY_MS = 3000;
const MAX_MS_BETWEEN_KILLS = 1200;
/** A soak is judged in this many parts. The first is warm-up, and the last is held against the second. */
const PARTS = 5;
const SAMPLES_PER_PART = 12;
/** Noise alone moves the medians by about this much. */
const MAX_GROWTH = { memoryMiB: 1.15, descriptors: 1.25, latencyMs: 1.3 };
/** Unwanted transfers and replication end within this time. */
const SETTLE_MS = 30_000;

const { values } = parseArgs({
  options: { kills: { type: 'string' }, minutes: { type: 'string' }, seed: { type: 'string', default: '1' } },
});

await runProgram(async (scope) => {
  if (!Number(values.kills) === !Number(values.minutes)) throw new Error('give either --kills N or --minutes N');
  const [originHost, ...hosts] = await createNetwork(scope, NODES + 1, LINK_RATE);
  if (!originHost) throw new Error('the origin has no host');
  const { goods, change } = await createGoods(scope, await startNginx(scope, originHost));
  const cluster = await startCluster(scope, hosts, { agentArgs: ['--quota', `${QUOTA_BYTES}`] });
  const random = seededRandom(Number(values.seed));
  const workload = new Workload(scope, goods, random);

  const changing = setInterval(change, CHANGE_EVERY_MS);
  scope.defer(() => clearInterval(changing));
  const tasks = cluster.nodes.flatMap((node) => Array.from({ length: TASKS_PER_NODE }, () => workload.runOn(node)));
  const trial = values.kills
    ? killRepeatedly(scope, cluster, Number(values.kills), random)
    : soak(scope, cluster, workload, Number(values.minutes));
  const [passed] = await Promise.all([trial.finally(() => workload.stop()), ...tasks]);

  const count = (source: string) => workload.fetches.filter((fetch) => fetch.source === source).length;
  console.log(`${workload.fetches.length} fetches had the right bytes, and kept them while they were held:`);
  console.log(`  ${count('cache')} from the cache, ${count('peers')} from peers, ${count('origin')} from the origin`);
  console.log(
    `  the slowest took ${(Math.max(...workload.fetches.map(({ latencyMs }) => latencyMs)) / 1000).toFixed(1)} s`,
  );
  console.log(`${workload.noRoomCount} found no room, and ${workload.failures.length} failed otherwise`);
  for (const failure of workload.failures) console.log(`  ${failure}`);
  await requireNoLeak(scope, cluster.nodes);
  console.log('after a purge, every cache is empty');
  // A task whose agent is killed three times over may give up, as long as it says that a retry is worthwhile.
  const excused = values.kills ? /^exit (69|75):/ : /^$/;
  return passed && workload.failures.every((failure) => excused.test(failure)) ? 0 : 1;
});

async function killRepeatedly(
  scope: Scope,
  { nodes, agents }: Cluster,
  kills: number,
  random: () => number,
): Promise<boolean> {
  let midTransfer = 0;
  for (let kill = 0; kill < kills; kill++) {
    await sleep(random() * MAX_MS_BETWEEN_KILLS, undefined, { signal: scope.signal });
    const index = Math.floor(random() * nodes.length);
    const [node, agent] = [nodes[index] as ClusterNode, agents[index] as Child];
    agent.kill('SIGKILL');
    const { status, stderr } = await agent.exited;
    if (status !== 137) throw new Error(`an agent had died by itself, with status ${status}:\n${stderr}`);
    if ((await readdir(`${node.cacheDir}/v1/scratch`)).length > 0) midTransfer++;
    agents[index] = await startAgent(scope, node, 1);
  }
  console.log(`${kills} kills, ${midTransfer} of them with something half written or half deleted`);
  return midTransfer > 0;
}

async function soak(scope: Scope, { agents }: Cluster, workload: Workload, minutes: number): Promise<boolean> {
  const parts = [];
  for (let part = 0; part < PARTS; part++) {
    const startMs = performance.now();
    const samples = [];
    for (let sample = 0; sample < SAMPLES_PER_PART; sample++) {
      await sleep((minutes * 60_000) / PARTS / SAMPLES_PER_PART, undefined, { signal: scope.signal });
      samples.push(...(await Promise.all(agents.map(footprintOf))));
    }
    parts.push({
      memoryMiB: median(samples.map(({ memoryMiB }) => memoryMiB)),
      descriptors: median(samples.map(({ descriptors }) => descriptors)),
      latencyMs: median(workload.fetches.filter(({ atMs }) => atMs >= startMs).map(({ latencyMs }) => latencyMs)),
    });
  }
  const rows = parts.map((part, index) => [`${index + 1}`, ...Object.values(part).map((value) => value.toFixed(0))]);
  console.log(formatTable([['fifth', 'median MiB', 'median descriptors', 'median fetch, ms'], ...rows]));
  const [early, late] = [parts[1], parts.at(-1)];
  const measures = Object.keys(MAX_GROWTH) as (keyof typeof MAX_GROWTH)[];
  const grown = measures.filter((measure) => Number(late?.[measure]) > Number(early?.[measure]) * MAX_GROWTH[measure]);
  console.log(grown.length > 0 ? `NOT FLAT: ${grown.join(', ')}` : 'all flat');
  return grown.length === 0;
}

async function footprintOf({ pid }: Child): Promise<{ memoryMiB: number; descriptors: number }> {
  const residentKiB = Number(/^VmRSS:\s*(\d+)/m.exec(await readFile(`/proc/${pid}/status`, 'utf8'))?.[1]);
  return { memoryMiB: residentKiB / 1024, descriptors: (await readdir(`/proc/${pid}/fd`)).length };
}

async function requireNoLeak(scope: Scope, nodes: readonly ClusterNode[]): Promise<void> {
  const deadlineMs = performance.now() + SETTLE_MS;
  for (;;) {
    const left = await Promise.all(nodes.map((node) => leftAfterPurge(scope, node)));
    if (left.every(({ usedBytes, paths }) => usedBytes === 0 && paths.length === 0)) return;
    if (performance.now() > deadlineMs) throw new Error(`space has leaked: ${JSON.stringify(left)}`);
    await sleep(1000, undefined, { signal: scope.signal });
  }
}
