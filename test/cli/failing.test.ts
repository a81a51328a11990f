import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { noise } from '../materialize/builders.ts';
import { useDesks } from './rig.ts';

const desks = useDesks();

/** Copies of half a million empty files, which take far longer to make than any test lets them run. */
async function slowCopy(command = 'fetch') {
  const desk = await desks();
  await desk.shell('mkdir tree && touch tree/{1..1000} && tar -cf tree.tar tree && dcache warm --archives tree.tar');
  const names = ['--archives', Array.from({ length: 500 }, (_, index) => `tree.tar#copy${index}`).join()];
  fs.mkdirSync(desk.task);
  const left = () => fs.readdirSync(desk.task);
  const start = async (...options) => {
    const child = desk.start([
      command,
      '--copy',
      '--dir',
      'task',
      ...options,
      ...names,
      ...(command === 'run' ? ['--', 'true'] : []),
    ]);
    await child.until('a temporary copy', async () => left().some((name) => name.startsWith('.dcache-p2p-')));
    return child;
  };
  return { desk, left, start };
}

test('--copy gives up at its time limit, and leaves nothing', async () => {
  const { left, start } = await slowCopy();
  const { status, stderr } = await (await start('--timeout', '1.5s')).exited;
  expect([status, left()], stderr).toEqual([75, []]);
  expect(stderr).toContain('waiting for its links or copies');
});

test.each(['fetch', 'run'])(
  'a %s that is interrupted while it copies dies of the signal, and leaves nothing',
  async (command) => {
    const { left, start } = await slowCopy(command);
    const child = await start();
    child.kill('SIGTERM');
    expect([(await child.exited).status, left()]).toEqual([128 + 15, []]);
  },
);

test.each([[[]], [['--copy']]])('the temporary files of a killed copy go at the next fetch %j', async (options) => {
  const { desk, left, start } = await slowCopy();
  const child = await start();
  child.kill('SIGKILL');
  await child.exited;
  fs.writeFileSync(join(desk.dir, 'large'), noise(17 * 1024 * 1024));
  expect(left().length).toBeGreaterThan(1);
  expect((await desk.fetch('large', ...options)).status).toBe(0);
  expect(left()).toEqual(['large']);
  expect(fs.readFileSync(join(desk.task, 'large')).equals(fs.readFileSync(join(desk.dir, 'large')))).toBe(true);
});

test('a fetch or a run that cannot make its links adds nothing to its lease, and takes nothing from it', async () => {
  const desk = await desks();
  desk.write('earlier');
  desk.write('later');
  await desk.fetch('earlier', '--lease', 'job');
  // Only the agent's reply shows that this link is not one of the cache's.
  fs.symlinkSync('elsewhere', join(desk.task, 'later'));
  expect((await desk.fetch('later', '--lease', 'job')).status).toBe(73);
  expect((await desk.run('later', '--lease', 'job', '--', 'true')).status).toBe(125);
  const { entries } = await desk.json('ls');
  const leasesOf = (name) => entries.find(({ uris }) => uris[0].endsWith(name)).leases;
  expect([leasesOf('earlier'), leasesOf('later')]).toEqual([expect.arrayContaining(['job']), []]);
});

test.each([
  [['--peers', 'node1'], 'needs --key-file'],
  [['--allow', '/data'], 'needs --share-group'],
  [['--share-group', 'staff'], 'needs --allow'],
])('service unit refuses %j, as the agent would', async (options, problem) => {
  const { status, stdout, stderr } = await (await desks()).cli('service', 'unit', ...options);
  expect([status, stdout, stderr]).toEqual([78, '', expect.stringContaining(problem)]);
});
