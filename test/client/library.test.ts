import { expect, test } from 'vitest';
import * as library from '../../src/client/index.ts';
import { useWorkspaces } from '../cli/rig.ts';

const workspaces = useWorkspaces();

test.each([
  ['fetch', [], 'name at least one resource'],
  ['fetch', [null], 'expected an object'],
  ['fetch', ['https://user:secret@example.org/a'], 'expected an object'],
  ['fetch', [{ files: 'https://user:secret@example.org/a' }], 'files: expected a list'],
  ['fetch', [{ files: [1] }], 'files.0: expected text'],
  ['fetch', [{ files: ['a'], dir: 'a\0b' }], 'dir: expected no NUL'],
  ['fetch', [{ files: ['a'], lease: '' }], '--lease needs a name'],
  ['fetch', [{ files: ['a'], locks: 'job.lock' }], 'locks: there is no such option'],
  ['lock', [{ lock: 7 }], 'lock: expected a path'],
  ['warm', [{ files: ['a'], nodes: 'node1' }], 'nodes: expected a list'],
  ['status', [{ timeoutMs: Number.NaN }], 'timeoutMs: expected milliseconds'],
  ['list', [{ signal: {} }], 'signal: expected an AbortSignal'],
  ['release', [], 'bad lease name'],
  ['release', ['job', { onNotice: true }], 'onNotice: expected a function'],
])('%s(...%j) rejects with a usage error that shows no secret', async (name, args, problem) => {
  const error = await { ...library }[name](...args).catch((error) => error);
  expect(error).toBeInstanceOf(library.DcacheError);
  expect(error).toMatchObject({ code: 'USAGE', message: expect.stringContaining(problem) });
  expect(error.message).not.toContain('secret');
});

test('a lock is fetched, leased and released, with unset options left undefined', async () => {
  const workspace = await workspaces();
  const socket = workspace.env.DCACHE_P2P_SOCKET;
  const lock = await library.lock({ files: [workspace.write('a')], socket, read: undefined });
  await library.fetch({
    lock: [lock],
    dir: workspace.task,
    lease: 'job',
    socket,
    signal: new AbortController().signal,
  });
  expect([workspace.read('task/a'), await library.release('job', { socket })]).toEqual(['a', { released: true }]);
});
