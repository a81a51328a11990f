import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { eventually, finish, holding, useDesks, watcherOf } from '../rig.ts';

const desks = useDesks();

async function newDesk() {
  const desk = await desks();
  desk.write('f', 'first');
  return desk;
}

test('the streams, the arguments and the status are the command’s, and nothing is left behind', async () => {
  const desk = await newDesk();
  const command = ['sh', '-c', 'cat - a/b/f; echo "$@" >&2; exit 7', 'sh', '-files', '--json', '--', '$HOME'];
  const child = desk.start(['run', '--dir', 'task', 'f#a/b/f', '--', ...command]);
  child.endInput('input, ');
  expect(await child.exited).toEqual({ status: 7, stdout: 'input, first', stderr: '-files --json -- $HOME\n' });
  await desk.comesToHold();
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
  const desk = await newDesk();
  const exit = await desk.run(...args);
  expect(exit).toMatchObject({ status, stdout: '' });
  expect(exit.stderr).toMatch(status < 128 ? /^dcache-p2p: .*\n$/ : /^$/);
  await eventually(() => expect(fs.existsSync(join(desk.task, 'f'))).toBe(false));
});

test('help and failures in JSON come on standard output', async () => {
  const desk = await newDesk();
  expect(await desk.cli('run', '--help')).toMatchObject({ status: 0, stdout: expect.stringMatching(/^Usage: /) });
  const { status, stdout } = await desk.run('--json', 'missing', '--', 'true');
  expect([status, JSON.parse(stdout).error.code]).toEqual([125, 'NOT_FOUND']);
});

test('a program inside an archive that was not unpacked gets advice on --archives', async () => {
  const desk = await newDesk();
  const { status, stderr } = await desk.run('f#env', '--', 'env/bin/python');
  expect([status, stderr]).toEqual([126, expect.stringMatching(/env is a file.*--archives/)]);
  expect(fs.readdirSync(desk.task)).toEqual([]);
});

test('a program whose interpreter is missing gives 127', async () => {
  const desk = await newDesk();
  desk.write('f', '#!/no/such/shell\n');
  expect((await desk.run('f', '--', './f')).status).toBe(127);
});

test('a command with no resources runs, and needs no agent', async () => {
  const desk = await newDesk();
  const exit = await desk.run('--socket', 'nobody.sock', '--', 'sh', '-c', 'ls -A; cat "$DCACHE_P2P_RESOURCES"');
  expect(exit).toEqual({ status: 0, stdout: '{"resources":[]}', stderr: '' });
});

test('the command finds its programs, modules, jars and list of resources', async () => {
  const desk = await newDesk();
  for (const name of ['z.jar', 'lib/b.jar', 'lib/a.jar']) desk.write(name);
  desk.write('show', '#!/bin/sh\necho "$PWD $PATH $PYTHONPATH $CLASSPATH"; cat "$DCACHE_P2P_RESOURCES"');
  const PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;
  const show = async (env, ...args) => {
    const all = { PATH, PYTHONPATH: undefined, CLASSPATH: undefined, ...env };
    const stdout = await desk.start(['run', '--dir', 'task', 'show', ...args, '--', 'show'], all).output();
    return stdout.replaceAll(desk.task, 'D').split('\n');
  };
  const [paths, json] = await show({}, '-libjars', 'z.jar,lib/*');
  expect(paths).toBe(`D D:${PATH} D .:D/z.jar:D/a.jar:D/b.jar`);
  expect(JSON.parse(json).resources.map(({ link }) => link)).toEqual(['D/show', 'D/z.jar', 'D/a.jar', 'D/b.jar']);
  const [added] = await show({ PYTHONPATH: '/p', CLASSPATH: '/c' }, 'z.jar', '-libjars', 'z.jar');
  expect(added).toBe(`D D:${PATH} D:/p /c:D/z.jar`);
});

test('a run removes neither a link that it found nor what its command put in a link’s place', async () => {
  const desk = await newDesk();
  await desk.fetch('f');
  await desk.run('f', 'f#g', 'f#h', '--', 'sh', '-c', 'rm g; echo mine > g');
  await desk.comesToHold('f', 'g');
});

test('a command may remove its own directory', async () => {
  const desk = await newDesk();
  expect(await desk.run('f', '--', 'rm', '-r', desk.task)).toEqual({ status: 0, stdout: '', stderr: '' });
  expect(fs.existsSync(desk.task)).toBe(false);
});

test('a link is not replaced while a run uses it', async () => {
  const desk = await newDesk();
  const child = await desk.running('f', ...holding('f'));
  desk.write('f', 'second');
  expect(await desk.fetch('f#g', 'f')).toMatchObject({ status: 73, stderr: expect.stringContaining('running task') });
  expect((await desk.fetch('f', '--copy')).status).toBe(73);
  expect((await desk.run('f', '--', 'true')).status).toBe(125);
  expect(await finish(child)).toBe('first');
  await desk.comesToHold();
});

test('of overlapping runs, the last to use a link removes it', async () => {
  const desk = await newDesk();
  const maker = await desk.running('f', 'f#own', ...holding('f'));
  const user = await desk.running('f', ...holding('f'));
  await finish(maker);
  await desk.comesToHold('.dcache-p2p', 'f');
  expect(await finish(user)).toBe('first');
  await desk.comesToHold();
});

test('a link that a fetch has come to rely on outlasts the runs', async () => {
  const desk = await newDesk();
  const maker = await desk.running('f', 'f#g', ...holding('f'));
  const user = await desk.running('f', 'f#g', ...holding('f'));
  await desk.fetch('f');
  await finish(maker);
  await desk.fetch('f#other');
  await finish(user);
  await desk.comesToHold('f', 'other');
});

test('a run whose watcher is killed with it, as by a scheduler, holds no room, and the next task clears up', async () => {
  const desk = await newDesk();
  desk.write('f', 'left by a killed step');
  const child = await desk.running('f#a/b', ...holding('a/b'));
  process.kill(watcherOf(child), 'SIGKILL');
  await finish(child);
  expect(fs.readdirSync(desk.task).sort()).toEqual(['.dcache-p2p', 'a']);
  expect((await desk.json('purge', 'f')).purged).toHaveLength(1);
  expect((await desk.fetch('f#a')).status).toBe(0);
  expect(fs.readdirSync(desk.task)).toEqual(['a']);
});

test('the watcher outlasts the signals with which a scheduler warns a whole job', async () => {
  const desk = await newDesk();
  const child = await desk.running('f', ...holding('f'));
  const watcher = watcherOf(child);
  await eventually(() => expect(fs.readFileSync(`/proc/${watcher}/status`, 'utf8')).toMatch(/SigIgn:.*4a07\n/));
  for (const pid of [watcher, child.pid]) process.kill(pid, 'SIGTERM');
  await desk.comesToHold();
});

test('links stay while something walks the directory, as rm -r does', async () => {
  const desk = await newDesk();
  const child = await desk.running('f', ...holding('f'));
  const watcher = watcherOf(child);
  const walk = fs.opendirSync(desk.task);
  await finish(child);
  // The watcher has become Node, and has had the time that another run's watcher takes to do all its work.
  await eventually(() => expect(fs.readlinkSync(`/proc/${watcher}/exe`)).toBe(fs.realpathSync(process.execPath)));
  const other = await newDesk();
  await other.run('f', '--', 'true');
  await other.comesToHold();
  expect(desk.read('task/f')).toBe('first');
  walk.closeSync();
  await desk.comesToHold();
});

test('a run straight after another may give the same name to something else', async () => {
  const desk = await newDesk();
  const script = 'dcache run --dir task f#a/b -- true; echo new > f; dcache run --dir task f#a -- cat a';
  expect(await desk.shell(script)).toEqual({ status: 0, stdout: 'new\n', stderr: '' });
  await desk.comesToHold();
});

test('a link that takes the place of a fetch’s stays, and holds its entry', async () => {
  const desk = await newDesk();
  await desk.fetch('f');
  desk.write('f', 'in the place of a fetch’s');
  await desk.run('f', '--', 'true');
  await desk.comesToHold('f');
  await desk.cli('purge', 'f');
  expect(desk.read('task/f')).toBe('in the place of a fetch’s');
});

test('ranks that copy into one directory all run, on one copy that they may write to', async () => {
  const desk = await newDesk();
  await desk.shell('mkdir top; touch top/{1..200}; tar -cf t.tar top');
  const command = ['--', 'sh', '-c', 'echo rank >> t/top/1; echo ready; read line; cat f'];
  const ranks = await Promise.all(
    [1, 2, 3, 4].map(() => desk.running('--copy', 'f', '-archives', 't.tar#t', ...command)),
  );
  expect(await Promise.all(ranks.map(finish))).toEqual(Array(4).fill('first'));
  expect(desk.read('task/t/top/1')).toBe('rank\n'.repeat(4));
  await desk.comesToHold('f', 't');
});

test('a later run takes a copy only if it still has the resource’s bytes', async () => {
  const desk = await newDesk();
  const copyRun = () => desk.run('--copy', 'f', '--', 'cat', 'f');
  for (const _ of [1, 2]) expect(await copyRun()).toMatchObject({ status: 0, stdout: 'first' });
  desk.write('task/f', 'mine!');
  expect(await Promise.all([copyRun(), copyRun()])).toMatchObject([{ status: 125 }, { status: 125 }]);
  expect(desk.read('task/f')).toBe('mine!');
});

test('a local file runs under its own name, and is still there afterwards', async () => {
  const desk = await newDesk();
  desk.write('task/mapper.sh', 'echo mapped');
  const script = 'cd task; dcache run -files mapper.sh,../f -- sh mapper.sh';
  expect(await desk.shell(script)).toEqual({ status: 0, stdout: 'mapped\n', stderr: '' });
  await desk.comesToHold('mapper.sh');
});

test('a copy is never its own original', async () => {
  const desk = await newDesk();
  await desk.shell('mkdir -p task/env; cd task; echo mine | tee own env/f a.jar');
  for (const resource of ['own', 'env', '--libjars "./*"']) {
    const run = await desk.shell(`cd task; dcache run --copy ${resource} -- sh -c 'rm -r *'`);
    expect(run).toMatchObject({ status: 125, stderr: expect.stringContaining('is the original') });
    expect(await desk.shell(`cd task; dcache fetch --copy ${resource}`)).toMatchObject({ status: 73 });
  }
  await desk.comesToHold('a.jar', 'env', 'own');
});

test('links go from a directory that is renamed straight after the run', async () => {
  const desk = await newDesk();
  await desk.shell('rm -rf task; dcache run --dir out.tmp f -- touch result; mv out.tmp task');
  await desk.comesToHold('result');
});

test('runs that come and go together always have their links, and leave none', async () => {
  const desk = await newDesk();
  const worker = async () => {
    for (const _ of [1, 2, 3])
      expect(await desk.run('f', 'f#g', '--', 'cat', 'f', 'g')).toEqual({
        status: 0,
        stdout: 'firstfirst',
        stderr: '',
      });
  };
  await Promise.all(Array.from({ length: 8 }, worker));
  await desk.comesToHold();
});

test('a run holds its entries though the link goes', async () => {
  const desk = await newDesk();
  desk.write('f', 'held by a run');
  const child = await desk.running('f', ...holding('../f'));
  fs.unlinkSync(join(desk.task, 'f'));
  expect((await desk.json('purge', 'f')).kept).toHaveLength(1);
  await finish(child);
  expect((await desk.json('purge', 'f')).purged).toHaveLength(1);
});
