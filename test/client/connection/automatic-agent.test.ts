import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { SYSTEM_CONFIG, SYSTEM_RUNTIME_DIR } from '../../../src/config/places.ts';
import { processStart } from '../../../src/os/process-id.ts';
import { isListening } from '../../../src/os/unix-socket.ts';
import { eventually, useWorkspaces } from '../../cli/rig.ts';

const workspaces = useWorkspaces({ shareAgent: false });
const STARTED = /^dcache-p2p: started a single-node agent.*\n$/;

async function newWorkspace(cacheHome = '.cache', idle = '20s') {
  const workspace = await workspaces();
  const XDG_CACHE_HOME = join(workspace.dir, cacheHome);
  Object.assign(workspace.env, { DCACHE_P2P_SOCKET: undefined, XDG_CACHE_HOME, DCACHE_P2P_EXIT_WHEN_IDLE: idle });
  workspace.write('f', 'content');
  onTestFinished(async () => {
    if (!(await isListening(join(XDG_CACHE_HOME, 'dcache-p2p/agent.sock')))) return;
    const { pid } = await workspace.json('status');
    process.kill(pid);
    await eventually(() => expect(processStart(pid)).toBeUndefined());
  });
  return workspace;
}

// Where a system agent is installed, a client would use that one.
describe.skipIf(existsSync(SYSTEM_CONFIG) || existsSync(SYSTEM_RUNTIME_DIR))('a client with no agent', () => {
  test('starts one and says so once; logins with and without a runtime directory share it', async () => {
    const workspace = await newWorkspace();
    const XDG_RUNTIME_DIR = join(workspace.dir, 'run');
    mkdirSync(XDG_RUNTIME_DIR);
    const first = await workspace.start(['fetch', '--dir', 'task', 'f'], { XDG_RUNTIME_DIR }).exited;
    expect(first).toEqual({ status: 0, stdout: `${workspace.task}/f\n`, stderr: expect.stringMatching(STARTED) });
    expect(await workspace.fetch('f')).toMatchObject({ status: 0, stderr: '' });
    expect(await workspace.json('status')).toMatchObject({ memberCount: 1, cache: { entryCount: 1 } });
  });

  test('shares one with the clients that start in the same instant, at a path too long for a socket', async () => {
    const workspace = await newWorkspace(`${'long'.repeat(50)}/${'er'.repeat(100)}`);
    const exits = await Promise.all(Array.from({ length: 8 }, (_, index) => workspace.fetch(`f#${index}`)));
    expect(exits.map(({ status }) => status)).toEqual(Array(8).fill(0));
    expect(exits.map(({ stderr }) => stderr).join('')).toMatch(STARTED);
  });

  test("starts one that does not keep the caller's lock", async () => {
    const workspace = await newWorkspace();
    const script = '(flock 200; dcache fetch --dir task f) 200>lock && flock --nonblock lock true';
    expect(await workspace.shell(script)).toMatchObject({ status: 0, stderr: expect.stringMatching(STARTED) });
  });

  test('starts another after the first has ended by itself', async () => {
    const workspace = await newWorkspace('.cache', '1s');
    const { pid } = await workspace.json('status');
    await eventually(() => expect(processStart(pid)).toBeUndefined());
    const again = await workspace.start(['status'], { DCACHE_P2P_EXIT_WHEN_IDLE: '20s' }).exited;
    expect(again).toMatchObject({ status: 0, stderr: expect.stringMatching(STARTED) });
  });

  test('names the remedy when the cache cannot be made', async () => {
    const workspace = await newWorkspace('f');
    expect(await workspace.fetch('f')).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('DCACHE_P2P_CACHE_DIR'),
    });
  });
});
