import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { SYSTEM_CONFIG, SYSTEM_RUNTIME_DIR } from '../../src/config/places.ts';
import { processStart } from '../../src/os/process-id.ts';
import { isListening } from '../../src/os/unix-socket.ts';
import { eventually, useWorkspaces } from '../cli/rig.ts';

const workspaces = useWorkspaces({ shareAgent: false });
const [MiB, GiB] = [2 ** 20, 2 ** 30];
const STARTED = 'started a single-node agent';

/** A user who has set nothing. `login` is the environment of their shell, which cron lacks. */
async function newUser({ expect, onTestFinished }) {
  const workspace = await workspaces();
  Object.assign(workspace.env, { DCACHE_P2P_SOCKET: undefined });
  const cache = join(workspace.dir, '.cache/dcache-p2p');
  const login = { XDG_RUNTIME_DIR: join(workspace.dir, 'run') };
  const status = async (env = {}) => JSON.parse(await workspace.start(['status', '--json'], env).output());
  const stopCurrent = async () => {
    const { pid } = await status();
    process.kill(pid);
    await eventually(() => expect(processStart(pid)).toBeUndefined());
  };
  onTestFinished(async () => {
    if (await isListening(join(cache, 'agent.sock'))) await stopCurrent();
  });
  const startAgent = async (...flags) => {
    const agent = workspace.start(['agent', ...flags], login);
    await agent.until('the agent', async () => agent.stderr.includes('"ready"'));
    return agent;
  };
  const fill = async (env = {}) => {
    const files = ['a', 'b', 'c'].map((name) => workspace.write(name, name.repeat(MiB)));
    await workspace.start(['fetch', '--dir', 'task', ...files], env).output();
    fs.rmSync(workspace.task, { recursive: true });
  };
  const fileCount = () => fs.readdirSync(join(cache, 'v1/files')).length;
  return { workspace, cache, login, status, stopCurrent, startAgent, fill, fileCount };
}

async function end(agent, signal = 'SIGTERM') {
  agent.kill(signal);
  await agent.exited;
}

// Where a system agent is installed, a client would use that one. Several of these sit out a client's whole wait.
describe.skipIf(fs.existsSync(SYSTEM_CONFIG) || fs.existsSync(SYSTEM_RUNTIME_DIR)).concurrent('a cache', () => {
  test.for([
    ['its default places', []],
    ['a cache elsewhere', ['--cache-dir', 'elsewhere']],
    ['a socket elsewhere', ['--socket', 'elsewhere.sock']],
  ])('leads clients to an agent with %s, whether or not they have a runtime directory', async ([, flags], t) => {
    const { login, status, startAgent } = await newUser(t);
    const { pid } = await startAgent('--quota', '200GiB', ...flags);
    t.expect([await status(), await status(login)]).toMatchObject([{ pid }, { pid }]);
    fs.rmSync(login.XDG_RUNTIME_DIR, { recursive: true, force: true });
    t.expect(await status()).toMatchObject({ pid });
  });

  test('waits for its configured agent, until the command that the error names gives it up', async (t) => {
    const { workspace, login, status, startAgent, fill, fileCount } = await newUser(t);
    const agent = await startAgent('--quota', '200GiB');
    await fill(login);
    t.expect(await workspace.cli('agent', '--reset')).toMatchObject({ status: 78 });
    await end(agent, 'SIGKILL');
    const small = { DCACHE_P2P_QUOTA: '1.5MiB' };
    const exits = await Promise.all([small, { ...small, ...login }].map((env) => workspace.start(['ls'], env).exited));
    t.expect(exits).toMatchObject([{ status: 69 }, { status: 69 }]);
    t.expect(fileCount()).toBe(3);

    const [, remedy] = /"dcache-p2p (agent --reset.*?)"/.exec(exits[0].stderr);
    t.expect(await workspace.shell(`dcache ${remedy}`)).toMatchObject({ status: 0 });
    t.expect((await status(small)).cache).toMatchObject({ quotaBytes: 1.5 * MiB, entryCount: 1 });
  });

  test('is won back from a busy automatic agent, whose client is then served', async (t) => {
    const { workspace, status, startAgent } = await newUser(t);
    let stalls = true;
    let stalledCount = 0;
    const origin = await workspace.serve((request, response) => {
      response.writeHead(200, { 'content-length': 10, etag: '"1"' });
      if (!stalls || request.method === 'HEAD') return response.end('0123456789');
      stalledCount++;
      response.write('01234');
    });
    const fetch = workspace.fetch(`${origin}/f`);
    await eventually(() => t.expect(stalledCount).toBe(1));
    const automatic = await status();
    stalls = false;
    const { pid } = await startAgent('--quota', '200GiB');
    t.expect(await fetch).toMatchObject({ status: 0 });
    t.expect(workspace.read('task/f')).toBe('0123456789');
    t.expect(await status()).toMatchObject({ pid, cache: { entryCount: 1 } });
    await eventually(() => t.expect(processStart(automatic.pid)).toBeUndefined());
  });

  test('is not taken from an agent that was started on purpose, even one that exits when idle', async (t) => {
    const { workspace, cache, status, startAgent } = await newUser(t);
    const { pid } = await startAgent('--exit-when-idle', '1h', '--socket', join(cache, 'agent.sock'));
    t.expect(await workspace.cli('agent', '--quota', '1GiB')).toMatchObject({ status: 78 });
    t.expect(await status()).toMatchObject({ pid });
  });

  test('is free again once an agent with no settings has stopped', async (t) => {
    const { workspace, status, startAgent, fill } = await newUser(t);
    const agent = await startAgent();
    t.expect(await status()).toMatchObject({ pid: agent.pid });
    await fill();
    await end(agent);
    t.expect(await workspace.cli('ls')).toMatchObject({ status: 0, stderr: t.expect.stringContaining(STARTED) });
  });

  test("keeps an automatic agent's larger quota for a command that names none", async (t) => {
    const { status, stopCurrent } = await newUser(t);
    for (const [quota, quotaBytes] of [
      ['200GiB', 200 * GiB],
      [undefined, 200 * GiB],
      ['1GiB', GiB],
    ]) {
      t.expect((await status({ DCACHE_P2P_QUOTA: quota })).cache).toMatchObject({ quotaBytes });
      await stopCurrent();
    }
  });

  /** The first release wrote the same cache, but for the record of its owner. */
  async function withUnrecordedCache(t, files) {
    const user = await newUser(t);
    const agent = await user.startAgent('--quota', '200GiB');
    await user.fill(user.login);
    await end(agent);
    fs.rmSync(join(user.cache, 'v1/owner.json'), { force: true });
    for (const name of files) fs.writeFileSync(join(user.cache, name), '');
    return user;
  }

  test.for([
    ['was never used by an automatic agent', [], undefined],
    ["was a cluster member's", ['agent.log', 'v1/members'], undefined],
    ['was shared', ['agent.log', 'v1/audience.json'], undefined],
    ['holds more than the quota', ['agent.log'], '1.5MiB'],
  ])('of the first release is left alone if it %s', async ([, files, quota], t) => {
    const { workspace, fileCount } = await withUnrecordedCache(t, files);
    const exit = await workspace.start(['ls'], { DCACHE_P2P_QUOTA: quota }).exited;
    t.expect(exit).toMatchObject({ status: 69, stderr: t.expect.stringContaining('agent --reset') });
    t.expect(fileCount()).toBe(3);
  });

  test("of the first release's automatic agent gets a new one", async (t) => {
    const { status } = await withUnrecordedCache(t, ['agent.log']);
    t.expect((await status()).cache).toMatchObject({ quotaBytes: 10 * GiB, entryCount: 3 });
  });
});
