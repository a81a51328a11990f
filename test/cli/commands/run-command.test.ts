import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { eventually, finish, useWorkspaces, waitingCommand, watcherOf } from '../rig.ts';

const workspaces = useWorkspaces();

async function newWorkspace() {
  const workspace = await workspaces();
  workspace.write('f', 'first');
  return workspace;
}

test('the streams, the arguments and the status are the command’s, and nothing is left behind', async () => {
  const workspace = await newWorkspace();
  const command = ['sh', '-c', 'cat - a/b/f; echo "$@" >&2; exit 7', 'sh', '-files', '--json', '--', '$HOME'];
  const child = workspace.start(['run', '--dir', 'task', 'f#a/b/f', '--', ...command]);
  child.endInput('input, ');
  expect(await child.exited).toEqual({ status: 7, stdout: 'input, first', stderr: '-files --json -- $HOME\n' });
  await workspace.untilTaskHas();
});

test.each([
  [125, ['missing', '--', 'true']],
  [125, ['f', '--nonsense', '--', 'true']],
  [125, ['f']],
  [125, ['--libjars', 'f#a:b.jar', '--', 'true']],
  [126, ['f', '--', '../f']],
  [126, ['f', '--', '/']],
  [127, ['f', '--', 'no-such-program']],
  [127, ['f', '--', './no-such-program']],
  [127, ['--', 'no-such-program']],
  [128 + 11, ['f', '--', 'sh', '-c', 'ulimit -c 0; kill -SEGV $$']],
  [128 + 13, ['f', '--', 'sh', '-c', 'kill -PIPE $$']],
  [128 + 15, ['f', '--', 'sh', '-c', 'kill -TERM $$']],
])('exits %i, given %j', async (status, args) => {
  const workspace = await newWorkspace();
  const exit = await workspace.run(...args);
  expect(exit).toMatchObject({ status, stdout: '' });
  expect(exit.stderr).toMatch(status < 128 ? /^dcache-p2p: .*\n$/ : /^$/);
  await eventually(() => expect(fs.existsSync(join(workspace.task, 'f'))).toBe(false));
});

test('help and failures in JSON come on standard output', async () => {
  const workspace = await newWorkspace();
  expect(await workspace.cli('run', '--help')).toMatchObject({ status: 0, stdout: expect.stringMatching(/^Usage: /) });
  const { status, stdout } = await workspace.run('--json', 'missing', '--', 'true');
  expect([status, JSON.parse(stdout).error.code]).toEqual([125, 'NOT_FOUND']);
});

test('a program inside an archive that was not unpacked gets advice on --archives', async () => {
  const workspace = await newWorkspace();
  const { status, stderr } = await workspace.run('f#env', '--', 'env/bin/python');
  expect([status, stderr]).toEqual([126, expect.stringMatching(/env is a file.*--archives/)]);
  expect(fs.readdirSync(workspace.task)).toEqual([]);
});

test('a program whose interpreter is missing gives 127', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', '#!/no/such/shell\n');
  expect((await workspace.run('f', '--', './f')).status).toBe(127);
});

test('a command with no resources runs, and needs no agent', async () => {
  const workspace = await newWorkspace();
  const exit = await workspace.run('--socket', 'nobody.sock', '--', 'sh', '-c', 'ls -A; cat "$DCACHE_P2P_RESOURCES"');
  expect(exit).toEqual({ status: 0, stdout: '{"resources":[]}', stderr: '' });
});

test('the command finds its programs, modules, jars and list of resources', async () => {
  const workspace = await newWorkspace();
  for (const name of ['z.jar', 'lib/b.jar', 'lib/a.jar']) workspace.write(name);
  workspace.write('show', '#!/bin/sh\necho "$PWD $PATH $PYTHONPATH $CLASSPATH"; cat "$DCACHE_P2P_RESOURCES"');
  const PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;
  const show = async (env, ...args) => {
    const all = { PATH, PYTHONPATH: undefined, CLASSPATH: undefined, ...env };
    const stdout = await workspace.start(['run', '--dir', 'task', 'show', ...args, '--', 'show'], all).output();
    return stdout.replaceAll(workspace.task, 'D').split('\n');
  };
  const [paths, json] = await show({}, '-libjars', 'z.jar,lib/*');
  expect(paths).toBe(`D D:${PATH} D .:D/z.jar:D/a.jar:D/b.jar`);
  expect(JSON.parse(json).resources.map(({ link }) => link)).toEqual(['D/show', 'D/z.jar', 'D/a.jar', 'D/b.jar']);
  const [added] = await show({ PYTHONPATH: '/p', CLASSPATH: '/c' }, 'z.jar', '-libjars', 'z.jar');
  expect(added).toBe(`D D:${PATH} D:/p /c:D/z.jar`);
});

test('a run removes neither a link that it found nor what its command put in a link’s place', async () => {
  const workspace = await newWorkspace();
  await workspace.fetch('f');
  await workspace.run('f', 'f#g', 'f#h', '--', 'sh', '-c', 'rm g; echo mine > g');
  await workspace.untilTaskHas('f', 'g');
});

test('a command may remove its own directory', async () => {
  const workspace = await newWorkspace();
  expect(await workspace.run('f', '--', 'rm', '-r', workspace.task)).toEqual({ status: 0, stdout: '', stderr: '' });
  expect(fs.existsSync(workspace.task)).toBe(false);
});

test('a link is not replaced while a run uses it', async () => {
  const workspace = await newWorkspace();
  const child = await workspace.running('f', ...waitingCommand('f'));
  workspace.write('f', 'second');
  expect(await workspace.fetch('f#g', 'f')).toMatchObject({
    status: 73,
    stderr: expect.stringContaining('running task'),
  });
  expect((await workspace.fetch('f', '--copy')).status).toBe(73);
  expect((await workspace.run('f', '--', 'true')).status).toBe(125);
  expect(await finish(child)).toBe('first');
  await workspace.untilTaskHas();
});

test('of overlapping runs, the last to use a link removes it', async () => {
  const workspace = await newWorkspace();
  const maker = await workspace.running('f', 'f#own', ...waitingCommand('f'));
  const user = await workspace.running('f', ...waitingCommand('f'));
  await finish(maker);
  await workspace.untilTaskHas('.dcache-p2p', 'f');
  expect(await finish(user)).toBe('first');
  await workspace.untilTaskHas();
});

test('a link that a fetch has come to rely on outlasts the runs', async () => {
  const workspace = await newWorkspace();
  const maker = await workspace.running('f', 'f#g', ...waitingCommand('f'));
  const user = await workspace.running('f', 'f#g', ...waitingCommand('f'));
  await workspace.fetch('f');
  await finish(maker);
  await workspace.fetch('f#other');
  await finish(user);
  await workspace.untilTaskHas('f', 'other');
});

test('a run whose watcher is killed with it, as by a scheduler, prevents no eviction, and the next task cleans up', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'left by a killed step');
  const child = await workspace.running('f#a/b', ...waitingCommand('a/b'));
  process.kill(watcherOf(child), 'SIGKILL');
  await finish(child);
  expect(fs.readdirSync(workspace.task).sort()).toEqual(['.dcache-p2p', 'a']);
  expect((await workspace.json('purge', 'f')).purged).toHaveLength(1);
  expect((await workspace.fetch('f#a')).status).toBe(0);
  expect(fs.readdirSync(workspace.task)).toEqual(['a']);
});

test('the watcher outlasts the signals with which a scheduler warns a whole job', async () => {
  const workspace = await newWorkspace();
  const child = await workspace.running('f', ...waitingCommand('f'));
  const watcher = watcherOf(child);
  await eventually(() => expect(fs.readFileSync(`/proc/${watcher}/status`, 'utf8')).toMatch(/SigIgn:.*4a07\n/));
  for (const pid of [watcher, child.pid]) process.kill(pid, 'SIGTERM');
  await workspace.untilTaskHas();
});

test('links stay while something walks the directory, as rm -r does', async () => {
  const workspace = await newWorkspace();
  const child = await workspace.running('f', ...waitingCommand('f'));
  const watcher = watcherOf(child);
  const walk = fs.opendirSync(workspace.task);
  await finish(child);
  // The watcher has become Node, and has had the time that another run's watcher takes to do all its work.
  await eventually(() => expect(fs.readlinkSync(`/proc/${watcher}/exe`)).toBe(fs.realpathSync(process.execPath)));
  const other = await newWorkspace();
  await other.run('f', '--', 'true');
  await other.untilTaskHas();
  expect(workspace.read('task/f')).toBe('first');
  walk.closeSync();
  await workspace.untilTaskHas();
});

test('a run straight after another may give the same name to something else', async () => {
  const workspace = await newWorkspace();
  const script = 'dcache run --dir task f#a/b -- true; echo new > f; dcache run --dir task f#a -- cat a';
  expect(await workspace.shell(script)).toEqual({ status: 0, stdout: 'new\n', stderr: '' });
  await workspace.untilTaskHas();
});

test('a link that takes the place of a fetch’s stays, and keeps its entry from eviction', async () => {
  const workspace = await newWorkspace();
  await workspace.fetch('f');
  workspace.write('f', 'in the place of a fetch’s');
  await workspace.run('f', '--', 'true');
  await workspace.untilTaskHas('f');
  await workspace.cli('purge', 'f');
  expect(workspace.read('task/f')).toBe('in the place of a fetch’s');
});

test('ranks that copy into one directory all run, on one copy that they may write to', async () => {
  const workspace = await newWorkspace();
  await workspace.shell('mkdir top; touch top/{1..200}; tar -cf t.tar top');
  const command = ['--', 'sh', '-c', 'echo rank >> t/top/1; echo ready; read line; cat f'];
  const ranks = await Promise.all(
    [1, 2, 3, 4].map(() => workspace.running('--copy', 'f', '-archives', 't.tar#t', ...command)),
  );
  expect(await Promise.all(ranks.map(finish))).toEqual(Array(4).fill('first'));
  expect(workspace.read('task/t/top/1')).toBe('rank\n'.repeat(4));
  await workspace.untilTaskHas('f', 't');
});

test('a later run takes a copy only if it still has the resource’s bytes', async () => {
  const workspace = await newWorkspace();
  const copyRun = () => workspace.run('--copy', 'f', '--', 'cat', 'f');
  for (const _ of [1, 2]) expect(await copyRun()).toMatchObject({ status: 0, stdout: 'first' });
  workspace.write('task/f', 'mine!');
  expect(await Promise.all([copyRun(), copyRun()])).toMatchObject([{ status: 125 }, { status: 125 }]);
  expect(workspace.read('task/f')).toBe('mine!');
});

test('a local file runs under its own name, and is still there afterwards', async () => {
  const workspace = await newWorkspace();
  workspace.write('task/mapper.sh', 'echo mapped');
  const script = 'cd task; dcache run -files mapper.sh,../f -- sh mapper.sh';
  expect(await workspace.shell(script)).toEqual({ status: 0, stdout: 'mapped\n', stderr: '' });
  await workspace.untilTaskHas('mapper.sh');
});

test('a copy cannot take the name of its original', async () => {
  const workspace = await newWorkspace();
  await workspace.shell('mkdir -p task/env; cd task; echo mine | tee own env/f a.jar');
  for (const resource of ['own', 'env', '--libjars "./*"']) {
    const run = await workspace.shell(`cd task; dcache run --copy ${resource} -- sh -c 'rm -r *'`);
    expect(run).toMatchObject({ status: 125, stderr: expect.stringContaining('is the original') });
    expect(await workspace.shell(`cd task; dcache fetch --copy ${resource}`)).toMatchObject({ status: 73 });
  }
  await workspace.untilTaskHas('a.jar', 'env', 'own');
});

test('links are removed from a directory that is renamed straight after the run', async () => {
  const workspace = await newWorkspace();
  await workspace.shell('rm -rf task; dcache run --dir out.tmp f -- touch result; mv out.tmp task');
  await workspace.untilTaskHas('result');
});

test('runs that come and go together always have their links, and leave none', async () => {
  const workspace = await newWorkspace();
  const worker = async () => {
    for (const _ of [1, 2, 3])
      expect(await workspace.run('f', 'f#g', '--', 'cat', 'f', 'g')).toEqual({
        status: 0,
        stdout: 'firstfirst',
        stderr: '',
      });
  };
  await Promise.all(Array.from({ length: 8 }, worker));
  await workspace.untilTaskHas();
});

test('a run keeps its entries from eviction even if its link is removed', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'held by a run');
  const child = await workspace.running('f', ...waitingCommand('../f'));
  fs.unlinkSync(join(workspace.task, 'f'));
  expect((await workspace.json('purge', 'f')).kept).toHaveLength(1);
  await finish(child);
  expect((await workspace.json('purge', 'f')).purged).toHaveLength(1);
});
