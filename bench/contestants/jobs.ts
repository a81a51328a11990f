/** Real `dcache-p2p fetch` commands for jobs: lists of files that are fetched together, or one after another. */
import { type ClusterNode, parseAllFetched, parseFetched, startCluster } from '../rig/cluster.ts';
import { checkCopies, createTestFile, type TestFile } from '../rig/data.ts';
import { endpoint } from '../rig/host.ts';
import type { Published, StartOrigin } from '../rig/origin.ts';
import { atGate, type Finish, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { createStage, type Shape, type Stage } from '../rig/stage.ts';
import { type DcacheOutcome, outcomeOf, roomFor } from './dcache.ts';

/** Its `file` is as large as all of `files` together, for curl. */
export interface JobStage extends Stage {
  files: TestFile[];
}

interface Resource extends Published {
  file: TestFile;
  /** With the name of its link. */
  argument: string;
}

export async function createJobStage(
  scope: Scope,
  shape: Shape,
  sizes: readonly number[],
  startOrigin?: StartOrigin,
): Promise<JobStage> {
  const files: TestFile[] = [];
  for (const sizeBytes of sizes) files.push(await createTestFile(scope, sizeBytes));
  const total = { ...shape, sizeBytes: sizes.reduce((sum, size) => sum + size) };
  return { ...(await createStage(scope, total, startOrigin)), files };
}

/** Every node fetches all the files with one command, at once. */
export async function fetchJobOnEveryNode(scope: Scope, stage: JobStage): Promise<DcacheOutcome> {
  const cluster = await startCluster(scope, stage.hosts, { agentArgs: roomFor(stage) });
  const job = await publish(stage);
  const finishes = await fetchEverywhere(scope, cluster.nodes, job);
  const bytesSent = async () => (await Promise.all(job.map((part) => part.bytesSent()))).reduce((a, b) => a + b);
  return outcomeOf(cluster, { bytesSent }, finishes);
}

/** A new cluster takes the files in turn: each on every node at once, first cold and then warm. `seconds` is the first. */
export async function fetchColdThenWarm(scope: Scope, stage: JobStage) {
  const { nodes } = await startCluster(scope, stage.hosts);
  const coldSeconds: number[] = [];
  const warmSeconds: number[] = [];
  for (const resource of await publish(stage)) {
    coldSeconds.push(slowestSeconds(await fetchEverywhere(scope, nodes, [resource])));
    const warm = await fetchEverywhere(scope, nodes, [resource]);
    if (warm.some(({ stdout }) => parseFetched(stdout).source !== 'cache')) throw new Error('a warm fetch was no hit');
    warmSeconds.push(slowestSeconds(warm));
  }
  const [seconds = Number.NaN, ...laterSeconds] = coldSeconds;
  return { seconds, laterSeconds, warmSeconds };
}

/** The first node, which has an upload limit, takes all the files untimed. Then each other node takes one from it. */
export async function fetchFromLimitedPeer(scope: Scope, stage: JobStage, bytesPerSecond: number) {
  // With more replicas, the files would be on their way to the others before their clocks start.
  const agentArgs = [...roomFor(stage), '--replicas', '1'];
  const firstAgentArgs = ['--upload-limit', `${bytesPerSecond}`];
  const { nodes } = await startCluster(scope, stage.hosts, { agentArgs, firstAgentArgs });
  const [parent, ...children] = nodes as [ClusterNode, ...ClusterNode[]];
  const job = await publish(stage);
  await fetchEverywhere(scope, [parent], job);
  const finishes = await fetchAtOnce(
    scope,
    children.map((node, index) => ({ node, resources: job.slice(index, index + 1) })),
  );
  for (const { bytesFrom, sizeBytes } of finishes.map(({ stdout }) => parseFetched(stdout))) {
    if (bytesFrom[endpoint(parent.host)] !== sizeBytes) throw new Error('a file did not come from the limited node');
  }
  return { seconds: slowestSeconds(finishes), firstSeconds: Math.min(...finishes.map((finish) => finish.seconds)) };
}

function publish({ origin, files }: JobStage): Promise<Resource[]> {
  return Promise.all(
    files.map(async (file, index) => {
      const published = await origin.publish(file.path);
      return { ...published, file, argument: `${published.uri ?? published.url}#part-${index}` };
    }),
  );
}

function fetchEverywhere(scope: Scope, nodes: readonly ClusterNode[], resources: Resource[]): Promise<Finish[]> {
  return fetchAtOnce(
    scope,
    nodes.map((node) => ({ node, resources })),
  );
}

/** Checks every node's bytes once the last has finished. */
async function fetchAtOnce(scope: Scope, tasks: { node: ClusterNode; resources: Resource[] }[]): Promise<Finish[]> {
  const runners = tasks.map(({ node, resources }) =>
    atGate(scope, node.host, node.fetchCommand(...resources.map(({ argument }) => argument))),
  );
  const finishes = await race(scope, await Promise.all(runners));
  for (const [task, { resources }] of tasks.entries()) {
    const fetched = parseAllFetched(finishes[task]?.stdout ?? '');
    for (const [index, { file }] of resources.entries()) await checkCopies(scope, file, [fetched[index]?.link ?? '']);
  }
  return finishes;
}
