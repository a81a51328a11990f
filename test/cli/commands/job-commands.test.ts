import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, isAbsolute, join } from 'node:path';
import { expect, test } from 'vitest';
import { useWorkspaces } from '../rig.ts';

const newWorkspace = useWorkspaces();

test('links are absolute, end in the file’s own name, and are printed', async () => {
  const workspace = await newWorkspace();
  workspace.write('a,b c.txt', 'one');
  workspace.write('tree/leaf', 'two');
  const args = ['a,b c.txt', 'a,b c.txt', '--files', `file://${workspace.dir}/a%2Cb%20c.txt#x/y%23z,tree/`];
  const links = ['a,b c.txt', 'x/y#z', 'tree'].map((name) => join(workspace.task, name));
  const printed = { status: 0, stdout: `${links.join('\n')}\n`, stderr: '' };
  expect(await workspace.fetch(...args)).toEqual(printed);
  expect(await workspace.fetch(...args)).toEqual(printed);
  const targets = links.map((link) => fs.readlinkSync(link));
  expect(targets.every(isAbsolute)).toBe(true);
  expect(targets.map((target) => basename(target))).toEqual(['a,b c.txt', 'a,b c.txt', 'tree']);
  expect([workspace.read('task/x/y#z'), workspace.read('task/tree/leaf')]).toEqual(['one', 'two']);
  expect(fs.readdirSync(workspace.task).sort()).toEqual(['a,b c.txt', 'tree', 'x']);
});

test('every Hadoop spelling works, and only an archive is unpacked', async () => {
  const workspace = await newWorkspace();
  workspace.write('top/leaf');
  await workspace.shell('tar -czf t.bin top');
  const kinds = {
    file: ['--files', '-files', '-file', '-cacheFile', '-cache', '--cache'],
    archive: ['--archives', '-archives', '-cacheArchive', '-cache-archive', '--cache-archive'],
    libjar: ['--libjars', '-libjars'],
  };
  const args = Object.values(kinds).flatMap((flags) => flags.flatMap((flag) => [flag, `t.bin#${flag}`]));
  const { resources } = await workspace.json('fetch', '--dir', 'task', ...args);
  const expected = Object.entries(kinds).flatMap(([kind, flags]) => flags.map((name) => ({ kind, name })));
  expect(resources).toMatchObject(expected);
  for (const { kind, link } of resources) expect(fs.existsSync(join(link, 'top/leaf'))).toBe(kind === 'archive');
});

test('the JSON has the promised fields', async () => {
  const workspace = await newWorkspace();
  const uri = `file://${workspace.write('f', 'fresh bytes')}`;
  const [first] = (await workspace.json('fetch', '--dir', 'task', 'f')).resources;
  const link = join(workspace.task, 'f');
  const fields = { uri, name: 'f', link, path: fs.readlinkSync(link), kind: 'file', sizeBytes: 11, source: 'origin' };
  expect(first).toMatchObject({ ...fields, cid: expect.stringMatching(/^baf/) });
  const again = await workspace.start(['fetch', '--dir', 'task', 'f'], { DCACHE_P2P_JSON: '1' }).output();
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
  const workspace = await newWorkspace();
  workspace.write('good');
  workspace.write('other');
  const exit = await workspace.fetch('--json', ...args);
  expect(exit.status).toBe(status);
  const { error } = JSON.parse(exit.stdout);
  expect(error).toMatchObject({ code, retryable: false });
  expect(exit.stderr).toBe(`dcache-p2p: ${error.message}\n`);
  expect(fs.existsSync(workspace.task) ? fs.readdirSync(workspace.task) : []).toEqual([]);
});

test.each([
  ['a file', 'echo mine > task/x', 'x'],
  ['a directory', 'mkdir task/x', 'x'],
  ['a link of the user’s', 'ln -s ../tree/leaf task/x', 'x'],
  ['a file where a directory must be', 'echo mine > task/x', 'x/y'],
  ['a broken link where a directory must be', 'ln -s nowhere task/x', 'x/y'],
  ['a cached tree where a directory must be', 'dcache fetch --dir task tree#x', 'x/y'],
])('%s is left alone, and no other link is made', async (_, setUp, name) => {
  const workspace = await newWorkspace();
  workspace.write('f');
  workspace.write('tree/leaf');
  await workspace.shell(`mkdir task; ${setUp}`);
  const before = fs.lstatSync(join(workspace.task, 'x'));
  expect((await workspace.fetch('f#new/first', `f#${name}`)).status).toBe(73);
  expect(fs.readdirSync(workspace.task)).toEqual(['x']);
  expect(fs.lstatSync(join(workspace.task, 'x'))).toMatchObject({ ino: before.ino, ctimeMs: before.ctimeMs });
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
])('%s already has its link’s name, and is left as it is', async (_, args) => {
  const workspace = await newWorkspace();
  workspace.write('task/f');
  workspace.write('task/tree/a.jar');
  const look = 'find . -mindepth 1 -printf "%p %y %i %m\\n" | sort';
  const before = await workspace.shell(`cd task; ln -s f alias; ${look}`);
  const { status, stdout, stderr } = await workspace.shell(`cd task; dcache fetch ${args}`);
  expect([status, stdout], stderr).toEqual([0, expect.stringContaining(`${workspace.task}/`)]);
  expect(await workspace.shell(`cd task; ${look}`)).toEqual(before);
});

test.each([
  [73, 'printf F > f'],
  [73, 'printf A > tree/a'],
  [73, 'touch tree/new'],
  [73, 'mv tree/a tree/b'],
  [0, 'mkdir tree/__pycache__; touch f'],
])('a lock beside its own files exits %i after %s', async (status, change) => {
  const workspace = await newWorkspace();
  workspace.write('f', 'f');
  workspace.write('tree/a', 'a');
  const exit = await workspace.shell(`dcache lock f tree > job.lock; ${change}; dcache fetch --lock job.lock`);
  expect(exit).toMatchObject({ status, stderr: expect.stringMatching(status ? /differs from its lock/ : /^$/) });
});

test('an archive is not taken for its own tree', async () => {
  const workspace = await newWorkspace();
  expect((await workspace.shell('touch f; tar -cf t.tar f; dcache fetch --archives t.tar')).status).toBe(73);
});

test('a link to an older version is replaced', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'old');
  await workspace.fetch('f');
  workspace.write('f', 'new');
  const sha256 = createHash('sha256').update('new').digest('hex');
  expect((await workspace.fetch(`f#sha256=${sha256}`)).status).toBe(0);
  expect(workspace.read('task/f')).toBe('new');
  expect(fs.readdirSync(workspace.task)).toEqual(['f']);
});

test('".." after a link leads where the shell would go', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'wrong');
  workspace.write('far/f', 'right');
  await workspace.shell('mkdir far/away; ln -s far/away near; dcache fetch near/../f --dir near/../task');
  expect(workspace.read('far/task/f')).toBe('right');
});

test('copies are writable and independent, and do not prevent eviction', async () => {
  const workspace = await newWorkspace();
  workspace.write('top/leaf', 'to be copied');
  await workspace.shell('ln -s leaf top/alias; tar -cf t.tar top; dcache fetch --dir task top/leaf');
  const { resources } = await workspace.json('fetch', '--dir', 'task', '--copy', 'top/leaf', '--archives', 't.tar#t');
  for (const name of ['leaf', 't', 't/top', 't/top/leaf']) {
    const stats = fs.lstatSync(join(workspace.task, name));
    expect([stats.isSymbolicLink(), stats.mode & 0o200]).toEqual([false, 0o200]);
  }
  workspace.write('task/t/top/leaf', 'changed');
  expect(workspace.read('task/t/top/alias')).toBe('changed');
  expect(fs.readFileSync(join(resources[1].path, 'top/leaf'), 'utf8')).toBe('to be copied');
  const { entries } = await workspace.json('ls');
  expect(resources.map(({ cid }) => entries.find((entry) => entry.cid === cid).inUse)).toEqual([false, false]);
  expect((await workspace.fetch('--copy', 'top/leaf')).status).toBe(73);
});

test('DIR/* may be fetched again into the directory that its #NAME made', async () => {
  const workspace = await newWorkspace();
  for (const name of ['b.jar', 'a.jar', 'notes.txt', 'deep/c.jar']) workspace.write(`jars/${name}`);
  const stdout = `${workspace.task}/lib/a.jar\n${workspace.task}/lib/b.jar\n`;
  for (const _ of [1, 2]) expect(await workspace.fetch('-libjars', 'jars/*#lib')).toMatchObject({ status: 0, stdout });
});

test('a lock gives its own bytes after the file has changed', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'as submitted');
  await workspace.shell('dcache lock f#g > job.lock');
  workspace.write('f', 'later');
  await workspace.fetch('--lock', 'job.lock');
  expect(workspace.read('task/g')).toBe('as submitted');
});

test('a lease protects an entry from a purge until it is released', async () => {
  const workspace = await newWorkspace();
  workspace.write('f', 'leased');
  await workspace.fetch('f', '--lease', 'job');
  fs.rmSync(workspace.task, { recursive: true });
  expect((await workspace.cli('purge', 'f')).stdout).toContain('held by job');
  for (const _ of [1, 2])
    expect(await workspace.cli('release', '--lease', 'job')).toMatchObject({ status: 0, stdout: '' });
  expect((await workspace.json('purge', 'f')).purged).toHaveLength(1);
});

test('a fetch or a run that cannot make its links adds nothing to its lease, and takes nothing from it', async () => {
  const workspace = await newWorkspace();
  workspace.write('earlier');
  workspace.write('later');
  await workspace.fetch('earlier', '--lease', 'job');
  // Only the agent's reply shows that this link is not one of the cache's.
  fs.symlinkSync('elsewhere', join(workspace.task, 'later'));
  expect((await workspace.fetch('later', '--lease', 'job')).status).toBe(73);
  expect((await workspace.run('later', '--lease', 'job', '--', 'true')).status).toBe(125);
  const { entries } = await workspace.json('ls');
  const leasesOf = (name) => entries.find(({ uris }) => uris[0].endsWith(name)).leases;
  expect([leasesOf('earlier'), leasesOf('later')]).toEqual([expect.arrayContaining(['job']), []]);
});

test('a flag overrides its variable, and a variable that is empty or false is not set', async () => {
  const workspace = await newWorkspace();
  workspace.write('f');
  const env = { DCACHE_P2P_TIMEOUT: 'soon', DCACHE_P2P_MAX_AGE: '', DCACHE_P2P_COPY: 'false' };
  expect((await workspace.start(['fetch', '--dir', 'task', 'f'], env).exited).status).toBe(78);
  await workspace.start(['fetch', '--dir', 'task', 'f', '--timeout', '1m'], env).output();
  expect(fs.lstatSync(join(workspace.task, 'f')).isSymbolicLink()).toBe(true);
});

test('a bad value is a usage error in a flag, and a configuration error in a variable', async () => {
  const workspace = await newWorkspace();
  expect((await workspace.cli('ls', '--timeout', 'soon')).status).toBe(64);
  expect((await workspace.start(['ls'], { DCACHE_P2P_TIMEOUT: 'soon' }).exited).status).toBe(78);
});

test('output that cannot be written is a failure, unless its reader has merely gone', async () => {
  const workspace = await newWorkspace();
  workspace.write('f');
  expect(await workspace.shell('dcache lock f > /dev/full')).toMatchObject({
    status: 73,
    stderr: expect.stringMatching(/^dcache-p2p: cannot write the output.*\n$/),
  });
  expect(await workspace.shell('set -o pipefail; dcache lock f | true')).toMatchObject({ status: 0, stderr: '' });
});

test('a name cannot control the terminal', async () => {
  const { stderr } = await (await newWorkspace()).fetch('--lock', 'a\x1b[2Jb');
  expect(stderr).toContain('a\\x1b[2Jb');
  expect(stderr).not.toContain('\x1b');
});

test('keygen writes a private file, and never overwrites', async () => {
  const workspace = await newWorkspace();
  await workspace.shell('umask 0; dcache keygen key');
  const key = workspace.read('key');
  expect(fs.statSync(join(workspace.dir, 'key')).mode & 0o777).toBe(0o600);
  expect((await workspace.cli('keygen', 'key')).status).toBe(73);
  expect(workspace.read('key')).toBe(key);
});
