import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { gzipSync } from 'node:zlib';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Origins } from '../../src/origin/origins.ts';

const origins = new Origins({}, { patience: { connectTimeoutMs: 1000, stallTimeoutMs: 1000, firstBackOffMs: 2 } });
const { signal } = new AbortController();
const dir = mkdtempSync(`${tmpdir()}/origins-`);
const bytes = randomBytes(3_000_000);
afterAll(async () => {
  rmSync(dir, { recursive: true });
  await origins.close();
});

async function readAll(file, offset = 0) {
  const chunks = [];
  for await (const chunk of file.read(offset, signal)) chunks.push(Buffer.from(chunk));
  return Buffer.concat(chunks);
}

async function serve(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

test('a local file is read from any offset, until it is overwritten', async () => {
  writeFileSync(`${dir}/a b`, bytes);
  const file = await origins.probe(`file://${dir}/a b`, signal);
  expect((await readAll(file, 7)).equals(bytes.subarray(7))).toBe(true);
  writeFileSync(`${dir}/a b`, randomBytes(bytes.length));
  await expect(readAll(file, bytes.length)).rejects.toMatchObject({ code: 'CHANGED' });
});

test('what is no file is refused', async () => {
  execFileSync('mkfifo', [`${dir}/fifo`]);
  for (const uri of [`file://${dir}/fifo`, 'file:///dev/null', 'gopher://x/y']) {
    await expect(origins.probe(uri, signal)).rejects.toMatchObject({ code: 'USAGE' });
  }
  await expect(origins.probe(`file://${dir}/none`, signal)).rejects.toMatchObject({ code: 'NOT_FOUND' });
});

test('a broken read resumes through a redirect, though Range is ignored, and stays encoded', async () => {
  const packed = gzipSync(bytes);
  let gets = 0;
  const base = await serve((request, response) => {
    if (request.url === '/old') return response.writeHead(302, { location: '/new' }).end();
    response.writeHead(200, { etag: '"v"', 'content-length': packed.length, 'content-encoding': 'gzip' });
    if (request.method === 'GET' && ++gets === 1) response.write(packed.subarray(0, 99_999), () => response.destroy());
    else response.end(packed);
  });
  expect((await readAll(await origins.probe(`${base}/old`, signal))).equals(packed)).toBe(true);
  expect(gets).toBe(2);
});

test('a young time stamp is waited out', async () => {
  const stamp = new Date().toUTCString();
  const base = await serve((_, response) => response.writeHead(200, { 'last-modified': stamp }).end('x'));
  expect((await origins.probe(base, signal)).version).toBeDefined();
  expect(new Date().toUTCString()).not.toBe(stamp);
});

test('with no validator there is no version and no resuming', async () => {
  const file = await origins.probe(await serve((_, response) => response.end('text')), signal);
  expect([file.version, `${await readAll(file)}`]).toEqual([undefined, 'text']);
  await expect(readAll(file, 1)).rejects.toMatchObject({ code: 'CHANGED' });
});

test.each([
  [404, 'NOT_FOUND'],
  [403, 'FORBIDDEN'],
  [500, 'ORIGIN_DOWN'],
  [0, 'TIMEOUT'],
])('status %i is %s, with no secret', async (status, code) => {
  const base = await serve((_, response) => status && response.writeHead(status).end());
  const error = await origins.probe(`${base.replace('//', '//u:hush@')}/x?t=hush`, signal).catch((e) => e);
  expect(error.code).toBe(code);
  expect(error.message).not.toContain('hush');
});
