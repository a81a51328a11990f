import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { DCACHE_P2P } from '../../../bench/rig/cluster.ts';
import { eventually, useWorkspaces } from '../../cli/rig.ts';

const newWorkspace = useWorkspaces({ shareAgent: false });
const MIB = 2 ** 20;

/** Sends half of a file, and trickles the rest for as long as `isSlow` is set. */
async function slowOrigin(workspace) {
  const origin = { url: '', reads: 0, isSlow: true };
  const address = await workspace.serve((request, response) => {
    response.writeHead(200, { 'content-length': 2 * MIB, etag: '"1"' });
    if (request.method === 'HEAD') return response.end();
    origin.reads++;
    let sent = MIB;
    response.write(Buffer.alloc(sent));
    const timer = setInterval(() => {
      const bytes = origin.isSlow ? 1024 : 2 * MIB - sent;
      sent += bytes;
      response.write(Buffer.alloc(bytes));
      if (sent < 2 * MIB) return;
      clearInterval(timer);
      response.end();
    }, 100);
    response.on('close', () => clearInterval(timer));
  });
  origin.url = `${address}/slow.bin`;
  return origin;
}

describe.concurrent('a client that has to wait', () => {
  test('gives up on a missing agent, and never reads the origin itself', async ({ expect }) => {
    const workspace = await newWorkspace();
    const origin = await slowOrigin(workspace);
    const [fetch, run] = await Promise.all([
      workspace.fetch('--json', origin.url),
      workspace.run(origin.url, '--', 'true'),
    ]);
    expect([fetch.status, run.status, origin.reads]).toEqual([69, 125, 0]);
    expect(JSON.parse(fetch.stdout).error).toMatchObject({ code: 'NO_AGENT', retryable: true });
    expect(fetch.stderr).toContain(workspace.env.DCACHE_P2P_SOCKET);
    expect(existsSync(join(workspace.dir, '.cache'))).toBe(false);
  });

  test('finds an agent that starts late, and outlasts its restart', async ({ expect }) => {
    const workspace = await newWorkspace();
    const origin = await slowOrigin(workspace);
    const fetching = workspace.fetch(origin.url);
    const agent = await workspace.startAgent();
    await eventually(() => expect(origin.reads).toBeGreaterThan(0));
    agent.kill('SIGKILL');
    await agent.exited;
    origin.isSlow = false;
    await workspace.startAgent();
    expect((await fetching).status).toBe(0);
    expect(workspace.read('task/slow.bin')).toHaveLength(2 * MIB);
  });

  test('shows a bar on a terminal, a line after ten seconds elsewhere, and obeys --timeout', async ({ expect }) => {
    const workspace = await newWorkspace();
    const origin = await slowOrigin(workspace);
    await workspace.startAgent();
    const [plain, quiet] = [[], ['--quiet']].map((flags) =>
      workspace.start(['fetch', '--dir', 'task', origin.url, ...flags]),
    );
    const env = { NODE: DCACHE_P2P[0], CLI: DCACHE_P2P[1], URL: origin.url, SHELL: '/bin/sh' };
    const terminal = workspace.spawn(['script', '-qec', '"$NODE" "$CLI" fetch --dir task "$URL"', '/dev/null'], env);
    await eventually(() => expect(terminal.stdout).toMatch(/\r\[=+ +\] \d\d% 1.* of 2 MiB/));

    const late = await workspace.fetch('--json', '--timeout', '2s', `${origin.url}#late`);
    expect(late.status).toBe(75);
    expect(JSON.parse(late.stdout).error).toMatchObject({ code: 'TIMEOUT', retryable: true });
    expect(existsSync(join(workspace.task, 'late'))).toBe(false);

    await eventually(() => expect(plain.stderr).toMatch(/^dcache-p2p: 1.* of 2 MiB, .*\/s, .*slow.bin.*\n/));
    origin.isSlow = false;
    expect(await plain.output()).toBe(`${workspace.task}/slow.bin\n`);
    expect(await quiet.exited).toMatchObject({ status: 0, stderr: '' });
    expect((await terminal.output()).split('\r\x1b[K').at(-1)).toBe(`${workspace.task}/slow.bin\r\n`);
  });

  test('says so when something else listens at the socket', async ({ expect }) => {
    const workspace = await newWorkspace();
    const server = createServer((_, response) => response.end('{"id":1}\n')).listen(workspace.env.DCACHE_P2P_SOCKET);
    workspace.scope.defer(() => server.close());
    await once(server, 'listening');
    expect(await workspace.cli('status')).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('not a dcache-p2p'),
    });
  });
});
