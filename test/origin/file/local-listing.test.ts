import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { AllowList } from '../../../src/origin/allow-list.ts';
import { failure, originsWith, readAll, readFiles, scratch, signal } from '../harness.ts';

/** Makes files of texts, and symlinks of those that begin with an arrow. The directory to fetch is `d`. */
function given(members, base = scratch()) {
  for (const [path, text] of Object.entries(members)) {
    fs.mkdirSync(dirname(`${base}/${path}`), { recursive: true });
    if (text.startsWith('-> ')) fs.symlinkSync(text.slice(3), `${base}/${path}`);
    else fs.writeFileSync(`${base}/${path}`, text);
  }
  return base;
}

const probe = (base, allow) => originsWith({}, { allow }).probe(`file://${base}/d`, signal);

/** In the notation of `given`. */
async function membersOf({ entries }) {
  const members = {};
  for (const { type, path, target, file } of entries) {
    if (type !== 'directory') members[path] = type === 'file' ? `${await readAll(file)}` : `-> ${target}`;
  }
  return members;
}

test.each([
  ['to a file', { 'd/sub/m': '-> ../../x', x: 'x' }, { 'sub/m': 'x' }],
  ['through a chain', { 'd/m': '-> ../e/y', 'e/y': '-> ../z', z: '-> x', x: 'x' }, { m: 'x' }],
  ['and comes back to a file', { 'd/m': '-> ../d/x', 'd/x': 'x' }, { m: 'x', x: 'x' }],
  ['only by way of another link', { 'd/here': '-> .', 'd/m': '-> here/../x', x: 'x' }, { here: '-> .', m: 'x' }],
  [
    'to a directory, whose own links are judged in turn',
    { 'd/m': '-> ../e/', 'e/a': 'a', 'e/s/in': '-> ../a', 'e/out': '-> ../x', 'e/abs': '-> /no', x: 'x' },
    { 'm/a': 'a', 'm/s/in': '-> ../a', 'm/out': 'x', 'm/abs': '-> /no' },
  ],
  [
    'and has others lead through it',
    { 'd/m': '-> ../e/s', 'd/same': '-> m', 'd/down': '-> m/a', 'd/up': '-> m/../x', 'e/s/a': 'a', 'e/x': 'x' },
    { 'm/a': 'a', same: '-> m', down: '-> m/a', up: 'x' },
  ],
  ['and comes back to a directory', { 'd/s/m': '-> ../../d', 'd/n': '-> ../d/s' }, { 's/m': '-> ..', n: '-> s' }],
  ['into a cycle', { 'd/m': '-> ../e', 'e/to': '-> ../f', 'f/back': '-> ../e' }, { 'm/to/back': '-> ..' }],
])('a link that leaves %s is replaced', async (_, source, expected) => {
  expect(await membersOf(await probe(given(source)))).toEqual(expected);
});

test('links that are absolute or stay inside are kept, even if they dangle or loop', async () => {
  const kept = {
    'a/b/x': 'x',
    deep: '-> a/b',
    climbs: '-> deep/../../a',
    absolute: '-> /',
    beyond: '-> absolute/../../etc',
    dangling: '-> none/../../x',
    loop: '-> loop/../..',
  };
  const base = given(Object.fromEntries(Object.entries(kept).map(([path, text]) => [`d/${path}`, text])));
  expect(await membersOf(await probe(base))).toEqual(kept);
});

test('".." is the real parent of a directory that is named by a link', async () => {
  const base = scratch();
  given({ 'd/m': '-> ../x', 'd/self': '-> ../d', x: 'real' }, `${base}/deep`);
  fs.symlinkSync('deep/d', `${base}/d`);
  fs.writeFileSync(`${base}/x`, 'wrong');
  expect(await membersOf(await probe(base))).toEqual({ m: 'real', self: '-> .' });
});

test.each([
  [{ 'd/m': '-> ../none' }, 'NOT_FOUND', 'leads to nothing'],
  [{ 'd/m': '-> ../x', x: '-> d/m' }, 'NOT_FOUND', 'leads to nothing'],
  [{ 'd/m': '-> ..' }, 'USAGE', 'holds the whole directory'],
  [{ 'd/m': '-> ../fifo' }, 'USAGE', 'FIFO'],
])('%o is refused, and the link is named', async (source, code, words) => {
  const base = given(source);
  execFileSync('mkfifo', [`${base}/fifo`]);
  expect(await failure(probe(base), code)).toMatch(new RegExp(`${base}/d/m .*${words}`));
});

test('the version follows both the link and what it points to', async () => {
  const base = given({ 'd/m': '-> ../x', x: 'one', y: 'two' });
  const retarget = () => execFileSync('ln', ['-sf', '../y', `${base}/d/m`]);
  for (const change of [() => fs.writeFileSync(`${base}/x`, 'new'), retarget, () => fs.rmSync(`${base}/y`)]) {
    const before = await probe(base);
    await readFiles(before);
    change();
    await failure(readFiles(before), 'CHANGED');
  }
});

test('many links are followed by a thread, and two snapshots share the identity of a blob', async () => {
  const names = Array.from({ length: 600 }, (_, n) => `f${n}`).sort();
  const members = names.flatMap((name) => [
    [`d/${name}`, `-> ../blobs/${name}`],
    [`blobs/${name}`, name],
  ]);
  const base = given({ ...Object.fromEntries(members), 'other/d/renamed': '-> ../../blobs/f0' });
  const [listed, other] = [await probe(base), await probe(`${base}/other`)];
  expect(`${await readFiles(listed)}`).toBe(names.join(''));
  expect(other.entries[0].file.identity).toBe(listed.entries[0].file.identity);
});

test('a shared agent follows a link only to what it would give by name', async () => {
  const base = given({
    'd/m': '-> .',
    'ok/x': 'x',
    'ok/closed': '',
    'ok/key': '',
    'ok/sub/on': '-> ../../out/x',
    'out/x': '',
  });
  execFileSync('chmod', ['-R', 'a+rX', base]);
  fs.chmodSync(`${base}/ok/closed`, 0o600);
  const allow = new AllowList([`${base}/d`, `${base}/ok`], [`${base}/ok/key`]);
  const through = (target) => {
    execFileSync('ln', ['-sfn', target, `${base}/d/m`]);
    return probe(base, allow);
  };
  expect(await membersOf(await through('../ok/x'))).toEqual({ m: 'x' });
  const refusals = new Set();
  for (const target of ['../out/x', '../out', '../out/none', '../ok/key']) {
    refusals.add(await failure(through(target), 'FORBIDDEN'));
  }
  // Nothing tells what exists outside.
  expect(refusals.size).toBe(1);
  for (const target of ['../ok/closed', '../ok/sub']) await failure(through(target), 'FORBIDDEN');
});

test('in a copy made from the listing, every path gives what the kernel finds in the source', async () => {
  const segments = fc.tuple(
    fc.constantFrom('.', '..', '..', '../..', 'k/..', 'l/..'),
    fc.constantFrom('.', 'd', 'e', 's', 'd/s', 'e/s'),
    fc.constantFrom('.', 'x', 'k', 'l'),
  );
  const links = ['d/k', 'd/l', 'd/s/k', 'd/s/l', 'e/k', 'e/s/l'];
  const files = Object.fromEntries(['x', 'd/x', 'd/s/x', 'e/x', 'e/s/x'].map((path) => [path, path]));
  const steps = ['', 'k/', 'l/', 's/'];
  const paths = steps.flatMap((a) => steps.flatMap((b) => ['x', 'k', 'l'].map((name) => a + b + name)));
  const found = (root) =>
    paths.map((path) => {
      const isFile = fs.existsSync(`${root}/${path}`) && fs.statSync(`${root}/${path}`).isFile();
      return isFile ? fs.readFileSync(`${root}/${path}`, 'utf8') : fs.existsSync(`${root}/${path}`);
    });
  const base = given(files, `${scratch()}/1/2/3/4/5/6/7/8`);
  const origins = originsWith();
  let replacedCount = 0;
  const copyMatches = async (targets) => {
    for (const link of links) fs.rmSync(`${base}/${link}`, { force: true });
    for (const [index, link] of links.entries()) fs.symlinkSync(targets[index].join('/'), `${base}/${link}`);
    const isUsable = (link) => fs.existsSync(link) && !`${base}/`.startsWith(`${fs.realpathSync.native(link)}/`);
    for (let round = 0; round < links.length; round++) {
      for (const link of links) if (!isUsable(`${base}/${link}`)) fs.rmSync(`${base}/${link}`, { force: true });
    }
    const listed = await origins.probe(`file://${base}/d`, signal);
    const copy = given(await membersOf(listed));
    replacedCount += listed.entries.filter(({ type, path }) => type !== 'symlink' && /[kl]$/.test(path)).length;
    expect(found(copy)).toEqual(found(`${base}/d`));
  };
  await fc.assert(fc.asyncProperty(fc.tuple(...links.map(() => segments)), copyMatches), { seed: 1, numRuns: 80 });
  expect(replacedCount).toBeGreaterThan(10);
});
