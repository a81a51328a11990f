import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, isAbsolute, join } from 'node:path';
import { expect, test } from 'vitest';
import { useDesks } from '../rig.ts';

const newDesk = useDesks();

test('links are absolute, end in the file’s own name, and are printed', async () => {
  const desk = await newDesk();
  desk.write('a,b c.txt', 'one');
  desk.write('tree/leaf', 'two');
  const args = ['a,b c.txt', 'a,b c.txt', '--files', `file://${desk.dir}/a%2Cb%20c.txt#x/y%23z,tree/`];
  const links = ['a,b c.txt', 'x/y#z', 'tree'].map((name) => join(desk.task, name));
  const printed = { status: 0, stdout: `${links.join('\n')}\n`, stderr: '' };
  expect(await desk.fetch(...args)).toEqual(printed);
  expect(await desk.fetch(...args)).toEqual(printed);
  const targets = links.map((link) => fs.readlinkSync(link));
  expect(targets.every(isAbsolute)).toBe(true);
  expect(targets.map((target) => basename(target))).toEqual(['a,b c.txt', 'a,b c.txt', 'tree']);
  expect([desk.read('task/x/y#z'), desk.read('task/tree/leaf')]).toEqual(['one', 'two']);
  expect(fs.readdirSync(desk.task).sort()).toEqual(['a,b c.txt', 'tree', 'x']);
});

test('every Hadoop spelling works, and only an archive is unpacked', async () => {
  const desk = await newDesk();
  desk.write('top/leaf');
  await desk.shell('tar -czf t.bin top');
  const kinds = {
    file: ['--files', '-files', '-file', '-cacheFile', '-cache', '--cache'],
    archive: ['--archives', '-archives', '-cacheArchive', '-cache-archive', '--cache-archive'],
    libjar: ['--libjars', '-libjars'],
  };
  const args = Object.values(kinds).flatMap((flags) => flags.flatMap((flag) => [flag, `t.bin#${flag}`]));
  const { resources } = await desk.json('fetch', '--dir', 'task', ...args);
  const expected = Object.entries(kinds).flatMap(([kind, flags]) => flags.map((name) => ({ kind, name })));
  expect(resources).toMatchObject(expected);
  for (const { kind, link } of resources) expect(fs.existsSync(join(link, 'top/leaf'))).toBe(kind === 'archive');
});

test('the JSON has the promised fields', async () => {
  const desk = await newDesk();
  const uri = `file://${desk.write('f', 'fresh bytes')}`;
  const [first] = (await desk.json('fetch', '--dir', 'task', 'f')).resources;
  const link = join(desk.task, 'f');
  const fields = { uri, name: 'f', link, path: fs.readlinkSync(link), kind: 'file', sizeBytes: 11, source: 'origin' };
  expect(first).toMatchObject({ ...fields, cid: expect.stringMatching(/^baf/) });
  const again = await desk.start(['fetch', '--dir', 'task', 'f'], { DCACHE_P2P_JSON: '1' }).output();
  expect(JSON.parse(again).resources[0].source).toBe('cache');
});

test.each([
  [64, 'USAGE', ['good', 'other#good']],
  [64, 'USAGE', ['good', 'other#sha256=12']],
  [64, 'USAGE', ['good', 'other#../up']],
  [64, 'USAGE', ['good', '--timeout', '5']],
  [64, 'USAGE', ['good', '--ttl', '5s']],
  [64, 'USAGE', ['good', '--nonsense']],
  [64, 'USAGE', []],
  [65, 'DIGEST_MISMATCH', ['good', `other#sha256=${'0'.repeat(64)}`]],
  [65, 'BAD_ARCHIVE', ['good', '--archives', 'other']],
  [66, 'NOT_FOUND', ['good', 'missing']],
  [66, 'NOT_FOUND', ['good', '--lock', 'missing']],
])('exits %i with %s and makes no link, given %j', async (status, code, args) => {
  const desk = await newDesk();
  desk.write('good');
  desk.write('other');
  const exit = await desk.fetch('--json', ...args);
  expect(exit.status).toBe(status);
  const { error } = JSON.parse(exit.stdout);
  expect(error).toMatchObject({ code, retryable: false });
  expect(exit.stderr).toBe(`dcache-p2p: ${error.message}\n`);
  expect(fs.existsSync(desk.task) ? fs.readdirSync(desk.task) : []).toEqual([]);
});

test.each([
  ['a file', 'echo mine > task/x', 'x'],
  ['a directory', 'mkdir task/x', 'x'],
  ['a link of the user’s', 'ln -s ../tree/leaf task/x', 'x'],
  ['a file where a directory must be', 'echo mine > task/x', 'x/y'],
  ['a broken link where a directory must be', 'ln -s nowhere task/x', 'x/y'],
  ['a cached tree where a directory must be', 'dcache fetch --dir task tree#x', 'x/y'],
])('%s is left alone, and no other link is made', async (_, setUp, name) => {
  const desk = await newDesk();
  desk.write('f');
  desk.write('tree/leaf');
  await desk.shell(`mkdir task; ${setUp}`);
  const before = fs.lstatSync(join(desk.task, 'x'));
  expect((await desk.fetch('f#new/first', `f#${name}`)).status).toBe(73);
  expect(fs.readdirSync(desk.task)).toEqual(['x']);
  expect(fs.lstatSync(join(desk.task, 'x'))).toMatchObject({ ino: before.ino, ctimeMs: before.ctimeMs });
});

test.each([
  ['a file', 'f'],
  ['a file by its URI', 'file://$PWD/f'],
  ['a file with its digest', 'f#sha256=$(sha256sum < f | head -c 64)'],
  ['a link of the user’s', 'alias'],
  ['a directory', 'tree/'],
  ['a file in a directory', 'tree/a.jar#tree/a.jar'],
  ['the jars of a directory', '-libjars "tree/*#tree"'],
  ['a lock', '--lock <(cd ..; dcache lock task/f task/tree)'],
  ['a lock of versions', '--lock <(dcache lock --no-read f tree)'],
  ['a lock from where the files had another path', '--lock <(cp -r . ../far; dcache lock ../far/f ../far/tree)'],
])('%s is there already under its own name, and is left as it is', async (_, args) => {
  const desk = await newDesk();
  desk.write('task/f');
  desk.write('task/tree/a.jar');
  const look = 'find . -mindepth 1 -printf "%p %y %i %m\\n" | sort';
  const before = await desk.shell(`cd task; ln -s f alias; ${look}`);
  const { status, stdout, stderr } = await desk.shell(`cd task; dcache fetch ${args}`);
  expect([status, stdout], stderr).toEqual([0, expect.stringContaining(`${desk.task}/`)]);
  expect(await desk.shell(`cd task; ${look}`)).toEqual(before);
});

test.each([
  [73, 'printf F > f'],
  [73, 'printf A > tree/a'],
  [73, 'touch tree/new'],
  [73, 'mv tree/a tree/b'],
  [0, 'mkdir tree/__pycache__; touch f'],
])('a lock beside its own files exits %i after %s', async (status, change) => {
  const desk = await newDesk();
  desk.write('f', 'f');
  desk.write('tree/a', 'a');
  const exit = await desk.shell(`dcache lock f tree > job.lock; ${change}; dcache fetch --lock job.lock`);
  expect(exit).toMatchObject({ status, stderr: expect.stringMatching(status ? /differs from its lock/ : /^$/) });
});

test('an archive is not taken for its own tree', async () => {
  const desk = await newDesk();
  expect((await desk.shell('touch f; tar -cf t.tar f; dcache fetch --archives t.tar')).status).toBe(73);
});

test('a link to an older version is replaced', async () => {
  const desk = await newDesk();
  desk.write('f', 'old');
  await desk.fetch('f');
  desk.write('f', 'new');
  const sha256 = createHash('sha256').update('new').digest('hex');
  expect((await desk.fetch(`f#sha256=${sha256}`)).status).toBe(0);
  expect(desk.read('task/f')).toBe('new');
  expect(fs.readdirSync(desk.task)).toEqual(['f']);
});

test('".." after a link leads where the shell would go', async () => {
  const desk = await newDesk();
  desk.write('f', 'wrong');
  desk.write('far/f', 'right');
  await desk.shell('mkdir far/away; ln -s far/away near; dcache fetch near/../f --dir near/../task');
  expect(desk.read('far/task/f')).toBe('right');
});

test('copies are writable, independent, and hold nothing', async () => {
  const desk = await newDesk();
  desk.write('top/leaf', 'to be copied');
  await desk.shell('ln -s leaf top/alias; tar -cf t.tar top; dcache fetch --dir task top/leaf');
  const { resources } = await desk.json('fetch', '--dir', 'task', '--copy', 'top/leaf', '--archives', 't.tar#t');
  for (const name of ['leaf', 't', 't/top', 't/top/leaf']) {
    const stats = fs.lstatSync(join(desk.task, name));
    expect([stats.isSymbolicLink(), stats.mode & 0o200]).toEqual([false, 0o200]);
  }
  desk.write('task/t/top/leaf', 'changed');
  expect(desk.read('task/t/top/alias')).toBe('changed');
  expect(fs.readFileSync(join(resources[1].path, 'top/leaf'), 'utf8')).toBe('to be copied');
  const { entries } = await desk.json('ls');
  expect(resources.map(({ cid }) => entries.find((entry) => entry.cid === cid).inUse)).toEqual([false, false]);
  expect((await desk.fetch('--copy', 'top/leaf')).status).toBe(73);
});

test('DIR/* may be fetched again into the directory that its #NAME made', async () => {
  const desk = await newDesk();
  for (const name of ['b.jar', 'a.jar', 'notes.txt', 'deep/c.jar']) desk.write(`jars/${name}`);
  const stdout = `${desk.task}/lib/a.jar\n${desk.task}/lib/b.jar\n`;
  for (const _ of [1, 2]) expect(await desk.fetch('-libjars', 'jars/*#lib')).toMatchObject({ status: 0, stdout });
});

test('a lock gives its own bytes after the file has changed', async () => {
  const desk = await newDesk();
  desk.write('f', 'as submitted');
  await desk.shell('dcache lock f#g > job.lock');
  desk.write('f', 'later');
  await desk.fetch('--lock', 'job.lock');
  expect(desk.read('task/g')).toBe('as submitted');
});

test('a lease holds an entry against a purge until it is released', async () => {
  const desk = await newDesk();
  desk.write('f', 'leased');
  await desk.fetch('f', '--lease', 'job');
  fs.rmSync(desk.task, { recursive: true });
  expect((await desk.cli('purge', 'f')).stdout).toContain('held by job');
  for (const _ of [1, 2]) expect(await desk.cli('release', '--lease', 'job')).toMatchObject({ status: 0, stdout: '' });
  expect((await desk.json('purge', 'f')).purged).toHaveLength(1);
});

test('a flag beats its variable, and a variable that is empty or false is not set', async () => {
  const desk = await newDesk();
  desk.write('f');
  const env = { DCACHE_P2P_TIMEOUT: 'soon', DCACHE_P2P_MAX_AGE: '', DCACHE_P2P_COPY: 'false' };
  expect((await desk.start(['fetch', '--dir', 'task', 'f'], env).exited).status).toBe(78);
  await desk.start(['fetch', '--dir', 'task', 'f', '--timeout', '1m'], env).output();
  expect(fs.lstatSync(join(desk.task, 'f')).isSymbolicLink()).toBe(true);
});

test('a bad value is a usage error in a flag, and a configuration error in a variable', async () => {
  const desk = await newDesk();
  expect((await desk.cli('ls', '--timeout', 'soon')).status).toBe(64);
  expect((await desk.start(['ls'], { DCACHE_P2P_TIMEOUT: 'soon' }).exited).status).toBe(78);
});

test('output that cannot be written is a failure, unless its reader has merely gone', async () => {
  const desk = await newDesk();
  desk.write('f');
  expect(await desk.shell('dcache lock f > /dev/full')).toMatchObject({
    status: 73,
    stderr: expect.stringMatching(/^dcache-p2p: cannot write the output.*\n$/),
  });
  expect(await desk.shell('set -o pipefail; dcache lock f | true')).toMatchObject({ status: 0, stderr: '' });
});

test('a name cannot steer the terminal', async () => {
  const { stderr } = await (await newDesk()).fetch('--lock', 'a\x1b[2Jb');
  expect(stderr).toContain('a\\x1b[2Jb');
  expect(stderr).not.toContain('\x1b');
});

test('keygen writes a private file, and never overwrites', async () => {
  const desk = await newDesk();
  await desk.shell('umask 0; dcache keygen key');
  const key = desk.read('key');
  expect(fs.statSync(join(desk.dir, 'key')).mode & 0o777).toBe(0o600);
  expect((await desk.cli('keygen', 'key')).status).toBe(73);
  expect(desk.read('key')).toBe(key);
});
