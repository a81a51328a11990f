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
  const start = async (...options) => {
    const child = workspace.start([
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
  return { workspace, left, start };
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
