import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { endpoint, loopbackHosts } from '../../bench/rig/host.ts';
import { newKeyFile } from '../../src/transport/cluster-key.ts';
import { eventually, MiB, origin } from '../agent/rig.ts';
import { noise, tarOf } from '../materialize/builders.ts';
import { fakeS3 } from '../origin/fakes.ts';
import { serve } from '../origin/harness.ts';
import { GROUP, machine } from './users.ts';

const shared = (...prefixes) => ['--share-group', GROUP, ...prefixes.flatMap((prefix) => ['--allow', prefix])];

test('by default no other user can reach the socket or a cached byte', async () => {
  const { agent, put, read } = await machine();
  const node = await agent('a', []);
  const [{ path }] = (await node.fetch('service', put('data/a', 'hello'))).resources;
  expect(await read('service', path)).toMatchObject({ stdout: 'hello' });
  expect(await node.as('alice', 'ls')).toMatchObject({ status: 77 });
  expect((await read('alice', path)).stderr).toContain('Permission denied');
});

test('a shared agent serves its group, and nobody else', async () => {
  const { root, agent, put, read } = await machine();
  const archive = put('data/env.tar', tarOf([{ name: 'lib/a', content: 'inside' }]));
  put('data/dir/big', noise(MiB));
  fs.symlinkSync('big', join(root, 'data/dir/link'));
  const node = await agent('a', shared(join(root, 'data')));
  const args = [put('data/a', 'hello'), join(root, 'data/dir'), '--archives', archive];
  expect((await node.fetch('alice', ...args)).resources.map(({ source }) => source)).toEqual([
    'origin',
    'origin',
    'origin',
  ]);
  const [file, directory, tree] = (await node.fetch('bob', ...args)).resources;
  expect(file.source).toBe('cache');
  expect(await read('bob', file.link)).toMatchObject({ stdout: 'hello' });
  expect(await read('bob', join(tree.link, 'lib/a'))).toMatchObject({ stdout: 'inside' });
  expect(await read('bob', join(directory.link, 'link'))).toMatchObject({ status: 0 });
  expect(await node.as('stranger', 'ls')).toMatchObject({ status: 77 });
  for (const [user, path] of [
    ['stranger', file.path],
    ['bob', join(node.cacheDir, 'v1/leases.jsonl')],
  ]) {
    expect((await read(user, path)).stderr).toContain('Permission denied');
  }
});

test('no caller gets anything outside the list', async () => {
  const [{ root, agent, put }, server] = [await machine(), await origin()];
  const [outside, secretUrl] = [put('data-private/a', 'SECRET'), server.put('public-not/a', 'SECRET')];
  const redirector = await serve((request, response) =>
    response
      .writeHead(302, { location: request.url.endsWith('in') ? server.put('public/a', 'fine') : secretUrl })
      .end(),
  );
  const keyFile = put('data/cluster.key', newKeyFile());
  fs.linkSync(keyFile, join(root, 'data/same-key'));
  fs.symlinkSync(`${outside}-not`, join(root, 'data/dangling'));
  fs.symlinkSync(outside, join(root, 'data/link'));
  fs.symlinkSync(join(root, 'data-private'), join(root, 'data/door'));
  fs.symlinkSync(put('data/open', 'fine'), join(root, 'data/inner-link'));
  for (const path of [
    put('data/own', 'SECRET', 0o600),
    put('data/mixed/own', 'SECRET', 0o600),
    put('data/closed/a', 'SECRET'),
    join(root, 'data/closed'),
  ])
    fs.chownSync(path, 1, 1);
  fs.chmodSync(join(root, 'data/closed'), 0o700);
  const [host] = await loopbackHosts(1);
  const node = await agent('a', [
    ...shared(join(root, 'data'), `${server.base}/public`, `${redirector}/go`),
    '--key-file',
    keyFile,
    '--listen',
    endpoint(host),
  ]);

  const forged = {
    lockVersion: 1,
    resources: [
      { kind: 'file', name: 'a', uri: secretUrl, cid: 'bafkreiey5jxe6ilpf62lnh77tm5ejbbmhbugzjuf6p2v3remlu73ced34q' },
    ],
  };
  const attempts = [
    [outside],
    [`file://${root}/data/../data-private/a`],
    [`file://${root}/data/%2e%2e/data-private/a`],
    ...[
      'link',
      'door',
      'door/a',
      'door/missing',
      'dangling',
      'own',
      'mixed',
      'closed/a',
      'cluster.key',
      'same-key',
    ].map((name) => [join(root, 'data', name)]),
    ['--libjars', join(root, 'data/door/*')],
    [secretUrl],
    ...['..', '%2e%2e', '..%2F', '%252e%252e', '..;'].map((up) => [`${server.base}/public/${up}/public-not/a`]),
    [`${redirector}/go/out`],
    ['--lock', put('forged.lock', JSON.stringify(forged))],
  ];
  for (const args of attempts) expect(await node.fetch('alice', ...args), args.join(' ')).toMatchObject({ status: 77 });
  expect([server.requests, (await node.as('alice', 'ls')).entries]).toEqual([0, []]);
  for (const uri of [join(root, 'data/inner-link'), `${redirector}/go/in`, `${server.base}/public/x/../a`]) {
    expect(await node.fetch('alice', uri), uri).toMatchObject({ status: 0 });
  }
});

test("a shared agent reads with its own settings, and never its caller's", async () => {
  const [{ agent }, s3, server] = [await machine(), await fakeS3(), await origin()];
  await s3.put('a', 'hello');
  const node = await agent('a', shared(s3.uri('')), s3.env);
  expect(await node.fetch('alice', s3.uri('a'), { ...s3.env, AWS_ENDPOINT_URL: server.base })).toMatchObject({
    status: 0,
  });
  expect(server.requests).toBe(0);
});

test('a link in a closed directory holds its entry, until its own user finds it gone', async () => {
  const { root, agent, put } = await machine();
  const [first, second] = [put('data/1', noise(MiB, 1)), put('data/2', noise(MiB, 2))];
  const node = await agent('a', [...shared(join(root, 'data')), '--quota', '1.5MiB']);
  expect(await node.fetch('alice', first)).toMatchObject({ status: 0 });
  expect(await node.fetch('alice', second)).toMatchObject({ status: 73 });
  fs.rmSync(join(root, 'alice/job'), { recursive: true });
  expect(await node.fetch('bob', second)).toMatchObject({ status: 73 });
  expect(await node.fetch('alice', second)).toMatchObject({ status: 0 });
});

test('a private cache is not opened to a group, and agents on other terms do not meet', async () => {
  const { root, agent, put } = await machine();
  const data = join(root, 'data');
  const before = await agent('a', []);
  await before.fetch('service', put('data/a', 'private'));
  before.child.kill('SIGTERM');
  await before.child.exited;
  await expect(agent('a', shared(data))).rejects.toThrow(/exit status 78[\s\S]*cached privately/);

  fs.chownSync(dirname(put('service/busy/mine', '')), 1, 1);
  fs.chmodSync(join(root, 'service/busy'), 0o700);
  await expect(agent('busy', shared(data))).rejects.toThrow(/holds other files too/);

  const hosts = await loopbackHosts(3);
  const member = (index) => [
    '--key-file',
    put('key', key),
    '--listen',
    endpoint(hosts[index]),
    '--peers',
    endpoint(hosts[0]),
  ];
  const key = newKeyFile();
  const seed = await agent('b', [...member(0), ...shared(data, '/usr/share')]);
  const alike = await agent('c', [...member(1), ...shared('/usr/share/', data)]);
  const wider = await agent('d', [...member(2), ...shared(root)]);
  await eventually(async () => (await alike.as('alice', 'status')).memberCount).toBe(2);
  await eventually(() => wider.child.stderr).toContain('cluster key may differ');
  expect(await seed.as('alice', 'status')).toMatchObject({ memberCount: 2 });
});
