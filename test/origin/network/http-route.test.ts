import dns from 'node:dns';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect, createServer as createTcpServer } from 'node:net';
import { Worker } from 'node:worker_threads';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { proxyFor } from '../../../src/origin/network/http-route.ts';
import { failure, HASTY, originsWith, readAll, serve, signal } from '../harness.ts';

const text = async (uri, env = {}, retryPolicy = HASTY) =>
  `${await readAll(await originsWith(env, { retryPolicy }).probe(uri, signal))}`;

test.each([
  ['127.0.0.0/8', '127.1.2.3', true],
  ['other, 10.0.0.0/8 192.168.4.0/22', '192.168.7.255', true],
  ['192.168.4.0/22', '192.168.8.0', false],
  ['10.1.2.3/16', '10.1.0.1', true],
  ['10.1.2.3/32', '10.1.2.4', false],
  ['10.1.2.3:80', '10.1.2.3', true],
  ['10.1.2.3:81', '10.1.2.3', false],
  ['2.3', '10.1.2.3', false],
  ['10.0.0.0/33,10.0.0.0/,10.0.0.0/x', '10.0.0.1', false],
  ['127.0.0.0/8', 'localhost', false],
  ['::1', '[::1]', true],
  ['[0:0::1]', '[::1]', true],
  ['[::1]:80', '[::1]', true],
  ['FD00::/8', '[fd12::7]', true],
  ['fd00::/16', '[fd12::7]', false],
  ['::/0', '10.0.0.1', false],
  ['example.test.', 'www.example.test', true],
  ['example.test', 'example.test.', true],
])('NO_PROXY=%s exempts %s: %s', (NO_PROXY, host, exempt) => {
  expect(proxyFor(new URL(`http://${host}`), { HTTP_PROXY: 'p', NO_PROXY }) === undefined).toBe(exempt);
});

test('behind a proxy, the stall limit ends a silent origin, a body that stops and a tunnel that never opens', async () => {
  const tunnels = [];
  const proxy = createServer(({ method, url }, response) => {
    if (url.endsWith('/stops')) method === 'HEAD' ? response.end() : response.write('a');
  }).on('connect', (_, socket) => tunnels.push(socket.on('error', () => {})));
  const HTTP_PROXY = await serve(undefined, proxy);
  const uris = ['http://origin.test/silent', 'http://origin.test/stops', 'https://origin.test/'];
  const reads = uris.map((uri) => text(uri, { HTTP_PROXY }, { ...HASTY, stallTimeoutMs: 1000 }));
  await Promise.all(reads.map((read, index) => failure(read, index === 1 ? 'CHANGED' : 'TIMEOUT')));
  for (const socket of tunnels) socket.destroy();
}, 20_000);

test('a SOCKS5 proxy is spoken to without TLS', async () => {
  const uri = await serve((_, response) => response.end('through'));
  let tunnels = 0;
  const proxy = createTcpServer(async (socket) => {
    const [[version]] = await once(socket, 'data');
    if (version !== 5) return socket.destroy();
    socket.write(Buffer.from([5, 0]));
    await once(socket, 'data');
    socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    tunnels++;
    const onward = connect(new URL(uri).port, '127.0.0.1');
    for (const end of [socket, onward]) end.on('error', () => {});
    socket.pipe(onward).pipe(socket);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  expect(await text(uri, { HTTP_PROXY: `socks5://127.0.0.1:${proxy.address().port}` })).toBe('through');
  expect(tunnels).toBeGreaterThan(0);
});

describe('a name with several addresses', () => {
  function resolveTo(...addresses) {
    const found = addresses.map((address) => ({ address, family: address.includes(':') ? 6 : 4 }));
    const { lookup } = dns;
    const spy = vi
      .spyOn(dns, 'lookup')
      .mockImplementation((name, ...rest) =>
        name.startsWith('dual.test') ? setImmediate(rest.at(-1), null, found) : lookup(name, ...rest),
      );
    onTestFinished(() => spy.mockRestore());
  }

  /** A server whose queue of connections is full, so that the kernel drops every SYN until `resume` is called. */
  async function deafServer(address, port = 0) {
    const gate = new Int32Array(new SharedArrayBuffer(4));
    const source = `
      const { parentPort, workerData: { gate, ...place } } = require('node:worker_threads');
      const server = require('node:http').createServer((_, response) => response.end('late'));
      server.listen({ ...place, backlog: 1 }, () => {
        parentPort.postMessage(server.address().port);
        Atomics.wait(gate, 0, 0);
      });`;
    const worker = new Worker(source, { eval: true, workerData: { gate, host: address, port } });
    const [bound] = await once(worker, 'message');
    const knock = () => connect(bound, address).on('error', () => {});
    const queued = [knock(), knock()];
    await Promise.all(queued.map((socket) => once(socket, 'connect')));
    const dropped = knock();
    onTestFinished(async () => {
      for (const socket of [...queued, dropped]) socket.destroy();
      await worker.terminate();
    });
    const resume = () => Atomics.store(gate, 0, 1) && Atomics.notify(gate, 0);
    return { port: bound, resume, isDropping: () => dropped.connecting };
  }

  test('is looked up with its last dot, so that no search domain applies', async () => {
    const { port } = new URL(await serve((_, response) => response.end('full')));
    resolveTo('127.0.0.1');
    expect(await text(`http://dual.test.:${port}`)).toBe('full');
    expect(dns.lookup.mock.calls[0][0]).toBe('dual.test.');
  });

  test.each(['origin', 'proxy'])('is reached though the first SYN to the %s is lost', async (role) => {
    const { port, resume, isDropping } = await deafServer('127.0.0.1');
    resolveTo('127.0.0.1', '::1');
    const place = `http://dual.test:${port}`;
    let wasDropping = false;
    // The kernel sends the second SYN after a second.
    setTimeout(() => {
      wasDropping = isDropping();
      resume();
    }, 800);
    expect(await (role === 'origin' ? text(place) : text('http://origin.test', { HTTP_PROXY: place }))).toBe('late');
    expect(wasDropping).toBe(true);
  });

  test('is reached at a later address while the first stays silent, and is down if all fail', async () => {
    const { port } = new URL(await serve((_, response) => response.end('second')));
    const { isDropping } = await deafServer('127.0.0.2', Number(port));
    const uri = `http://dual.test:${port}`;
    resolveTo('127.0.0.2', '127.0.0.3', '127.0.0.1');
    expect([await text(uri), isDropping()]).toEqual(['second', true]);
    vi.restoreAllMocks();
    resolveTo('127.0.0.3', '127.0.0.4');
    expect(await failure(text(uri), 'ORIGIN_DOWN')).toContain('refused');
    vi.restoreAllMocks();
    resolveTo('127.0.0.2', '127.0.0.3');
    expect(await failure(text(uri, {}, { ...HASTY, connectTimeoutMs: 400 }), 'ORIGIN_DOWN')).toContain('not answer');
  });
});
