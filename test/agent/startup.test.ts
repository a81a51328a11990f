import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { DCACHE_P2P } from '../../bench/rig/cluster.ts';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { Child } from '../../bench/rig/process.ts';
import { loadConfig } from '../../src/agent/agent-config.ts';
import { newKeyFile } from '../../src/transport/cluster-key.ts';
import { cli, directoryOf, eventually, newScope, origin, single } from './rig.ts';

async function refusal(...args) {
  const dir = await directoryOf({});
  const { status, stderr } = await cli(
    newScope(),
    'agent',
    '--cache-dir',
    join(dir, 'c'),
    '--socket',
    join(dir, 's'),
    ...args,
  );
  return `${status} ${stderr}`;
}

test('an agent that cannot start says why', async () => {
  const node = await single();
  const dir = await directoryOf({ key: newKeyFile(), 'not-a-key': 'hello', 'future/v9/x': '' });
  expect(await refusal('--cache-dir', node.cacheDir)).toMatch(/^78 .*another agent is using the cache/);
  expect(await refusal('--socket', node.socket)).toMatch(/^78 .*another agent is listening/);
  expect(await refusal('--socket', join(dir, 'key'))).toMatch(/^78 .*not a socket/);
  expect(await refusal('--cache-dir', join(dir, 'key'))).toMatch(/^78 .*cannot use .*key as the cache/);
  expect(await refusal('--cache-dir', join(dir, 'future'))).toMatch(/^78 .*format v9/);
  expect(await refusal('--peers', '127.0.0.1')).toMatch(/^78 .*needs --key-file/);
  expect(await refusal('--key-file', join(dir, 'not-a-key'))).toMatch(/^78 .*not a cluster key/);
  expect(await refusal('--quota', 'lots')).toMatch(/^64 .*"lots" is not a size/);
  expect(await node.cli('status')).toMatchObject({ status: 0, memberCount: 1 });

  for (const offset of [0, 1]) {
    const [{ port }] = await loopbackHosts(1);
    const squatter = createServer().listen(port + offset, '127.0.0.1');
    onTestFinished(() => squatter.close());
    await once(squatter, 'listening');
    const message = await refusal('--key-file', join(dir, 'key'), '--listen', `127.0.0.1:${port}`);
    expect(message).toMatch(new RegExp(`^78 .*:${port + offset}: the port is already in use`));
  }
});

test('of many agents that start on one cache in the same instant, exactly one runs', async () => {
  const node = await single();
  await node.kill();
  const agents = [1, 2, 3, 4].map(
    (n) =>
      new Child(node.scope, [...DCACHE_P2P, 'agent', '--cache-dir', node.cacheDir, '--socket', `${node.socket}${n}`]),
  );
  await eventually(() => agents.filter(({ running }) => running).length).toBe(1);
  await eventually(() => agents.find(({ running }) => running).stderr).toContain('"ready"');
});

test('an agent stops cleanly on SIGTERM, and one that restarts with a smaller quota shrinks to it', async () => {
  const [node, server] = [await single(), await origin()];
  for (const name of ['a', 'b', 'c'])
    await node.ask('/v1/fetch', { resources: [{ uri: server.put(name, name), name }] });
  expect((await node.kill('SIGTERM')).status).toBe(0);
  expect(fs.existsSync(node.socket)).toBe(false);
  node.place.agentCommand.push('--quota', '8KiB');
  await node.start();
  expect((await node.cli('ls')).entries).toMatchObject([{ uris: [`${server.base}/c`] }]);
});

test('a bad resource gets its exit status, and links nothing', async () => {
  const [node, server] = [await single(), await origin()];
  const good = server.put('good', 'good');
  const cases = {
    'gopher://127.0.0.1/a': [64, 'gopher'],
    [`${server.base}/nope`]: [66, '404'],
    '/no/such/file': [66, '/no/such/file'],
    'cid:zzz': [64, 'not a CID'],
    '/dev/null': [64, 'device'],
  };
  for (const [uri, [status, cause]] of Object.entries(cases)) {
    const dir = node.newDir();
    expect(await node.cli('fetch', '--dir', dir, good, uri)).toMatchObject({
      status,
      stderr: expect.stringContaining(cause),
    });
    expect(fs.readdirSync(dir)).toEqual([]);
  }
});

test('garbage on the socket costs only that request', async () => {
  const node = await single();
  const bodies = [
    '{',
    '[]',
    { resources: 7 },
    { resources: [{ uri: 'file:///etc/passwd#sha256=00', name: 'a' }] },
    { resources: [{ uri: 'file:///etc/passwd', name: 'a', sha265: '00' }] },
    { resources: [{ uri: 'x', name: '../a' }] },
    { resources: [], dir: 'relative' },
    { resources: [], typo: 1 },
  ];
  for (const body of bodies)
    expect(await node.ask('/v1/fetch', body)).toMatchObject({ httpStatus: 400, error: { code: 'USAGE' } });
  expect(await node.ask('/constructor')).toMatchObject({ httpStatus: 400 });
  expect(await node.ask('/v1/status')).toMatchObject({ httpStatus: 200 });
});

test('key and peer files mean the same however an editor saved them', async () => {
  const [key, peers] = [newKeyFile(), '# seeds\nnode1\nnode2:7500, [::1]:7600 # two more\n'];
  const saved = (text) => `\uFEFF\r\n${text.toUpperCase().replaceAll('\n', ' \r\n')}\r\n`;
  const dir = await directoryOf({ key, peers, key2: saved(key), peers2: saved(peers), bad: 'node1\nhttp://node2\n' });
  const load = (keyFile, peersFile) =>
    loadConfig({ listen: '0.0.0.0', keyFile: join(dir, keyFile), peersFile: join(dir, peersFile) }, {}).network;
  expect(load('key', 'peers').seeds).toEqual([
    { host: 'node1', port: 7400 },
    { host: 'node2', port: 7500 },
    { host: '::1', port: 7600 },
  ]);
  expect(load('key2', 'peers2')).toEqual(load('key', 'peers'));
  expect(() => load('key', 'bad')).toThrow(/bad, line 2: "http:\/\/node2"/);
});
