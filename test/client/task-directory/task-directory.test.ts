import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { linkForFetch, linkForRun, makeLinks } from '../../../src/client/task-directory/links.ts';
import { TaskDirectory } from '../../../src/client/task-directory/task-directory.ts';
import { networkFileSystemOf } from '../../../src/os/network-file-system.ts';
import { processIdOf } from '../../../src/os/process-id.ts';
import { useWorkspaces } from '../../cli/rig.ts';

vi.mock('../../../src/os/network-file-system.ts');
const ME = processIdOf(process.pid);
const workspaces = useWorkspaces({ shareAgent: false });

async function setUp() {
  const workspace = await workspaces();
  const directory = TaskDirectory.open(workspace.task);
  const placement = (version, ...names) => ({
    directory,
    cacheDir: join(workspace.dir, 'cache'),
    resources: names.map((name) => ({
      name,
      link: join(workspace.task, name),
      path: workspace.write(`cache/v1/${version}`, version),
    })),
  });
  return { workspace, placement, directory, markers: directory.markers };
}

test('a failure midway undoes new links, new directories and replacements', async () => {
  const { workspace, placement } = await setUp();
  await linkForFetch(placement('old', 'a', 'b'));
  const guard = ({ name }, replace) => {
    if (name === 'b') throw new Error(`refused, with a ${workspace.read('task/a')}`);
    replace();
  };
  expect(() => makeLinks(placement('new', 'a', 'x/y/z', 'b'), guard)).toThrow('refused, with a new');
  expect([fs.readdirSync(workspace.task).sort(), workspace.read('task/a')]).toEqual([['a', 'b'], 'old']);
});

test('a target that cannot be opened, as in a container, fails and names the mount', async () => {
  const { workspace, placement } = await setUp();
  const unmounted = placement('one', 'a');
  fs.rmSync(unmounted.cacheDir, { recursive: true });
  await expect(linkForFetch(unmounted)).rejects.toThrow(`must mount ${unmounted.cacheDir}`);
  expect(fs.readdirSync(workspace.task)).toEqual([]);
});

test.each(['fetch', 'run'])('a %s waits for a removal that has begun, and makes the link again', async (method) => {
  const { workspace, placement, markers } = await setUp();
  const wanted = placement('one', 'a');
  await linkForFetch(wanted);
  const change = markers.write('changing', wanted.resources);
  const arrival = method === 'fetch' ? linkForFetch(wanted) : linkForRun(wanted, ME);
  await sleep(20);
  fs.unlinkSync(join(workspace.task, 'a'));
  markers.remove([change]);
  await arrival;
  expect(workspace.read('task/a')).toBe('one');
});

test('a run on another node counts for as long as it renews its marker', async ({ onTestFinished }) => {
  const { workspace, placement, directory } = await setUp();
  const old = placement('old', 'a');
  const marker = await linkForRun(old, ME);
  const foreign = join(dirname(marker), 'far.run');
  fs.writeFileSync(foreign, JSON.stringify({ resources: old.resources, owner: { place: 'another boot', pid: 1 } }));
  directory.endRun(marker);
  const renewal = setInterval(() => fs.utimesSync(foreign, new Date(), new Date()), 20);
  const refused = linkForFetch(placement('new', 'a')).finally(() => clearInterval(renewal));
  await expect(refused).rejects.toMatchObject({ code: 'NAME_TAKEN' });

  // Its marker is fresh, but nobody renews it. Each look at the clock is now 20 seconds later.
  let nowMs = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => (nowMs += 20_000));
  onTestFinished(() => clock.mockRestore());
  await linkForFetch(placement('new', 'a'));
  expect([fs.readdirSync(workspace.task), workspace.read('task/a')]).toEqual([['a'], 'new']);
});

test('a run whose marker cannot be read may be using any link', async () => {
  const { workspace, placement, directory } = await setUp();
  const marker = await linkForRun(placement('one', 'a'), ME);
  workspace.write('task/.dcache-p2p/other.run', 'no JSON');
  directory.endRun(marker);
  expect(workspace.read('task/a')).toBe('one');
});

test('on a network file system a run leaves its links', async ({ onTestFinished }) => {
  const { workspace, placement, directory } = await setUp();
  networkFileSystemOf.mockReturnValue('NFS');
  onTestFinished(() => networkFileSystemOf.mockReset());
  directory.endRun(await linkForRun(placement('one', 'a'), ME));
  expect(fs.readdirSync(workspace.task)).toEqual(['a']);
});

test('on a network file system the markers of killed runs do not pile up', async ({ onTestFinished }) => {
  const { workspace, placement } = await setUp();
  networkFileSystemOf.mockReturnValue('NFS');
  onTestFinished(() => networkFileSystemOf.mockReset());
  for (let run = 0; run < 20; run++)
    await linkForRun(
      { ...placement('one', 'a'), directory: TaskDirectory.open(workspace.task) },
      { pid: process.pid, start: 'long ago' },
    );
  expect(fs.readdirSync(join(workspace.task, '.dcache-p2p'))).toHaveLength(1);
});

test('in any order of runs and fetches, links last while they are needed, and only fetched ones stay', async () => {
  const { workspace, placement, directory } = await setUp();
  const step = fc.record({
    does: fc.constantFrom('enter', 'enter', 'leave', 'leave', 'fetch'),
    names: fc.subarray(['a', 'b', 'c'], { minLength: 1 }),
    which: fc.nat(),
  });
  const linked = () => fs.readdirSync(workspace.task).filter((name) => name !== '.dcache-p2p');
  const property = fc.asyncProperty(fc.array(step, { maxLength: 12 }), async (steps) => {
    const [runs, fetched] = [[], new Set()];
    for (const { does, names, which } of steps) {
      if (does === 'enter') runs.push({ names, marker: await linkForRun(placement('one', ...names), ME) });
      if (does === 'leave') for (const { marker } of runs.splice(which % runs.length, 1)) directory.endRun(marker);
      if (does === 'fetch') await linkForFetch(placement('one', ...names));
      if (does === 'fetch') for (const name of names) fetched.add(name);
      expect(new Set(linked())).toEqual(new Set([...fetched, ...runs.flatMap((run) => run.names)]));
    }
    for (const { marker } of runs) directory.endRun(marker);
    expect(new Set(fs.readdirSync(workspace.task))).toEqual(fetched);
    for (const name of fetched) fs.unlinkSync(join(workspace.task, name));
  });
  await fc.assert(property, { seed: 1, numRuns: 60, endOnFailure: true });
});
