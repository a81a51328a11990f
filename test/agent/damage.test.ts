import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { Child } from '../../bench/rig/process.ts';
import { noise, tarOf } from '../materialize/builders.ts';
import { cluster, directoryOf, eventually, expectBytes, MiB, origin, overwrite, single } from './rig.ts';

/** Changes every record of the stopped agent's journal. */
function editEntries(node, edit) {
  const path = join(node.cacheDir, 'v1/entries.jsonl');
  const records = fs
    .readFileSync(path, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  fs.writeFileSync(path, records.map(([cid, entry]) => `\n${JSON.stringify([cid, edit(entry)])}`).join(''));
}

/** Damages a file so that its stamp does not show it, as a failing disk or a power cut would. */
async function rot(node, path, changes = {}) {
  await node.kill();
  overwrite(path, 'rot');
  const { ino, size, mtimeNs, ctimeNs } = fs.statSync(path, { bigint: true });
  editEntries(node, (entry) =>
    path.includes(entry.cid) ? { ...entry, stamp: `${ino}:${size}:${mtimeNs}:${ctimeNs}`, ...changes } : entry,
  );
}

test('a file that was altered or deleted on disk is fetched again, and older links work again', async () => {
  const [node, server, bytes] = [await single(), await origin(), noise(MiB)];
  const [url, twin] = [server.put('a.bin', bytes), server.put('twin.bin', bytes)];
  const [{ path }, other] = [await node.fetch(url), await node.fetch(twin)];
  for (const damage of [() => overwrite(path, 'x'), () => fs.rmSync(path)]) {
    damage();
    const again = await node.fetch(url);
    expect(again.source).toBe('origin');
    for (const link of [again.link, other.link]) expectBytes(link, bytes);
  }
  // A task's own hard link changes the stamp and not the bytes.
  fs.linkSync(path, `${other.link}.hard`);
  expect(await node.fetch(url)).toMatchObject({ source: 'cache' });
});

test('a tree that was altered is unpacked again, and one whose archive was damaged stays for its task', async () => {
  const [node, server] = [await single(), await origin()];
  const url = server.put('env.tar', tarOf([{ name: 'lib/a', content: 'right' }]));
  const { link } = await node.fetch('--archives', url);
  overwrite(join(link, 'lib/a'), 'wrong');
  await node.kill();
  await node.start();
  expect(await node.fetch('--archives', url)).toMatchObject({ source: 'cache' });
  expectBytes(join(link, 'lib/a'), 'right');

  const { ino } = fs.statSync(join(link, 'lib/a'));
  overwrite((await node.fetch(url)).path, 'x');
  expect(await node.fetch('--archives', url)).toMatchObject({ source: 'origin' });
  expect(fs.statSync(join(link, 'lib/a')).ino).toBe(ino);
});

test('after a power cut, what was never synced is hashed before it is used', async () => {
  const [node, server] = [await single(), await origin()];
  const [lostUrl, keptUrl] = [server.put('lost', noise(MiB, 1)), server.put('kept', noise(MiB, 2))];
  const [lost] = [await node.fetch(lostUrl), await node.fetch(keptUrl)];
  await rot(node, lost.path);
  editEntries(node, (entry) => ({ ...entry, unsyncedBootId: 'an earlier boot' }));
  fs.appendFileSync(join(node.cacheDir, 'v1/entries.jsonl'), '\n["torn",{"cid\0\0\0');
  await node.start();
  expect(await node.fetch(keptUrl)).toMatchObject({ source: 'cache' });
  expect(await node.fetch(lostUrl)).toMatchObject({ source: 'origin' });
  expectBytes(lost.link, noise(MiB, 1));
});

test('verify finds damage that size and times do not show, and --repair restores it from a peer', async () => {
  const [a, b] = await cluster(2);
  const root = await directoryOf({ big: noise(MiB), small: 'x' });
  await a.fetch(root);
  const { link } = await b.fetch(root);
  fs.rmSync(join(root, 'big'));
  expect(await b.ask('/v1/verify', {})).toMatchObject({ checkedCount: 2, damaged: [] });
  const { cid } = (await b.cli('ls')).entries.find(({ sizeBytes }) => sizeBytes === MiB);
  await rot(b, join(b.cacheDir, 'v1/files', cid, 'big'));
  await b.start(2);

  expect(await b.cli('verify')).toMatchObject({ status: 65 });
  expect((await b.ask('/v1/verify', {})).damaged).toMatchObject([{ cid, outcome: 'found' }, { outcome: 'found' }]);
  expect((await b.cli('verify', '--repair')).damaged).toMatchObject([{ outcome: 'restored' }, { outcome: 'restored' }]);
  expectBytes(join(link, 'big'), noise(MiB));
  expect(await b.cli('verify')).toMatchObject({ status: 0, damaged: [] });
});

test('a disk that refuses a write fails that fetch, and the agent lives on', async () => {
  const [node, server] = [await single([], ['prlimit', `--fsize=${MiB + 1000}`]), await origin()];
  const { status, error } = await node.tryFetch(server.put('big.bin', noise(3 * MiB)));
  expect([status, error.message]).toEqual([73, expect.stringMatching(/big\.bin.*EFBIG/)]);
  expect([await node.usedBytes(), node.scratch()]).toEqual([0, []]);
  expectBytes((await node.fetch(server.put('small', 'fits'))).link, 'fits');
});

test.each(['SIGKILL', 'SIGTERM'])('after %s, an agent resumes from the blocks that it can verify', async (signal) => {
  const [node, server, bytes] = [await single(), await origin(), noise(12 * MiB)];
  server.pauseAt = 11 * MiB;
  const fetching = node.tryFetch(server.put('a.bin', bytes));
  const partial = () =>
    join(node.cacheDir, 'v1/scratch', node.scratch().find((name) => name.endsWith('.manifest')) ?? 'none');
  await eventually(() => fs.statSync(partial(), { throwIfNoEntry: false })?.size ?? 0).toBeGreaterThan(0);
  await node.kill(signal);
  const file = fs.openSync(join(partial().replace('.manifest', ''), 'a.bin'), 'r+');
  fs.writeSync(file, 'torn', 5 * MiB + 1);
  fs.closeSync(file);
  server.pauseAt = Infinity;
  await node.start();

  const { resources } = await fetching;
  expect(resources[0].bytesFrom).toEqual({ origin: 7 * MiB });
  expectBytes(resources[0].link, bytes);
  expect([await node.usedBytes(), node.scratch()]).toEqual([(await node.cli('ls')).entries[0].diskBytes, []]);
});

test("Python's own caches are no damage, and a tree that is replaced stays under a task that works in it", async () => {
  const [node, server] = [await single(), await origin()];
  const url = server.put('env.tar', tarOf([{ name: 'lib/a.py', content: 'right' }]));
  const task = node.spawn(
    'run',
    '--dir',
    node.newDir(),
    '--archives',
    url,
    '--',
    'sh',
    '-c',
    'cd env.tar/lib; pwd -P; read x; ls',
  );
  const lib = await task.nextLine();
  const { ino } = fs.statSync(lib);
  fs.chmodSync(lib, 0o755);
  fs.mkdirSync(join(lib, '__pycache__'));
  fs.writeFileSync(join(lib, '__pycache__/a.pyc'), 'compiled');
  fs.chmodSync(lib, 0o555);
  await node.fetch('--archives', url);
  expect(fs.statSync(lib).ino).toBe(ino);

  overwrite(join(lib, 'a.py'), 'wrong');
  expectBytes(join((await node.fetch('--archives', url)).link, 'lib/a.py'), 'right');
  await node.cli('purge');
  task.sendLine();
  expect(await task.output()).toContain('a.py');
  fs.rmSync(node.place.taskDir, { recursive: true });
  await node.cli('purge');
  expect([await node.usedBytes(), node.scratch()]).toEqual([0, []]);
});

test('an agent whose cache is deleted stops, so that it can be started afresh', async () => {
  const node = await single();
  fs.rmSync(node.cacheDir, { recursive: true });
  expect(await node.agent.exited).toMatchObject({ status: 74, stderr: expect.stringContaining('was deleted') });
});

test('a holder that cannot read its copy for a peer checks it, and drops it', async () => {
  const [[a, b], server] = [await cluster(2), await origin()];
  const url = server.put('a', noise(MiB));
  const { cid } = await a.fetch(url);
  fs.rmSync(join(a.cacheDir, 'v1/manifests', cid));
  expectBytes((await b.fetch(url)).link, noise(MiB));
  await eventually(() => a.agent.stderr).toContain('dropping a cached file');
});

/** An agent, and tasks that each fetch one archive and then write a file into its tree, as root could. */
async function dirtyTasks(agentArgs = []) {
  const [node, server] = [await single(agentArgs), await origin()];
  const uri = server.put('env.tar', tarOf([{ name: 'a', content: noise(MiB) }]));
  const start = async () => {
    const dir = await directoryOf({});
    const { resources, error } = await node.ask('/v1/fetch', {
      resources: [{ uri, name: 'env', kind: 'archive' }],
      dir,
    });
    if (error) return { error };
    const [{ path, link }] = resources;
    fs.symlinkSync(path, link);
    fs.chmodSync(path, 0o755);
    fs.writeFileSync(join(path, 'output'), dirname(link));
    // A tree that was checked within the last millisecond is trusted.
    await eventually(async () => (await node.ask('/v1/verify', {})).damaged).toHaveLength(1);
    return { dir, link, end: () => fs.rmSync(link) };
  };
  /** The tasks whose replaced trees are still there, once the agent has looked at the leases and ended its deletions. */
  const replaced = async () => {
    await node.ask('/v1/purge', { uris: ['http://nothing.invalid/'] });
    return node
      .scratch()
      .map((name) => fs.readFileSync(join(node.cacheDir, 'v1/scratch', name, 'env.tar/output'), 'utf8'));
  };
  return { node, start, replaced };
}

test('a replaced tree goes when its own task has, however long others run, and survives a restart until then', async () => {
  const { node, start, replaced } = await dirtyTasks(['--quota', '5.5MiB']);
  const long = await start();
  let previous = await start();
  for (let n = 0; n < 4; n++) {
    const next = await start();
    expect(next.error).toBeUndefined();
    expect((await replaced()).sort()).toEqual([long.dir, previous.dir].sort());
    previous.end();
    previous = next;
  }
  expect(await replaced()).toEqual([long.dir]);
  await node.kill();
  await node.start();
  expect(await replaced()).toEqual([long.dir]);
  expect((await node.cli('ls')).entries).toMatchObject([{ diskBytes: await node.usedBytes() }]);
  long.end();
  expect(await replaced()).toEqual([]);
});

test('replaced trees that fill the quota are named as the cause', async () => {
  const { start } = await dirtyTasks(['--quota', '4.5MiB']);
  for (let n = 0; n < 3; n++) await start();
  expect((await start()).error.message).toContain('replaced or damaged trees that tasks still use (2.02 MiB)');
});

test('a replaced tree stays while an older task has its working directory there', async () => {
  const { node, start, replaced } = await dirtyTasks();
  const [first, second] = [await start(), await start()];
  const shell = new Child(node.scope, ['sh', '-c', 'echo in; read x'], { cwd: first.link });
  await shell.nextLine();
  await start();
  second.end();
  expect(await replaced()).toContain(second.dir);
  shell.sendLine();
  await shell.exited;
  expect(await replaced()).toEqual([first.dir]);
});
