import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useWorkspaces } from '../../cli/rig.ts';
import { noise } from '../../materialize/builders.ts';

const newWorkspace = useWorkspaces();

/** Copies of half a million empty files, which take far longer to make than any test lets them run. */
async function slowCopy(command = 'fetch') {
  const workspace = await newWorkspace();
  await workspace.shell(
    'mkdir tree && touch tree/{1..1000} && tar -cf tree.tar tree && dcache warm --archives tree.tar',
  );
  const names = ['--archives', Array.from({ length: 500 }, (_, index) => `tree.tar#copy${index}`).join()];
  fs.mkdirSync(workspace.task);
  const left = () => fs.readdirSync(workspace.task);
  const start = async (options: string[] = [], env = {}) => {
    const rest = command === 'run' ? ['--', 'true'] : [];
    const child = workspace.start([command, '--copy', '--dir', 'task', ...options, ...names, ...rest], env);
    await child.until('a temporary copy', async () => left().some((name) => name.startsWith('.dcache-p2p-')));
    return child;
  };
  return { workspace, left, start };
}

test('--copy gives up at its time limit, and leaves nothing', async () => {
  const { workspace, left, start } = await slowCopy();
  // The test lets the hour pass once the copying has begun, however long the machine takes to get there.
  const hook = join(workspace.dir, 'hour-passes-at-sigusr2.cjs');
  fs.writeFileSync(
    hook,
    `const real = setTimeout;
    globalThis.setTimeout = (callback, ms, ...args) => {
      if (ms === 3_600_000) process.once('SIGUSR2', callback);
      return real(callback, ms, ...args);
    };`,
  );
  const child = await start(['--timeout', '1h'], { NODE_OPTIONS: `--require "${hook}"` });
  child.kill('SIGUSR2');
  const { status, stderr } = await child.exited;
  expect([status, left()], stderr).toEqual([75, []]);
  expect(stderr).toContain('timed out after 3600 s, waiting for its links or copies');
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

test.each([[[]], [['--copy']]])(
  'the temporary files of a killed copy are removed by the next fetch %j',
  async (options) => {
    const { workspace, left, start } = await slowCopy();
    const child = await start();
    child.kill('SIGKILL');
    await child.exited;
    fs.writeFileSync(join(workspace.dir, 'large'), noise(17 * 1024 * 1024));
    expect(left().length).toBeGreaterThan(1);
    expect((await workspace.fetch('large', ...options)).status).toBe(0);
    expect(left()).toEqual(['large']);
    expect(fs.readFileSync(join(workspace.task, 'large')).equals(fs.readFileSync(join(workspace.dir, 'large')))).toBe(
      true,
    );
  },
);
