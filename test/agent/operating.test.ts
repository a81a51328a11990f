import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DCACHE_P2P } from '../../bench/rig/cluster.ts';
import { endpoint, loopbackHosts } from '../../bench/rig/host.ts';
import { Child } from '../../bench/rig/process.ts';
import { AllowList } from '../../src/origin/allow-list.ts';
import { newKeyFile } from '../../src/transport/cluster-key.ts';
import { noise } from '../materialize/builders.ts';
import { cluster, directoryOf, eventually, MiB, newScope, origin, single } from './rig.ts';

test('a flag beats a variable, which beats config.toml, from which clients take the socket too', async () => {
  const config = '\uFEFF# a node\r\nQuota = "3MiB"\r\ncache_dir = "cache"\r\nsocket = "s"\r\nno-hold = true\r\n';
  const [scope, home] = [newScope(), await directoryOf({ 'dcache-p2p/config.toml': config })];
  const command = (args, env = {}) =>
    new Child(scope, [...DCACHE_P2P, ...args], { env: { XDG_CONFIG_HOME: home, ...env } });
  const variable = { DCACHE_P2P_QUOTA: '2MiB' };
  for (const [flags, env, quotaBytes] of [
    [[], {}, 3 * MiB],
    [[], variable, 2 * MiB],
    [['--quota', '1MiB'], variable, MiB],
  ]) {
    const agent = command(['agent', ...flags], env);
    const { cache } = JSON.parse(await command(['status', '--json']).output());
    expect(cache).toMatchObject({ quotaBytes, dir: fs.realpathSync(join(home, 'dcache-p2p/cache')) });
    agent.kill('SIGTERM');
    await agent.exited;
  }
});

test('a bad setting is refused with its place, and an unknown one with the nearest', async () => {
  const cases = {
    '\nqouta = "1GiB"': /line 2: there is no setting "qouta"; the nearest is "quota"/,
    'replicas = 3\nquota = "lots"': /line 2: quota: "lots" is not a size/,
    'quota = 10GiB': /line 1: .*needs quotes/,
    'peers = ["a", "b:c"]': /line 1: peers: "b:c" is not HOST/,
    'listen = ["a", "b"]': /one value, not a list/,
    '[agent]\nquota = 1': /line 1: .*no sections/,
    'listen = 7400': /"7400" is not HOST/,
    'advertise = "h:1"': /a host alone/,
    'allow = ["/data"]': /needs --share-group/,
  };
  const start = (args, env) => new Child(newScope(), [...DCACHE_P2P, 'agent', ...args], { env }).exited;
  for (const [text, message] of Object.entries(cases)) {
    const ending = await start(['--config', join(await directoryOf({ c: text }), 'c')]);
    expect(ending).toMatchObject({ status: 78, stderr: expect.stringMatching(message) });
  }
  expect(await start([], { DCACHE_P2P_REPLICAS: '0' })).toMatchObject({
    status: 78,
    stderr: expect.stringContaining('DCACHE_P2P_REPLICAS'),
  });
});

test('a misspelt variable is refused', async () => {
  const { status, stderr } = await new Child(newScope(), [...DCACHE_P2P, 'agent'], { env: { DCACHE_P2P_KEYFILE: 'k' } })
    .exited;
  expect([status, stderr]).toEqual([78, expect.stringContaining('the nearest is DCACHE_P2P_KEY_FILE')]);
});

test('a lock, and a fetch whose caller gives up, are in the log too', async () => {
  const [node, server] = [await single(), await origin()];
  await node.cli('lock', server.put('locked', 'a'));
  server.pauseAt = 1;
  const giving = node.spawn('fetch', '--dir', node.newDir(), server.put('slow', 'abc'));
  await eventually(() => server.paused).toHaveLength(1);
  await node.tryFetch(`${server.base}/slow`, '--timeout', '1s');
  giving.kill('SIGKILL');
  await eventually(() => node.agent.stderr).toMatch(/locked.*cold fetch[\s\S]*slow.*its first block.*unfinished fetch/);
});

test('SIGHUP reloads the peers, and a broken list changes nothing', async () => {
  const [dir, hosts] = [await directoryOf({ key: newKeyFile(), peers: '' }), await loopbackHosts(2)];
  const member = (host, ...args) => single(['--key-file', join(dir, 'key'), '--listen', endpoint(host), ...args]);
  const [, late] = await Promise.all([member(hosts[0]), member(hosts[1], '--peers-file', join(dir, 'peers'))]);
  fs.writeFileSync(join(dir, 'peers'), 'http://nonsense');
  late.agent.kill('SIGHUP');
  await eventually(() => late.agent.stderr).toContain('keeping the peers as they were');
  expect(await late.ask('/v1/status')).toMatchObject({ memberCount: 1 });
  fs.writeFileSync(join(dir, 'peers'), endpoint(hosts[0]));
  late.agent.kill('SIGHUP');
  await eventually(async () => (await late.ask('/v1/status')).memberCount).toBe(2);
});

test('status shows parents and rates, sums what peers have saved, and the log says where the time went', async () => {
  const [nodes, server] = [await cluster(3), await origin()];
  server.pauseAt = MiB;
  const url = server.put('a.bin', noise(2 * MiB));
  const first = nodes[0].fetch(url);
  const transferOf = async (node) => (await node.ask('/v1/status')).transfers[0];
  await eventually(() => transferOf(nodes[0])).toMatchObject({ parents: ['origin'], doneBytes: MiB });
  const second = nodes[1].fetch(url);
  await eventually(() => transferOf(nodes[1])).toMatchObject({
    parents: [endpoint(nodes[0].place.host)],
    doneBytes: MiB,
  });
  expect((await transferOf(nodes[1])).bytesPerSecond).toBeGreaterThan(0);
  server.resume();
  await Promise.all([first, second, nodes[2].fetch(url)]);

  const { cluster: all, memberCount } = await nodes[0].cli('status', '--cluster');
  expect([memberCount, all.nodes.length]).toEqual([3, 3]);
  expect(all.total).toMatchObject({ originBytes: 2 * MiB, savedBytes: 4 * MiB, entryCount: 3, transferCount: 0 });
  await nodes[1].fetch(url);
  const lines = nodes[1].agent.stderr
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  const number = expect.any(Number);
  expect(lines.filter(({ msg }) => msg === 'cold fetch')).toMatchObject([
    { uri: url, source: 'peers', totalMs: number, versionMs: number, firstBlockMs: number, transferMs: number },
  ]);
});

test('the metrics port counts fetches, shows no URI and controls nothing', async () => {
  const [[host], server] = [await loopbackHosts(1), await origin()];
  const node = await single(['--metrics-listen', endpoint(host)]);
  const get = (path) => fetch(`http://${endpoint(host)}${path}`);
  const url = server.put('unusual-name', 'hello');
  for (const uri of [url, url, `${url}-not`]) await node.tryFetch(uri);
  const metrics = await (await get('/metrics')).text();
  const expected = [
    'received_bytes_total{source="origin"} 5',
    'fetch_duration_seconds_count{source="cache"} 1',
    'failures_total{code="NOT_FOUND"} 1',
    'members 1',
  ];
  for (const line of expected) expect(metrics).toContain(`\ndcache_p2p_${line}\n`);
  expect(metrics).toMatch(/^process_cpu_seconds_total \d/m);
  expect(metrics).not.toMatch(/unusual-name|^(?!#|dcache_p2p_|process_|nodejs_|$)/m);
  expect(
    await Promise.all(['/healthz', '/readyz', '/v1/status'].map(async (path) => (await get(path)).status)),
  ).toEqual([200, 200, 404]);
});

test('an agent with the wrong key is not ready, and doctor says why', async () => {
  const [[seed], [host, metrics]] = [await cluster(1), await loopbackHosts(2)];
  const args = [
    '--key-file',
    join(await directoryOf({ key: newKeyFile() }), 'key'),
    '--listen',
    endpoint(host),
    '--metrics-listen',
    endpoint(metrics),
  ];
  const node = await single([...args, '--peers', endpoint(seed.place.host)]);
  const { joined } = await node.ask('/v1/status');
  const ready = await fetch(`http://${endpoint(metrics)}/readyz`);
  if (!joined && !(await node.ask('/v1/status')).joined) expect(ready.status).toBe(503);
  const { status, findings } = await node.cli('doctor');
  expect(status).toBe(78);
  expect(findings).toContainEqual(expect.objectContaining({ check: 'key', level: 'problem' }));
});

test("doctor finds origins' settings that cannot work", async () => {
  const node = await single();
  const levelOf = async (check, settings) =>
    (await node.ask('/v1/doctor', { settings })).findings.find((finding) => finding.check === check).level;
  expect(await levelOf('s3', { AWS_ACCESS_KEY_ID: 'made-up' })).toBe('problem');
  expect(await levelOf('s3', { AWS_ACCESS_KEY_ID: 'made-up', AWS_SECRET_ACCESS_KEY: 'made-up' })).toBe('ok');
  expect(await levelOf('hdfs', { HADOOP_CONF_DIR: await directoryOf({}) })).toBe('problem');
  expect(await levelOf('hdfs', { HADOOP_CONF_DIR: await directoryOf({ 'core-site.xml': '' }) })).toBe('ok');
});

test('an allowed prefix is whole segments, however a URI is spelt', () => {
  const list = new AllowList(['s3://models/public', 'HTTPS://Example.org:443/a b/', 'hdfs:///data', 's3a://open']);
  const allowed = [
    's3://models/public',
    's3n://models/public/',
    's3://models/%70ublic/x?versionId=1',
    'https://u:p@example.org/a%20b/x/../y',
    'hdfs:/data/x',
    's3://open/x',
  ];
  const refused = [
    's3://models/publicity',
    's3://models/public/../x',
    's3://models/x/../public/y',
    's3://models/public%2Fx',
    's3://opener/x',
    'http://example.org/a b/x',
    'https://example.org.test/a b/',
    'https://example.org/a b/..%5Cx',
    'hdfs://other/data/x',
    'hdfs:///data/%2E%2E/x',
    'nonsense',
  ];
  for (const uri of allowed) expect(() => list.check(uri), uri).not.toThrow();
  for (const uri of refused) expect(() => list.check(uri), uri).toThrow('is not under');
  expect(() => list.check('hdfs:///data/x?user.name=hdfs')).toThrow('only as itself');
  for (const prefix of ['relative', 'https://u:p@h/', 's3://b/a/../c', 'https://h/?q'])
    expect(() => new AllowList([prefix]), prefix).toThrow('--allow');
});
