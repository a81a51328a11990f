import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test, vi } from 'vitest';
import { eventually, finish, LAUNCHER, useWorkspaces, waitingCommand } from '../cli/rig.ts';

const workspaces = useWorkspaces({ shareAgent: false });

test.each([
  [2, [], ['mpi_hello']],
  [4, ['--copy'], ['mpi_hello', 'number']],
])('%i ranks of an MPICH program find each other under run %j', async (ranks, options, left) => {
  const workspace = await workspaces();
  await workspace.startAgent();
  workspace.write('number', '21');
  workspace.write('task/mpi_hello');
  const source = fileURLToPath(new URL('mpi_hello.c', import.meta.url));
  await workspace.spawn(['mpicc.mpich', '-o', 'task/mpi_hello', source]).output();
  const run = [LAUNCHER, 'run', '--dir', 'task', ...options, 'number', '--', './mpi_hello', 'number'];
  // A network of its own keeps the ranks on loopback.
  const alone = ['unshare', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh'];
  const job = workspace.spawn([...alone, 'mpiexec.mpich', '-hosts', '127.0.0.1', '-n', `${ranks}`, ...run]);
  expect(await job.output()).toBe(`${ranks} ranks, sum ${21 * ranks}\n`);
  await workspace.untilTaskHas(...left);
});

test('in a container, a run holds its entries through a restart of the agent, renews that hold, and ends it', async () => {
  const workspace = await workspaces();
  const agent = await workspace.startAgent();
  workspace.write('f', 'contained');
  const container = ['unshare', '--pid', '--mount-proc', '--fork', '--kill-child', 'sh', '-c', '"$@"; read line', 'sh'];
  const child = workspace.spawn([...container, LAUNCHER, 'run', '--dir', 'task', 'f', ...waitingCommand('f')]);
  await child.nextLine();
  agent.kill('SIGKILL');
  await agent.exited;
  await workspace.startAgent();
  const { kept } = await workspace.json('purge');
  expect(kept).toMatchObject([{ leases: [expect.stringMatching(/^run /)] }]);

  const leases = async () => (await workspace.json('ls')).entries[0].leases;
  const notice = () => workspace.shell('stat -c %y task/.dcache-p2p/*.run');
  const posted = await notice();
  await workspace.json('release', '--lease', kept[0].leases[0]);
  expect(await leases()).toEqual([]);
  await vi.waitFor(async () => expect(await leases()).toEqual(kept[0].leases), { timeout: 60_000, interval: 1000 });
  expect(await notice()).not.toEqual(posted);

  child.sendLine();
  await workspace.untilTaskHas();
  await eventually(async () => expect(await leases()).toEqual([]));
  expect(await finish(child)).toBe('contained');
});

const asInit = ['unshare', '--pid', '--mount-proc', '--fork', '--kill-child', LAUNCHER, 'run', '--dir', 'task'];

test("as a container's first process, run gives its command no children, and has cleared up when it ends", async () => {
  const workspace = await workspaces();
  await workspace.startAgent();
  workspace.write('f', 'contained');
  const reapAll = 'import os\ntry:\n  while True: os.wait()\nexcept ChildProcessError: print("none")';
  expect(await workspace.spawn([...asInit, 'f', '--', 'python3', '-c', reapAll]).output()).toBe('none\n');
  expect(readdirSync(workspace.task)).toEqual([]);
});

test("as a container's first process, a fetch ends on SIGTERM", async () => {
  const workspace = await workspaces();
  await workspace.startAgent();
  const origin = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => origin.close().closeAllConnections());
  await once(origin, 'listening');
  const child = workspace.spawn([...asInit, `http://127.0.0.1:${origin.address().port}/f`, '--', 'true']);
  await once(origin, 'request');
  process.kill(Number(readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8')), 'SIGTERM');
  expect(await child.exited).toMatchObject({ status: 143 });
});
