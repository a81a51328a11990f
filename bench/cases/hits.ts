/** What a task pays for resources that its node has already: by command, library and socket, and on a busy agent. */
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LockFile } from '../../src/api/lock-file.ts';
import type { Case } from '../case.ts';
import {
  type Ask,
  call,
  command,
  connectTo,
  fetchFrom,
  launched,
  ONE_NODE,
  planLoneAgent,
  repeated,
  smallFiles,
  startEmptyServer,
  startLoneAgent,
  takeTurns,
} from '../contestants/lone-agent.ts';
import { compared, typical, worst } from '../report.ts';
import { chooseTree, pack } from '../rig/archives.ts';
import { createTestFile, GiB, KiB } from '../rig/data.ts';
import { loopbackHosts } from '../rig/host.ts';
import { startNginx } from '../rig/nginx.ts';
import { run } from '../rig/process.ts';
import type { Scope } from '../rig/scope.ts';

const LIBRARY = new URL('../../dist/index.js', import.meta.url).href;
const REQUESTS_PER_RUN = 5000;
const LIBRARY_CALLS_PER_RUN = 500;
const JOB_RESOURCES = 200;
const PYTHON_BYTES = 200e6;
const HIT_PERIOD_MS = 5;
const MAX_P99_MS = 50;
/** In starts of Node. */
const HIT_TARGETS: Record<string, { atMost: number }> = {
  'fetch of a URL': { atMost: 2.2 },
  'run -- true': { atMost: 2.5 },
};
const TIDY_POLL_MS = 50;

export const hit: Case = {
  name: 'hit',
  summary: 'commands whose resources are cached, each into a new directory, against starting Node',
  defaults: { ...ONE_NODE, sizeBytes: KiB, runs: 25 },

  async measure(scope, { sizeBytes, runs, threads }) {
    const { node } = await startLoneAgent(scope, await planLoneAgent(scope, threads));
    const url = await served(scope, sizeBytes);
    const scratch = await scope.directory();
    const tree = join(scratch, 'tree');
    const [archive, lock, jobLock] = [`${tree}.tgz`, `${tree}.lock`, join(scratch, 'job.lock')];
    const job = smallFiles(tree, JOB_RESOURCES, sizeBytes).map(({ uri }) => uri);
    await run(scope, ['tar', '-czf', archive, '-C', tree, '.']);
    await writeFile(lock, await run(scope, node.command('lock', url)));
    await writeFile(jobLock, await run(scope, node.command('lock', ...job)));

    let taskCount = 0;
    const cli = (name: string, ...args: string[]) => command(scope, () => launched(node.command(name, ...args)));
    const task =
      (name: string, ...args: string[]) =>
      async () => {
        const dir = join(node.taskDir, `${++taskCount}`);
        const seconds = await cli(name, '--dir', dir, ...args)();
        // A run's links are removed after it has returned, which must not slow whatever is timed next.
        while (existsSync(join(dir, '.dcache-p2p'))) await sleep(TIDY_POLL_MS, undefined, { signal: scope.signal });
        return seconds;
      };
    const commands = {
      'node -e 0': command(scope, () => ['node', '-e', '0']),
      'fetch of a URL': task('fetch', url),
      'fetch --lock': task('fetch', '--lock', lock),
      'run -- true': task('run', url, '--', 'true'),
      [`fetch of an archive of ${JOB_RESOURCES} files`]: task('fetch', '--archives', archive),
      [`fetch of a directory of ${JOB_RESOURCES} files`]: task('fetch', tree),
      [`fetch --lock of ${JOB_RESOURCES} files`]: task('fetch', '--lock', jobLock),
      'lock of a URL': cli('lock', url),
      'warm of a URL': cli('warm', url),
      status: cli('status'),
    };
    await takeTurns(1, commands);
    const times = await takeTurns(runs, commands);
    const inMs = (seconds: number[] = []) => seconds.map((value) => 1000 * value);
    const floor = { to: 'node -e 0', runs: inMs(times['node -e 0']) };
    return Object.entries(times).flatMap(([name, seconds]) => {
      return compared(name, 'ms', inMs(seconds), name === floor.to ? undefined : floor, HIT_TARGETS[name]);
    });
  },
};

export const socket: Case = {
  name: 'socket',
  summary: 'hits on one kept connection, and through the library, against an empty HTTP server',
  defaults: { ...ONE_NODE, sizeBytes: KiB, runs: 5 },

  async measure(scope, { sizeBytes, runs, threads }) {
    const { node, ask } = await startLoneAgent(scope, await planLoneAgent(scope, threads));
    const askEmpty = await startEmptyServer(scope);
    const byUrl = { resources: [{ uri: await served(scope, sizeBytes), name: 'data' }] };
    const lock = await ask<LockFile>('/v1/lock', byUrl);
    const locked = { resources: lock.resources };
    const library: typeof import('../../src/client/index.ts') = await import(LIBRARY);
    let taskCount = 0;
    const inLibrary = () => library.fetch({ lock, socket: node.socket, dir: join(node.taskDir, `${++taskCount}`) });

    const requests = (work: () => Promise<unknown>, count = REQUESTS_PER_RUN) => repeated(count, call(work));
    const field = {
      empty: requests(() => askEmpty('/v1/fetch', locked)),
      locked: requests(() => fetchFrom('cache', ask, locked)),
      leased: requests(() => fetchFrom('cache', ask, { ...locked, lease: { name: 'job' } })),
      byUrl: requests(() => fetchFrom('cache', ask, byUrl)),
      library: requests(inLibrary, LIBRARY_CALLS_PER_RUN),
    };
    await takeTurns(1, field);
    const times = await takeTurns(runs, field);
    const floor = { to: 'the rate of the empty server', runs: times.empty, inverse: true };
    const fewer = {
      ...floor,
      runs: times.empty.map((seconds) => (seconds * LIBRARY_CALLS_PER_RUN) / REQUESTS_PER_RUN),
    };
    return [
      ...compared(`empty server: ${REQUESTS_PER_RUN} requests`, 's', times.empty),
      ...compared('locked fetches', 's', times.locked, floor, { atLeast: 0.25 }),
      ...compared('locked fetches with a lease', 's', times.leased, floor),
      ...compared('fetches that ask nginx for the version', 's', times.byUrl, floor),
      ...compared(`library: ${LIBRARY_CALLS_PER_RUN} locked fetches, linked`, 's', times.library, fewer),
    ];
  },
};

export const loaded: Case = {
  name: 'loaded',
  summary: 'locked hits while the same agent downloads a file and unpacks an archive, both from loopback',
  defaults: { ...ONE_NODE, sizeBytes: GiB, runs: 3 },

  async measure(scope, settings) {
    const origin = await startNginx(scope, await loopbackHost());
    const file = await createTestFile(scope, settings.sizeBytes);
    const archive = await pack(scope, await chooseTree(scope, { ...settings, sizeBytes: PYTHON_BYTES }), 'fast.tgz');
    const small = [{ uri: await served(scope, KiB), name: 'small' }];
    const [idle, busy]: [number[], number[]] = [[], []];
    for (let round = 0; round < settings.runs; round++) {
      await scope.nested(async (scope) => {
        const { node, agent, ask } = await startLoneAgent(scope, await planLoneAgent(scope, settings.threads));
        const { resources } = await ask<LockFile>('/v1/lock', { resources: small });
        const spare: Ask[] = [];
        // Tasks do not wait for each other, so a hit that finds every connection busy opens another.
        const oneHit = async () => {
          const ask = spare.pop() ?? (await connectTo(scope, node.socket, agent));
          await fetchFrom('cache', ask, { resources });
          spare.push(ask);
        };
        idle.push(await pacedP99Ms(oneHit, sleep(1000)));
        const cold = [
          { uri: (await origin.publish(file.path)).url, name: 'file' },
          { uri: (await origin.publish(archive.path)).url, name: 'tree', kind: 'archive' },
        ];
        const load = fetchFrom('origin', ask, { resources: cold });
        busy.push(await pacedP99Ms(oneHit, load));
      });
    }
    return [...typical('p99 when idle', 'ms', idle), ...worst('p99 under load', 'ms', busy, { atMost: MAX_P99_MS })];
  },
};

/** Hits begin at a steady pace however long earlier ones take, so a stall counts against all that it holds up. */
async function pacedP99Ms(oneHit: () => Promise<void>, until: Promise<unknown>): Promise<number> {
  const hits: Promise<number>[] = [];
  const pace = setInterval(() => {
    const seconds = call(oneHit)();
    seconds.catch(() => {}); // A failure is met below.
    hits.push(seconds);
  }, HIT_PERIOD_MS);
  await until.finally(() => clearInterval(pace));
  const sorted = (await Promise.all(hits)).sort((a, b) => a - b);
  return 1000 * (sorted[Math.floor(0.99 * sorted.length)] ?? Number.NaN);
}

async function served(scope: Scope, sizeBytes: number): Promise<string> {
  const origin = await startNginx(scope, await loopbackHost());
  return (await origin.publish((await createTestFile(scope, sizeBytes)).path)).url;
}

async function loopbackHost() {
  const [host] = await loopbackHosts(1);
  if (!host) throw new Error('found no free port on loopback');
  return host;
}
