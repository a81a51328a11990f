import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { noise, tarOf } from '../../materialize/builders.ts';
import { serve } from '../../origin/harness.ts';
import { cluster, directoryOf, eventually, expectBytes, MiB, origin, sha256, single } from '../rig.ts';

async function lockFile(node, ...args) {
  const { status, stdout, stderr } = await node.cli('lock', ...args);
  expect(status, stderr).toBe(0);
  return join(await directoryOf({ 'job.lock': stdout }), 'job.lock');
}

test('a locked job gets its own bytes on a cold node, with no request to the origin', async () => {
  const [[submit, worker], server, bytes] = [await cluster(2), await origin(), noise(MiB)];
  const local = await directoryOf({
    'env.tar': tarOf([{ name: 'tool', content: 'v1' }]),
    'conf/big': noise(MiB, 5),
    'conf/small': 's',
  });
  const files = [server.put('changed', bytes), server.put('deleted', 'gone'), join(local, 'conf')];
  const lock = await lockFile(submit, ...files, '--archives', `${local}/env.tar#env`);
  server.put('changed', 'other');
  server.remove('deleted');
  for (const name of ['env.tar', 'conf']) fs.rmSync(join(local, name), { recursive: true });
  server.requests = 0;

  const dir = worker.newDir();
  expect(await worker.cli('fetch', '--lock', lock, '--dir', dir)).toMatchObject({ status: 0 });
  const expected = { changed: bytes, deleted: 'gone', 'env/tool': 'v1', 'conf/big': noise(MiB, 5), 'conf/small': 's' };
  for (const [path, content] of Object.entries(expected)) expectBytes(join(dir, path), content);
  expect(server.requests).toBe(0);
});

test('once the cluster has lost them, the same bytes uploaded again succeed, and other bytes do not', async () => {
  const node = await single();
  const contents = { file: 'one', 'dir/big': noise(MiB), 'dir/small': 'two' };
  const root = await directoryOf(contents);
  const lock = await lockFile(node, '--ttl', '0s', join(root, 'file'), join(root, 'dir'));
  const uploadAgain = async (files) => {
    for (const [path, content] of Object.entries(files)) fs.writeFileSync(join(root, path), content);
    fs.rmSync(node.place.taskDir, { recursive: true, force: true });
    // A fetch that has failed on one file leaves the others to finish.
    await eventually(async () => (await node.ask('/v1/status')).transfers).toEqual([]);
    await node.cli('purge');
    expect(await node.cids()).toEqual([]);
    return node.tryFetch('--lock', lock);
  };
  expect(await uploadAgain(contents)).toMatchObject({
    status: 0,
    resources: [{ source: 'origin' }, { source: 'origin' }],
  });
  const changed = { status: 65, error: { code: 'CHANGED_SINCE_LOCKED', retryable: false } };
  expect(await uploadAgain({ file: 'six' })).toMatchObject(changed);
  expect(await uploadAgain({ file: 'one', 'dir/small': 'ten' })).toMatchObject(changed);
});

test('--no-read records versions only, and a task then refuses any other', async () => {
  const [node, server] = [await single(), await origin()];
  const lock = await lockFile(node, '--no-read', server.put('a', 'one'));
  expect(server.reads).toBe(0);
  expectBytes((await node.fetch('--lock', lock)).link, 'one');
  server.put('a', 'two');
  expect(await node.tryFetch('--lock', lock)).toMatchObject({ status: 65 });
  expect(await node.cli('lock', '--no-read', `${server.base}/a?id=1`)).toMatchObject({ status: 64 });
});

test('a demanded digest is checked on a hit as on a miss', async () => {
  const [node, server, bytes] = [await single(), await origin(), noise(MiB + 1)];
  const url = server.put('a.bin', bytes);
  for (const source of ['miss', 'hit']) {
    const dir = node.newDir();
    const { status, error } = await node.cli('fetch', '--dir', dir, `${url}#sha256=${sha256(source)}`);
    expect([status, fs.readdirSync(dir)]).toEqual([65, []]);
    expect(error.message).toContain(sha256(bytes));
  }
  expect(await node.fetch(`${url}#model&sha256=${sha256(bytes).toUpperCase()}`)).toMatchObject({ name: 'model' });
});

test('--max-age trusts a recent check, and only for as long as it says', async () => {
  const [node, server] = [await single(), await origin()];
  const url = server.put('a', 'one');
  await node.fetch(url);
  server.put('a', 'two');
  server.requests = 0;
  expectBytes((await node.fetch(url, '--max-age', '1h')).link, 'one');
  expect(server.requests).toBe(0);
  expectBytes((await node.fetch(url, '--max-age', '1ms')).link, 'two');
  expectBytes((await node.fetch(url, '--max-age', '1h')).link, 'two');
});

test('a lock returns only once other nodes have its files, so the submit host may go', async () => {
  const [submit, ...others] = await cluster(4, '--replicas', '3');
  const root = await directoryOf({ big: noise(MiB), small: 's' });
  const lock = await lockFile(submit, root);
  await submit.kill();
  expect((await Promise.all(others.map((node) => node.cids()))).flat()).toHaveLength(4);
  fs.rmSync(join(root, 'big'));
  for (const node of others) expectBytes(join((await node.fetch('--lock', lock)).link, 'big'), noise(MiB));
});

test('a lock never asks for a URI that has lost its query, and the full URI beside it makes up for that', async () => {
  const [node, server] = [await single(), await origin()];
  const url = `${server.put('a', 'one')}?id=1`;
  const lock = await lockFile(node, '--ttl', '0s', url);
  await node.cli('purge');
  server.requests = 0;
  expect(await node.tryFetch('--lock', lock)).toMatchObject({
    status: 66,
    stderr: expect.stringContaining('beside --lock'),
  });
  expect(server.requests).toBe(0);
  expectBytes((await node.fetch('--lock', lock, url)).link, 'one');
});

test('a digest mismatch under --max-age has the origin asked again, and a refused file can be purged', async () => {
  const [node, server] = [await single(), await origin()];
  const url = server.put('a', 'one');
  expect(await node.tryFetch(`${url}#sha256=${sha256('two')}`)).toMatchObject({ status: 65 });
  expect((await node.cli('purge', url)).purged).toHaveLength(1);
  await node.fetch(url);
  server.put('a', 'two');
  expectBytes((await node.fetch(`${url}#sha256=${sha256('two')}`, '--max-age', '1h')).link, 'two');
});

test("one caller's expired signature does not fail another who shares its transfer", async () => {
  const [node, bytes] = [await single(), noise(1000)];
  let refuseFirst;
  let secondHasAsked = false;
  const base = await serve((request, response) => {
    secondHasAsked ||= request.url.includes('fresh');
    const send = () => response.writeHead(200, { etag: '"v"', 'content-length': bytes.length }).end(bytes);
    if (request.headers.range === 'bytes=0-0' || request.url.includes('fresh')) send();
    else if (refuseFirst) response.writeHead(403).end();
    else refuseFirst = () => response.writeHead(403).end();
  });
  const signed = (signature) => `${base}/a?X-Amz-Credential=c&X-Amz-Signature=${signature}`;
  const first = node.tryFetch(signed('expiring'));
  await eventually(() => refuseFirst).toBeDefined();
  const second = node.spawn('fetch', '--dir', node.newDir(), signed('fresh'));
  await eventually(() => secondHasAsked).toBe(true);
  // A whole command is time enough for the answer to reach the agent.
  expect((await node.cli('status')).transfers).toHaveLength(1);
  refuseFirst();
  expect([(await first).status, (await second.exited).status]).toEqual([77, 0]);
});

test('a URI that cannot be parsed is not shown, since its password cannot be found', async () => {
  const node = await single();
  for (const uri of ['http://u:SECRET#x@h/f', 'http://u:SECRET?x@h/f', 'http://u:SECRET,x@h/f', 'http:/u:SECRET@h/f']) {
    const result = await node.tryFetch('--files', uri);
    expect(result.status).toBe(64);
    expect(JSON.stringify(result)).not.toContain('SECRET');
  }
});
