import { spawnSync } from 'node:child_process';
import { cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { DCACHE_P2P, startCluster } from '../../bench/rig/cluster.ts';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { Child } from '../../bench/rig/process.ts';
import { Scope } from '../../bench/rig/scope.ts';

const EXAMPLES = fileURLToPath(new URL('../../docs/examples', import.meta.url));
const lacksJava = spawnSync('sh', ['-c', 'command -v javac']).status !== 0;
const scope = new Scope();
let nodes;
let PATH;

beforeAll(async () => {
  ({ nodes } = await startCluster(scope, await loopbackHosts(3)));
  const bin = await scope.directory();
  symlinkSync(DCACHE_P2P[1], join(bin, 'dcache-p2p'));
  PATH = `${bin}:${dirname(process.execPath)}:${process.env.PATH}`;
});
afterAll(() => scope.close());

function on(node, argv, input = '') {
  const child = new Child(scope, argv, { cwd: EXAMPLES, env: { PATH, DCACHE_P2P_SOCKET: node.socket } });
  child.endInput(input);
  return child.output();
}

/** Submits on one node from files that are then removed, and runs each part on a node of its own. */
async function runJob(name) {
  const work = await scope.directory();
  const [submitted, lock] = [join(work, name), join(work, 'job.lock')];
  cpSync(join(EXAMPLES, name), submitted, { recursive: true });
  writeFileSync(lock, await on(nodes[0], [join(submitted, 'submit.sh')]));
  rmSync(submitted, { recursive: true });
  const task = (node, part) =>
    on(
      node,
      [`${name}/task.sh`, lock, join(work, `task-${part}`)],
      readFileSync(join(EXAMPLES, name, `part-${part}.txt`)),
    );
  return (await Promise.all(nodes.slice(1).map(task))).join('').trim().split('\n');
}

test('the word count leaves out the stop words', async () => {
  expect((await runJob('word-count')).join(' ')).toBe(
    'cache holds file task reads file copy file reaches cache every node',
  );
});

test('the join finds its table in the archive', async () => {
  expect(await runJob('map-side-join')).toEqual([
    '1001,Japan,250',
    '1002,France,90',
    '1003,Peru,40',
    '1004,unknown,15',
  ]);
});

test.skipIf(lacksJava && !process.env.CI)('Java loads its classes through --libjars', async () => {
  expect(await runJob('libjars')).toEqual(['coming-from-hadoop', 'one-read-many-nodes']);
});

test('the commands on the examples’ page run as written', async () => {
  const [, script] = /```sh\n(.*?)```/s.exec(readFileSync(join(EXAMPLES, 'README.md'), 'utf8'));
  const counts = await on(nodes[0], ['env', `TMPDIR=${await scope.directory()}`, 'sh', '-ec', script]);
  expect(counts).toMatch(/^ *3 file\n *2 cache\n/);
});
