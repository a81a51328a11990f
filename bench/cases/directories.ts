/** Directories as resources: many small files from each kind of origin, and large files of which one changes. */
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { alternate, type Case } from '../case.ts';
import { compared, type Figure, maxMemoryMiB, peakMemory, seconds, type Target } from '../report.ts';
import { checkTrees, pack, type Tree } from '../rig/archives.ts';
import { type Cluster, parseFetched, startCluster } from '../rig/cluster.ts';
import { createTestFile, KiB, MiB } from '../rig/data.ts';
import { localDisk, type Published, type StartOrigin } from '../rig/origin.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import { startCeph, startHdfs } from '../rig/servers.ts';
import { type Stage, stageFor } from '../rig/stage.ts';
import { createTree } from '../rig/trees.ts';

const SMALL_FILE_BYTES = 4 * KiB;
const SHARDS = 8;
/** The most that still rounds to 1.00. The directory's listing travels too. */
const ONE_SHARD = { atMost: 1.005 };

export const directory = smallFilesFrom('directory', 'a shared file system', localDisk, { atMost: 1.5 });
export const s3Prefix = smallFilesFrom('s3-prefix', "Ceph's S3 gateway", startCeph);
export const hdfsDirectory = smallFilesFrom('hdfs-dir', 'HDFS', startHdfs);

export const shard: Case = {
  name: 'shard',
  summary: 'all nodes fetch a directory of eight shards, and again once one has changed',
  defaults: { nodes: 6, rate: 100e6, sizeBytes: 8 * MiB, runs: 1 },

  async measure(scope, settings) {
    const tree = { path: await scope.directory(), sizeBytes: SHARDS * settings.sizeBytes, entryCount: SHARDS };
    const writeShard = async (index: number) => {
      const file = await createTestFile(scope, settings.sizeBytes);
      await rename(file.path, join(tree.path, `shard-${index}`));
      return file;
    };
    for (let index = 1; index < SHARDS; index++) await writeShard(index);
    const stage = await stageFor(scope, settings, await writeShard(0), localDisk);
    const published = await stage.origin.publish(tree.path);
    const cluster = await startCluster(scope, stage.hosts);
    const cold = await fetchTree(scope, cluster, tree, published);
    const changes = [];
    for (let run = 0; run < settings.runs; run++) {
      await writeShard(run % SHARDS);
      changes.push(await fetchTree(scope, cluster, tree, published));
    }
    const read = [Math.max(...changes.map(({ originBytes }) => originBytes))];
    const sent = [Math.max(...changes.map(({ peerBytes }) => peerBytes))];
    const oneShard = { to: 'one shard', runs: [settings.sizeBytes] };
    const oneEach = { to: 'one shard for each other node', runs: [(settings.nodes - 1) * settings.sizeBytes] };
    return [
      ...compared('all eight', 's', [cold.seconds]),
      ...compared('all eight: origin', 'bytes', [cold.originBytes], oneShard),
      ...compared('one changed', 's', seconds(changes), { to: 'the time of all eight', runs: [cold.seconds] }),
      ...compared('one changed: origin', 'bytes', read, oneShard, ONE_SHARD),
      ...compared('one changed: peers', 'bytes', sent, oneEach, ONE_SHARD),
    ];
  },
};

function smallFilesFrom(name: string, server: string, startOrigin: StartOrigin, target?: Target): Case {
  return {
    name,
    summary: `all nodes fetch a directory of small files from ${server}, against the same tree as a tar`,
    defaults: { nodes: 6, rate: 100e6, sizeBytes: 5000 * SMALL_FILE_BYTES, runs: target ? 3 : 1 },

    async measure(scope, settings): Promise<Figure[]> {
      const tree = await createTree(scope, Math.ceil(settings.sizeBytes / SMALL_FILE_BYTES), SMALL_FILE_BYTES);
      const stage = await stageFor(scope, settings, await pack(scope, tree, 'tar'), startOrigin);
      const { tar, dcache } = await alternate(scope, stage, settings, {
        tar: coldThenWarm(tree, await stage.origin.publish(stage.file.path), '--archives'),
        dcache: coldThenWarm(tree, await stage.origin.publish(tree.path)),
      });
      const asTar = { to: 'the time of the tar', runs: seconds(tar) };
      const warmTar = { ...asTar, runs: tar.map(({ warmSeconds }) => warmSeconds) };
      const warm = dcache.map(({ warmSeconds }) => warmSeconds);
      return [
        ...compared(`${tree.entryCount} entries as a tar: last node`, 's', asTar.runs),
        ...compared('as a directory: last node', 's', seconds(dcache), asTar, target),
        ...compared('as a directory: a warm fetch on one node', 's', warm, warmTar),
        ...peakMemory('as a directory', dcache, maxMemoryMiB(settings)),
      ];
    },
  };
}

function coldThenWarm(tree: Tree, published: Published, ...options: string[]) {
  return async (scope: Scope, { hosts, origin }: Stage) => {
    const cluster = await startCluster(scope, hosts, { env: origin.env });
    const cold = await fetchTree(scope, cluster, tree, published, options);
    const warm = await fetchTree(scope, { ...cluster, nodes: cluster.nodes.slice(0, 1) }, tree, published, options);
    const peaks = await Promise.all(cluster.agents.map((agent) => agent.peakMemoryBytes()));
    return { ...cold, warmSeconds: warm.seconds, peakMemoryBytes: Math.max(...peaks) };
  };
}

/** The bytes are by the agents' own count. */
async function fetchTree(scope: Scope, { nodes }: Cluster, tree: Tree, from: Published, options: string[] = []) {
  const fetches = nodes.map((node) => atGate(scope, node.host, node.fetchCommand(...options, from.uri ?? from.url)));
  const finishes = await race(scope, await Promise.all(fetches));
  const fetched = finishes.map(({ stdout }) => parseFetched(stdout));
  const links = fetched.map(({ link }) => link);
  await checkTrees(scope, { tree, roots: ['.'] }, links);
  const taken = { originBytes: 0, peerBytes: 0 };
  for (const [source, bytes] of fetched.flatMap(({ bytesFrom }) => Object.entries(bytesFrom))) {
    taken[source === 'origin' ? 'originBytes' : 'peerBytes'] += bytes;
  }
  return { seconds: slowestSeconds(finishes), ...taken };
}
