/** Real agents with files large enough for their data threads. */
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { noise, tarOf } from '../materialize/builders.ts';
import { cluster, directoryOf, eventually, expectBytes, MiB, origin, single } from './rig.ts';

const bytes = noise(130 * MiB + 4321);
const logged = ({ agent }, text) => agent.stderr.split(text).length - 1;
const startsOf = (node) => logged(node, 'started the data threads');
const doneBytesOf = async (node) => (await node.ask('/v1/status')).transfers[0]?.doneBytes;

async function restart(node, memberCount, ...args) {
  await node.kill('SIGUSR2');
  node.place.agentCommand.push(...args);
  await node.start(memberCount);
}

test('nodes with unlike threads pass on a file that is still arriving, and outlive its reader', async () => {
  const [[first, reader, second, third], server] = [await cluster(4, '--threads', '3'), await origin()];
  await restart(second, 4, '--threads', '0', '--cleartext-blocks');
  await restart(third, 4, '--threads', '5', '--cleartext-blocks');
  const others = [first, second, third];
  server.pauseAt = 100 * MiB;
  const url = server.put('a.bin', bytes);
  reader.spawn('fetch', '--dir', reader.newDir(), url);
  await eventually(() => doneBytesOf(reader)).toBeGreaterThan(0);
  const fetching = Promise.all(others.map((node) => node.fetch(url)));
  for (const node of others) await eventually(() => doneBytesOf(node)).toBeGreaterThan(90 * MiB);
  await reader.kill();
  server.resume();
  const fetched = await fetching;
  for (const { link } of fetched) expectBytes(link, bytes);
  expect(new Set(fetched.map(({ cid }) => cid)).size).toBe(1);
  expect([reader, ...others].map(startsOf)).toEqual([1, 1, 0, 1]);
});

test('threads serve small files too, end when idle, and start again', async () => {
  const [[a, b], server] = [await cluster(2, '--threads', '2'), await origin()];
  const passOn = async (name, content) => {
    const url = server.put(name, content);
    await a.fetch(url);
    const { link, source } = await b.fetch(url);
    expectBytes(link, content);
    expect(source).toBe('peers');
  };
  const osThreadsOf = ({ agent }) => fs.readdirSync(`/proc/${agent.pid}/task`).length;
  await passOn('small-before', noise(MiB, 1));
  const idleCount = osThreadsOf(a);
  await passOn('large', bytes);
  expect(osThreadsOf(a)).toBe(idleCount + 2);
  await passOn('tiny', 'x');
  await passOn('small-meanwhile', noise(MiB, 2));
  for (const node of [a, b]) await eventually(() => logged(node, 'ended the data threads')).toBe(1);
  expect(osThreadsOf(a)).toBe(idleCount);
  await passOn('small-after', noise(MiB, 3));
  await passOn('large-again', bytes.subarray(1));
  expect([a, b].map(startsOf)).toEqual([2, 2]);
  expect([a, b].map((node) => logged(node, 'no blocks from'))).toEqual([0, 0]);
});

test('threads store a local archive, which is unpacked as it arrives', async () => {
  const directory = await directoryOf({ 'a.tar': tarOf([{ name: 'big', content: bytes }]) });
  const node = await single(['--threads', '3']);
  expectBytes(join((await node.fetch('--archives', join(directory, 'a.tar'))).link, 'big'), bytes);
  expect(await node.cli('verify')).toMatchObject({ status: 0, damaged: [] });
  expect(startsOf(node)).toBe(1);
});

test("a disk that refuses a thread's write fails that fetch, and the agent lives on", async () => {
  const [node, server] = [await single(['--threads', '2'], ['prlimit', `--fsize=${20 * MiB + 1000}`]), await origin()];
  const { status, error } = await node.tryFetch(server.put('big.bin', bytes));
  expect([status, error.message, startsOf(node)]).toEqual([73, expect.stringMatching(/big\.bin.*EFBIG/), 1]);
  expect([await node.usedBytes(), node.scratch()]).toEqual([0, []]);
  expectBytes((await node.fetch(server.put('small', 'fits'))).link, 'fits');
});

test('a copy that is damaged while threads serve it is dropped, and reaches no task', async () => {
  const [[a, b], server] = [await cluster(2, '--threads', '2'), await origin()];
  server.pauseAt = 60 * MiB;
  const url = server.put('a.bin', bytes);
  const first = a.tryFetch(url);
  await eventually(() => doneBytesOf(a)).toBeGreaterThan(50 * MiB);
  const staging = a.scratch().find((name) => !name.endsWith('.manifest'));
  fs.writeFileSync(join(a.cacheDir, 'v1/scratch', staging, 'a.bin'), 'damage', { flag: 'r+' });
  const second = b.fetch(url);
  await eventually(() => logged(b, 'a damaged copy of block 0')).toBeGreaterThan(0);
  await eventually(() => logged(a, 'checking the copy here')).toBeGreaterThan(0);
  server.resume();
  expectBytes((await second).link, bytes);
  const { status, resources } = await first;
  if (status === 0) expectBytes(resources[0].link, bytes);
  else expect(status).toBe(74);
});

test('an agent that is killed resumes what its threads had written', async () => {
  const [node, server] = [await single(['--threads', '2']), await origin()];
  server.pauseAt = 100 * MiB;
  const fetching = node.tryFetch(server.put('a.bin', bytes));
  const manifest = () =>
    join(node.cacheDir, 'v1/scratch', node.scratch().find((name) => name.endsWith('.manifest')) ?? 'none');
  await eventually(() => fs.statSync(manifest(), { throwIfNoEntry: false })?.size ?? 0).toBeGreaterThan(320 * 32);
  await node.kill();
  server.pauseAt = Infinity;
  await node.start();
  const { resources } = await fetching;
  expect(resources[0].bytesFrom.origin).toBeLessThan(51 * MiB);
  expectBytes(resources[0].link, bytes);
});

test('a thread that crashes ends the agent as a bug, and its log stays JSON with many threads', async () => {
  const [[node], server] = [await cluster(1, '--threads', '12'), await origin()];
  const crash = `
    const { threadId } = require('node:worker_threads');
    const fs = require('node:fs');
    const { writev } = fs;
    if (threadId === 1) fs.writev = (...args) => setImmediate(() => { throw new Error('injected'); }) && writev(...args);`;
  await node.kill();
  node.options = { env: { NODE_OPTIONS: `--require ${join(await directoryOf({ 'crash.cjs': crash }), 'crash.cjs')}` } };
  await node.start();
  node.spawn('fetch', '--dir', node.newDir(), server.put('a.bin', bytes));
  const { status, stderr } = await node.agent.exited;
  const lines = stderr
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect([status, lines.at(-1).level, stderr.includes('injected')]).toEqual([70, 'fatal', true]);
});
