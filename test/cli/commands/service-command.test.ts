import { expect, test } from 'vitest';
import { useWorkspaces } from '../rig.ts';

const newWorkspace = useWorkspaces({ shareAgent: false });

test.each([
  [['--peers', 'node1'], 'needs --key-file'],
  [['--allow', '/data'], 'needs --share-group'],
  [['--share-group', 'staff'], 'needs --allow'],
])('service unit refuses %j, as the agent would', async (options, problem) => {
  const { status, stdout, stderr } = await (await newWorkspace()).cli('service', 'unit', ...options);
  expect([status, stdout, stderr]).toEqual([78, '', expect.stringContaining(problem)]);
});
