import * as fs from 'node:fs';
import { expect, test } from 'vitest';
import { letGroupPass } from '../../src/store/access-policy.ts';
import { directoryOf } from '../agent/rig.ts';

test("the agent's own files do not keep it from opening its directory to the group", async () => {
  const directory = await directoryOf({ 'v1/x': '', 'agent.json': '', 'agent.log': '' });
  await letGroupPass(directory, process.getgid());
  expect(fs.statSync(directory).mode & 0o077).toBe(0o010);
});
