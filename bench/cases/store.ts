/** One node's cache at its extremes: many small files, very many entries, and one huge file. */
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import type { LockFile } from '../../src/api/lock-file.ts';
import type { Listing, PurgeReply, Status, VerifyReply } from '../../src/api/socket-api.ts';
import type { Case } from '../case.ts';
import type { DcacheOutcome } from '../contestants/dcache.ts';
import { fillCache } from '../contestants/filled-cache.ts';
import {
  type Ask,
  call,
  command,
  fetchFrom,
  ONE_NODE,
  planLoneAgent,
  repeated,
  smallFiles,
  startLoneAgent,
  stop,
  takeTurns,
} from '../contestants/lone-agent.ts';
import { compared, type Figure, maxMemoryMiB, peakMemory, typical } from '../report.ts';
import { createTestFile, GiB, KiB, MiB } from '../rig/data.ts';
import { run } from '../rig/process.ts';
import type { Scope } from '../rig/scope.ts';
import { flushDisks } from '../rig/stage.ts';

const SMALL_FILES = 2000;
const [FEW_ENTRIES, MANY_ENTRIES] = [100, 100_000];
const MAX_START_SECONDS = 3;
/** What "the same" allows for the noise between two runs. */
const SAME_WITHIN = 1.2;
/** An agent waits out a fresh time stamp, since the file could change again within the same tick. */
const SETTLE_MS = 50;

export const chores: Case = {
  name: 'chores',
  summary: "start-up, cold small files, ls, verify and purge, against the system's own tools",
  defaults: { ...ONE_NODE, sizeBytes: GiB, runs: 3 },

  async measure(scope, { sizeBytes, runs, threads }) {
    const [source, copy] = [await scope.directory(), join(await scope.directory(), 'copy')];
    const resources = smallFiles(source, SMALL_FILES, KiB);
    const large = await createTestFile(scope, sizeBytes);
    const { node, ask } = await startLoneAgent(scope, await planLoneAgent(scope, threads));
    const tool = (...argv: string[]) => command(scope, () => argv);
    const verify = (count: number) =>
      call(async () => {
        const { checkedCount, damaged } = await ask<VerifyReply>('/v1/verify', {});
        expectCount('sound entries', checkedCount - damaged.length, count);
      });
    const purge = (count: number) =>
      call(async () => expectCount('purged entries', (await ask<PurgeReply>('/v1/purge', {})).purged.length, count));

    const small = await takeTurns(runs, {
      node: tool(process.execPath, '-e', '0'),
      start: () =>
        scope.nested(async (scope) => (await startLoneAgent(scope, await planLoneAgent(scope, threads))).startSeconds),
      cp: tool('cp', '-r', source, copy),
      cold: call(() => fetchFrom('origin', ask, { resources })),
      list: tool('ls', '-l', copy),
      ls: call(async () => expectCount('entries', (await ask<Listing>('/v1/entries')).entries.length, SMALL_FILES)),
      sum: tool('find', copy, '-type', 'f', '-exec', 'sha256sum', '{}', '+'),
      verify: verify(SMALL_FILES),
      rm: tool('rm', '-r', copy),
      purge: purge(SMALL_FILES),
    });
    const big = await takeTurns(runs, {
      cp: tool('cp', large.path, copy),
      lock: command(scope, () => node.command('lock', large.path, '--ttl', '0s')),
      sum: tool('sha256sum', copy),
      verify: verify(1),
      rm: tool('rm', copy),
      purge: purge(1),
    });
    const row = (label: string, seconds: number[], to: string, runs: number[]) =>
      compared(label, 's', seconds, { to, runs });
    return [
      ...row('agent start-up', small.start, 'node -e 0', small.node),
      ...row(`${SMALL_FILES} small files: cold fetch`, small.cold, 'cp -r', small.cp),
      ...row(`${SMALL_FILES} small files: ls`, small.ls, 'ls -l', small.list),
      ...row(`${SMALL_FILES} small files: verify`, small.verify, 'sha256sum', small.sum),
      ...row(`${SMALL_FILES} small files: purge`, small.purge, 'rm -r', small.rm),
      ...row('one large file: cold lock', big.lock, 'cp', big.cp),
      ...row('one large file: verify', big.verify, 'sha256sum', big.sum),
      ...row('one large file: purge', big.purge, 'rm', big.rm),
    ];
  },
};

export const crowded: Case = {
  name: 'crowded',
  summary: `a full cache of ${MANY_ENTRIES} entries, against one of ${FEW_ENTRIES}`,
  defaults: { ...ONE_NODE, sizeBytes: KiB, runs: 7 },

  async measure(scope, { sizeBytes, runs, threads }) {
    const many = await fullCache(scope, MANY_ENTRIES, sizeBytes, threads);
    const few = await fullCache(scope, FEW_ENTRIES, sizeBytes, threads);
    await flushDisks(scope);
    const figures: Figure[] = [];
    for (const name of Object.keys(few.work) as (keyof typeof few.work)[]) {
      const field = { few: few.work[name], many: many.work[name] };
      await takeTurns(2, field);
      const times = await takeTurns(runs, field);
      const other = { to: `the time at ${FEW_ENTRIES} entries`, runs: times.few };
      figures.push(...compared(name, 's', times.many, other, { atMost: SAME_WITHIN }));
    }
    for (const { ask, entryCount } of [few, many]) expectCount('entries', (await cacheOf(ask)).entryCount, entryCount);
    return [...typical('from a start to the first hit', 's', many.starts, { atMost: MAX_START_SECONDS }), ...figures];
  },
};

/** Fills a cache, and restarts its agent with a quota that leaves no room. */
async function fullCache(scope: Scope, entryCount: number, sizeBytes: number, threads: number | undefined) {
  const node = await planLoneAgent(scope, threads);
  const source = await scope.directory();
  let batchCount = 0;
  const newFiles = async (count: number) => {
    const resources = smallFiles(join(source, `${++batchCount}`), count, sizeBytes);
    return sleep(SETTLE_MS, resources);
  };
  await fillCache(node.cacheDir, entryCount - 1, sizeBytes);
  let agent = await startLoneAgent(scope, node);
  const locked = { resources: (await agent.ask<LockFile>('/v1/lock', { resources: await newFiles(1) })).resources };
  await fetchFrom('cache', agent.ask, { ...locked, lease: { name: 'kept' } });

  const quota = `${(await cacheOf(agent.ask)).usedBytes}`;
  const starts: number[] = [];
  while (starts.length < 3) {
    await stop(agent);
    agent = await startLoneAgent(scope, node, '--quota', quota);
    starts.push(agent.startSeconds + (await call(() => fetchFrom('cache', agent.ask, locked))()));
  }
  const { ask } = agent;
  const leaseAndRelease = async () => {
    await fetchFrom('cache', ask, { ...locked, lease: { name: 'job' } });
    await ask('/v1/release', { lease: 'job' });
  };
  const evicting = async () => {
    const waiting = await newFiles(200);
    const fetchNext = () => fetchFrom('origin', ask, { resources: [waiting.pop()] });
    return repeated(waiting.length, call(fetchNext))();
  };
  const often = (work: () => Promise<unknown>) => repeated(2000, call(work));
  const work = {
    '2000 hits': often(() => fetchFrom('cache', ask, locked)),
    '2000 status requests': often(() => cacheOf(ask)),
    '2000 leases and releases': often(leaseAndRelease),
    '200 cold fetches that evict': evicting,
  };
  return { ask, entryCount, starts, work };
}

export const huge: Case = {
  name: 'huge',
  summary: 'a cold fetch of a huge local file, against one of a tenth its size; each is timed until it is on the disk',
  defaults: { ...ONE_NODE, sizeBytes: 20 * GiB, runs: 1 },

  async measure(scope, { sizeBytes, runs, threads }) {
    const fetchOf = (sizeBytes: number) =>
      scope.nested(async (scope) => {
        const path = await sparseFile(scope, sizeBytes);
        const { agent, ask } = await startLoneAgent(scope, await planLoneAgent(scope, threads));
        await flushDisks(scope);
        let copy = '';
        // The page cache would swallow the smaller file, and so hide the disk from it alone.
        const seconds = await call(async () => {
          const { resources } = await fetchFrom('origin', ask, {
            resources: [{ uri: pathToFileURL(path), name: 'f' }],
          });
          copy = resources[0]?.path ?? '';
          await run(scope, ['sync', copy]);
        })();
        const peakMemoryBytes = await agent.peakMemoryBytes();
        await run(scope, ['cmp', path, copy]);
        return { seconds, originBytes: sizeBytes, peakMemoryBytes };
      });
    const [tenth, whole]: [DcacheOutcome[], DcacheOutcome[]] = [[], []];
    for (let round = 0; round < runs; round++) {
      tenth.push(await fetchOf(Math.round(sizeBytes / 10)));
      whole.push(await fetchOf(sizeBytes));
    }
    const rates = (outcomes: DcacheOutcome[]) =>
      outcomes.map(({ originBytes, seconds }) => originBytes / seconds / 1e6);
    const smaller = { to: 'the rate of the smaller', runs: rates(tenth) };
    return [
      ...compared('a tenth of the size', 'MB/s', smaller.runs),
      ...compared('the whole size', 'MB/s', rates(whole), smaller, { atLeast: 0.9 }),
      ...peakMemory('the whole size', whole, maxMemoryMiB({ threads })),
    ];
  },
};

/** Holes cost the origin no disk, and the agent knows nothing of them. A mark in each MiB shows a misplaced block. */
async function sparseFile(scope: Scope, sizeBytes: number): Promise<string> {
  const path = join(await scope.directory(), 'huge.bin');
  const file = await open(path, 'w');
  for (let position = 0; position < sizeBytes; position += MiB) await file.write(`${position}`, position);
  await file.truncate(sizeBytes).finally(() => file.close());
  return sleep(SETTLE_MS, path);
}

async function cacheOf(ask: Ask): Promise<Status['cache']> {
  return (await ask<Status>('/v1/status')).cache;
}

function expectCount(what: string, actual: number, expected: number): void {
  if (actual !== expected) throw new Error(`expected ${expected} ${what}, and found ${actual}`);
}
