import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DCACHE_P2P } from '../../bench/rig/cluster.ts';
import { processStart } from '../../src/model/process-id.ts';
import { eventually, finish, holding, useDesks } from './rig.ts';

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
  expect(fs.readdirSync(desk.task)).toEqual([]);
});

test.each([
  [125, ['missing', '--', 'true']],
  [125, ['f', '--nonsense', '--', 'true']],
  [125, ['f']],
  [125, ['--libjars', 'f#a:b.jar', '--', 'true']],
  [126, ['f', '--', '../f']],
  [127, ['f', '--', 'no-such-program']],
  [128 + 11, ['f', '--', 'sh', '-c', 'ulimit -c 0; kill -SEGV $$']],
  [128 + 13, ['f', '--', 'sh', '-c', 'kill -PIPE $$']],
  [128 + 15, ['f', '--', 'sh', '-c', 'kill -TERM $$']],
])('exits %i, given %j', async (status, args) => {
  const desk = await newDesk();
  const exit = await desk.run(...args);
  expect(exit).toMatchObject({ status, stdout: '' });
  expect(exit.stderr).toMatch(status < 128 ? /^dcache-p2p: .*\n$/ : /^$/);
  expect(fs.existsSync(join(desk.task, 'f'))).toBe(false);
});

const SIGNALS = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2'];
const NAMES_SIGNALS = `for (const name of ${JSON.stringify(SIGNALS)}) process.on(name, () => console.log(name));
  process.stdin.on('data', (line) => /end/.test(line) && process.exit()); console.log('ready', process.ppid);`;

test('signals go to the command, which may survive them', async () => {
  const child = (await newDesk()).start(['run', '--dir', 'task', 'f', '--', process.execPath, '-e', NAMES_SIGNALS]);
  await child.nextLine();
  for (const signal of SIGNALS) {
    child.kill(signal);
    expect(await child.nextLine()).toBe(signal);
  }
  expect(await finish(child)).toBe('');
});

test('on a terminal, Ctrl-C comes once, and so does a SIGINT that was sent to run alone', async () => {
  const desk = await newDesk();
  desk.write('names.cjs', NAMES_SIGNALS);
  const env = { NODE: DCACHE_P2P[0], CLI: DCACHE_P2P[1], SHELL: '/bin/sh' };
  const line = 'stty -echo; exec "$NODE" "$CLI" run --quiet --dir task names.cjs -- "$NODE" names.cjs';
  const terminal = desk.spawn(['script', '-qec', line, '/dev/null'], { ...env, NO_COLOR: '1' });
  const next = async () => (await terminal.nextLine()).trim();
  const pid = Number((await next()).split(' ')[1]);
  process.kill(pid, 'SIGINT');
  expect(await next()).toBe('SIGINT');
  terminal.sendLine('\x03');
  expect(await next()).toBe('SIGINT');
  // Signals are passed on in order, so a second SIGINT would come before the answer to this.
  process.kill(pid, 'SIGQUIT');
  expect(await next()).toBe('SIGQUIT');
  expect(await finish(terminal)).toBe('');
});

test('the command finds its programs, modules, jars and list of resources', async () => {
  const desk = await newDesk();
  for (const name of ['z.jar', 'lib/b.jar', 'lib/a.jar']) desk.write(name);
  desk.write('show', '#!/bin/sh\necho "$PWD $PATH $PYTHONPATH $CLASSPATH"; cat "$DCACHE_P2P_RESOURCES"');
  const show = async (env, ...args) => {
    const all = { PATH: '/usr/bin:/bin', PYTHONPATH: undefined, CLASSPATH: undefined, ...env };
    const stdout = await desk.start(['run', '--dir', 'task', 'show', ...args, '--', 'show'], all).output();
    return stdout.replaceAll(desk.task, 'D').split('\n');
  };
  const [paths, json] = await show({}, '-libjars', 'z.jar,lib/*');
  expect(paths).toBe('D D:/usr/bin:/bin D .:D/z.jar:D/a.jar:D/b.jar');
  expect(JSON.parse(json).resources.map(({ link }) => link)).toEqual(['D/show', 'D/z.jar', 'D/a.jar', 'D/b.jar']);
  const [added] = await show({ PYTHONPATH: '/p', CLASSPATH: '/c' }, 'z.jar', '-libjars', 'z.jar');
  expect(added).toBe('D D:/usr/bin:/bin D:/p /c:D/z.jar');
});

test('a run removes neither a link that it found nor what its command put in a link’s place', async () => {
  const desk = await newDesk();
  await desk.fetch('f');
  await desk.run('f', 'f#g', 'f#h', '--', 'sh', '-c', 'rm g; echo mine > g');
  expect(fs.readdirSync(desk.task).sort()).toEqual(['f', 'g']);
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
  expect(fs.readdirSync(desk.task)).toEqual([]);
});

test('of overlapping runs, the last to use a link removes it', async () => {
  const desk = await newDesk();
  const maker = await desk.running('f', 'f#own', ...holding('f'));
  const user = await desk.running('f', ...holding('f'));
  await finish(maker);
  expect(fs.readdirSync(desk.task).sort()).toEqual(['.dcache-p2p', 'f']);
  expect(await finish(user)).toBe('first');
  expect(fs.readdirSync(desk.task)).toEqual([]);
});

test('a link that a fetch has come to rely on outlasts the runs', async () => {
  const desk = await newDesk();
  const maker = await desk.running('f', 'f#g', ...holding('f'));
  const user = await desk.running('f', 'f#g', ...holding('f'));
  await desk.fetch('f');
  await finish(maker);
  await desk.fetch('f#other');
  await finish(user);
  expect(fs.readdirSync(desk.task).sort()).toEqual(['f', 'other']);
});

test('a killed run’s command keeps its link, and once that has ended nothing is in the way', async () => {
  const desk = await newDesk();
  const maker = await desk.running('f', ...holding('f'));
  const killed = await desk.running('f', '--', 'sh', '-c', 'echo ready; echo $$; exec sleep 60');
  const orphan = Number(await killed.nextLine());
  try {
    const notices = () =>
      fs.readdirSync(join(desk.task, '.dcache-p2p')).map((name) => desk.read(`task/.dcache-p2p/${name}`));
    await eventually(() => expect(notices().join()).toContain(`"pid":${orphan},`));
    killed.kill('SIGKILL');
    await finish(maker);
    expect(desk.read('task/f')).toBe('first');
    desk.write('f', 'second');
    expect((await desk.fetch('f')).status).toBe(73);
  } finally {
    process.kill(orphan, 'SIGKILL');
  }
  await eventually(() => expect(processStart(orphan)).toBeUndefined());
  expect((await desk.fetch('f')).status).toBe(0);
  expect([fs.readdirSync(desk.task), desk.read('task/f')]).toEqual([['f'], 'second']);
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
  expect(fs.readdirSync(desk.task)).toEqual([]);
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
