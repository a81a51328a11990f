/** Tasks that fetch, hold and release at random on every node, under a quota that forces eviction all the time. */
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as v from 'valibot';
import { pick } from '../rig/chance.ts';
import { type ClusterNode, parseFetched } from '../rig/cluster.ts';
import { MiB } from '../rig/data.ts';
import { Child, run } from '../rig/process.ts';
import type { Scope } from '../rig/scope.ts';
import type { Good } from './goods.ts';

export const QUOTA_BYTES = 32 * MiB;
/** Many times the longest deadline that a fault can make a task wait out. */
const HANG_MS = 60_000;
const MAX_HOLD_MS = 1000;
const NO_ROOM = 73;

const CacheStatus = v.object({ cache: v.object({ usedBytes: v.number() }) });

export class Workload {
  /** Of each fetch that succeeded. */
  readonly fetches: { atMs: number; latencyMs: number; source: string }[] = [];
  /** The messages of those that did not, for any reason but the quota. */
  readonly failures: string[] = [];
  noRoomCount = 0;
  private stopped = false;
  private taskCount = 0;

  constructor(
    private readonly scope: Scope,
    private readonly goods: readonly Good[],
    private readonly random: () => number,
  ) {}

  /** Runs one task after another until `stop`. Rejects on a wrong byte, a hang, a lost lease or an exceeded quota. */
  async runOn(node: ClusterNode): Promise<void> {
    while (!this.stopped) await this.scope.nested((scope) => this.task(scope, node), HANG_MS);
  }

  stop(): void {
    this.stopped = true;
  }

  private async task(scope: Scope, node: ClusterNode): Promise<void> {
    const good = pick(this.goods, this.random) as Good;
    const name = `task${++this.taskCount}`;
    const dir = join(node.taskDir, name);
    const isNamed = this.random() < 0.3;
    const check = good.expectation();
    const startMs = performance.now();
    const command = node.command('fetch', '--json', '--dir', dir, ...good.args, ...(isNamed ? ['--lease', name] : []));
    const { status, stdout, stderr } = await new Child(scope, command).exited;
    if (scope.signal.aborted) throw new Error(`${command.join(' ')} hung: ${stderr}`);

    if (status === 0) {
      const { link, path, source } = parseFetched(stdout);
      this.fetches.push({ atMs: startMs, latencyMs: performance.now() - startMs, source });
      await check(link);
      // With its link gone, only the named lease holds the entry.
      if (isNamed) await rm(dir, { recursive: true });
      await sleep(this.random() * MAX_HOLD_MS);
      await check(path);
    } else if (status === NO_ROOM) this.noRoomCount++;
    else this.failures.push(`exit ${status}: ${stderr.trim()}`);

    await rm(dir, { recursive: true, force: true });
    if (isNamed) await run(scope, node.command('release', '--lease', name));
    const usedBytes = await usedBytesOf(node).catch(() => 0); // The agent may be dead just now.
    if (usedBytes > QUOTA_BYTES) throw new Error(`${usedBytes} bytes are in use, which is over the quota`);
  }
}

export async function usedBytesOf(node: ClusterNode): Promise<number> {
  return v.parse(CacheStatus, await node.status()).cache.usedBytes;
}

/** What a purge leaves of a cache that no task is using, by the agent's count and on the disk. */
export async function leftAfterPurge(scope: Scope, node: ClusterNode): Promise<{ usedBytes: number; paths: string[] }> {
  await run(scope, node.command('purge'));
  const areas = ['files', 'manifests', 'trees', 'scratch'].map((area) => join(node.cacheDir, 'v1', area));
  const paths = await Promise.all(areas.map(async (area) => (await readdir(area)).map((name) => join(area, name))));
  return { usedBytes: await usedBytesOf(node), paths: paths.flat() };
}
