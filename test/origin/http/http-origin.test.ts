import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { connect } from 'node:net';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { proxyFor } from '../../../src/origin/network/http-route.ts';
import { fakeHttp } from '../fakes.ts';
import { failure, HASTY, MiB, originsWith, readAll, scratch, serve, signal } from '../harness.ts';

const bytes = randomBytes(3 * MiB);
const LONG_AGO = new Date(1e12).toUTCString();
const probe = (uri, env = {}) => originsWith(env).probe(uri, signal);
const text = async (uri, env) => `${await readAll(await probe(uri, env))}`;

/** A server that ignores Range, and breaks off the first `cuts` bodies. */
async function plain(body, headers, cuts = 0) {
  const gets = [];
  const uri = await serve((request, response) => {
    response.writeHead(200, headers);
    if (request.method === 'GET' && gets.push(request) <= cuts) {
      response.write(body.subarray(0, 99_999), () => response.socket.end());
    } else response.end(body);
  });
  return { uri, gets };
}

describe('ranges and lengths', () => {
  const dated = { 'last-modified': LONG_AGO, 'content-length': bytes.length };

  test('a server that ignores Range sends nothing for a probe, and the file once for a read', async () => {
    const { uri, gets } = await plain(bytes, dated);
    const file = await probe(uri);
    expect(gets).toHaveLength(0);
    expect((await readAll(file)).equals(bytes)).toBe(true);
    expect(gets).toHaveLength(1);
  });

  test.each([dated, { etag: '"v"' }])(
    'with no ranges, a broken read skips the bytes that it has (%o)',
    async (headers) => {
      const { uri, gets } = await plain(bytes, headers, 1);
      expect((await readAll(await probe(uri))).equals(bytes)).toBe(true);
      expect(gets).toHaveLength(2);
    },
  );

  test('a body that always ends early is an error, never a short file', async () => {
    await failure(readAll(await probe((await plain(bytes, dated, Infinity)).uri)), 'ORIGIN_DOWN');
  });

  test.each([10, '*'])('ranges shorter than asked are joined, with a total of %s', async (total) => {
    const uri = await serve(({ headers: { range } }, response) => {
      const start = Number(/\d+/.exec(range)?.[0]);
      if (range === undefined) response.writeHead(200, { etag: '"v"' }).end('0123456789');
      else if (start >= 10) response.writeHead(416).end();
      else
        response.writeHead(206, { etag: '"v"', 'content-range': `bytes ${start}-${start}/${total}` }).end(`${start}`);
    });
    const file = await probe(uri);
    expect([file.sizeBytes, `${await readAll(file, 4)}`, `${await readAll(file, 10)}`]).toEqual([
      undefined,
      '456789',
      '',
    ]);
  });

  test('a range other than the one asked for is refused', async () => {
    const uri = await serve(({ method }, response) => {
      if (method === 'HEAD') response.writeHead(200, { etag: '"v"', 'content-length': 4 }).end();
      else response.writeHead(206, { etag: '"v"', 'content-range': 'bytes 2-3/4' }).end('cd');
    });
    await failure(readAll(await probe(uri), 1), 'ORIGIN_DOWN');
  });

  test('Content-Encoding is left alone', async () => {
    const packed = gzipSync('text');
    const { uri, gets } = await plain(packed, { 'content-encoding': 'gzip' });
    expect(await readAll(await probe(uri))).toEqual(packed);
    expect(gets[0].headers['accept-encoding']).toBe('identity');
  });
});

describe('versions', () => {
  test.each([{}, { etag: 'W/"v"' }])('a reply with %o has no version, and cannot be resumed', async (headers) => {
    const file = await probe((await plain(bytes, headers, 1)).uri);
    expect(file.version).toBeUndefined();
    await failure(readAll(file), 'CHANGED');
    await failure(readAll(file, 1), 'CHANGED');
    expect((await readAll(file)).equals(bytes)).toBe(true);
  });

  test('a weak ETag with a date is a version, but ranges are not joined under it', async () => {
    const headers = { etag: 'W/"v"', 'last-modified': LONG_AGO, 'content-length': bytes.length };
    const { uri, gets } = await plain(bytes, headers, 1);
    const file = await probe(uri);
    expect(file.version).toBeDefined();
    await failure(readAll(file), 'CHANGED');
    expect(gets.map(({ headers }) => headers.range)).toEqual([undefined]);
  });

  const stamps = {
    'Last-Modified': (seconds) => ({ 'last-modified': new Date(seconds * 1000).toUTCString() }),
    "nginx's ETag": (seconds) => ({ etag: `"${seconds.toString(16)}-3"` }),
  };

  test('a second write in the same second is not missed, and a timestamp that is new on every request gives no version', async () => {
    const now = () => Math.floor(Date.now() / 1000);
    const stamping = (kind, seconds) => serve((_, response) => response.writeHead(200, stamps[kind](seconds())).end());
    const outlivesItsTick = async (kind) => {
      const written = now();
      expect((await probe(await stamping(kind, () => written))).version).toBeDefined();
      expect(now()).toBeGreaterThan(written);
    };
    const [page] = await Promise.all([
      stamping('Last-Modified', now).then(probe),
      failure(stamping("nginx's ETag", now).then(probe), 'CHANGED'),
      ...Object.keys(stamps).map(outlivesItsTick),
    ]);
    expect(page.version).toBeUndefined();
  });
});

describe('redirects and signatures', () => {
  test('a redirect that moves between two files of one time and length makes a new version', async () => {
    let latest = '/one';
    const uri = await serve(({ url }, response) => {
      if (url === '/') response.writeHead(302, { location: latest }).end();
      else response.writeHead(200, { 'last-modified': LONG_AGO, 'content-length': 4 }).end(url);
    });
    const before = await probe(uri);
    latest = '/two';
    const after = await probe(uri);
    expect([after.identity, after.version === before.version]).toEqual([before.identity, false]);
    expect([`${await readAll(before)}`, `${await readAll(after)}`]).toEqual(['/one', '/two']);
  });

  test('a password follows a redirect only to the same server', async () => {
    const seen = [];
    const note = ({ headers }) => seen.push(headers.authorization);
    const other = await serve((request, response) => note(request) && response.end('x'));
    const own = await serve((request, response) => {
      note(request);
      response.writeHead(307, { location: request.url === '/' ? '/next' : other }).end();
    });
    await probe(own.replace('//', '//me:p%40ss@'));
    expect(seen).toEqual([...Array(2).fill(`Basic ${btoa('me:p@ss')}`), undefined]);
  });

  test.each([
    ['/loop?token=hush', 'ORIGIN_DOWN'],
    ['file:///tmp/hush', 'FORBIDDEN'],
  ])('a redirect to %s fails', async (location, code) => {
    await failure(probe(await serve((_, response) => response.writeHead(302, { location }).end())), code);
  });

  test('a signed redirect is renewed when it has expired, or was for another method', async () => {
    const { wire, files, put } = await fakeHttp();
    await put('a', bytes);
    let epoch = 0;
    const uri = await serve((request, response) => {
      const target = `/blob?for=${request.method}${epoch}`;
      if (request.url === '/') response.writeHead(302, { location: target }).end();
      else if (request.url !== target) response.writeHead(403).end();
      else wire.sendFile(request, response, files.get('a'));
      if (request.url === target) epoch++;
    });
    expect((await readAll(await probe(uri), 2 * MiB)).equals(bytes.subarray(2 * MiB))).toBe(true);
    expect(epoch).toBe(3);
  });

  test('a presigned URL is never sent HEAD, and only its signature is left out of its identity', async () => {
    const { uri, put, wire } = await fakeHttp();
    await put('a', '');
    const signed = (id, signature) => probe(`${uri('a')}?X-Amz-Credential=c&id=${id}&X-Amz-Signature=${signature}`);
    const files = [await signed(1, 'x'), await signed(1, 'y'), await signed(2, 'x')];
    expect(files.map(({ identity }) => identity)).toEqual([1, 1, 2].map((id) => `${uri('a')}?id=${id}`));
    expect(await readAll(files[0])).toHaveLength(0);
    expect(wire.requests.map(({ method }) => method)).not.toContain('HEAD');
    expect((await probe(`${uri('a')}?Expires=1&sig=x`)).identity).toBe(`${uri('a')}?Expires=1&sig=x`);
  });
});

describe('retries, proxies and TLS', () => {
  test('Retry-After is waited for', async () => {
    const times = [];
    const uri = await serve((_, response) => {
      response.writeHead(times.push(performance.now()) === 1 ? 429 : 200, { 'retry-after': 1 }).end();
    });
    await probe(uri);
    expect(times[1] - times[0]).toBeGreaterThan(990);
  });

  test('a refused connection and a silent server are told apart', async () => {
    const server = createServer();
    const uri = `${await serve(undefined, server)}/a?token=hush`;
    await failure(originsWith({}, { retryPolicy: { ...HASTY, stallTimeoutMs: 1 } }).probe(uri, signal), 'TIMEOUT');
    server.closeAllConnections();
    await once(server.close(), 'close');
    expect(await failure(probe(uri), 'ORIGIN_DOWN')).toContain('refused');
  });

  test('HTTP_PROXY is used unless NO_PROXY says otherwise', async () => {
    const direct = await serve((_, response) => response.end('direct'));
    const proxy = await serve(({ url, headers }, response) => response.end(`${url} ${headers['proxy-authorization']}`));
    const HTTP_PROXY = proxy.replace('http://', 'me:pw@');
    expect(await text(direct, { HTTP_PROXY })).toBe(`${direct}/ Basic ${btoa('me:pw')}`);
    expect(await text(direct, { HTTP_PROXY, NO_PROXY: 'other, 127.0.0.1' })).toBe('direct');
    await failure(probe(direct, { HTTP_PROXY: 'ftp://me:hush@proxy' }), 'CONFIG');
    await failure(probe(direct, { HTTP_PROXY: await serve((_, reply) => reply.writeHead(407).end()) }), 'FORBIDDEN');
  });

  test("a caller's proxy serves that caller alone, and is named in errors without its password", async () => {
    const origins = originsWith();
    const uri = await serve((_, response) => response.end('direct'));
    const { host } = new URL(await serve((_, response) => response.writeHead(502).end()));
    const http_proxy = `me:hush@${host}`;
    expect(await failure(origins.probe(uri, signal, { http_proxy }), 'ORIGIN_DOWN')).toContain(`proxy ${host}`);
    expect(`${await readAll(await origins.probe(uri, signal))}`).toBe('direct');
  });

  test.each([
    ['*', true],
    ['x, Example.test', true],
    ['.example.test', true],
    ['*.example.test:443', true],
    ['example.test:80', false],
    ['ample.test,', false],
  ])('NO_PROXY=%s exempts https://www.example.test: %s', (NO_PROXY, exempt) => {
    expect(proxyFor(new URL('https://www.example.test'), { HTTPS_PROXY: 'p', NO_PROXY }) === undefined).toBe(exempt);
  });

  test.each(['https', 'swebhdfs'])(
    '%s to a plain port is a configuration error, and is not retried',
    async (scheme) => {
      let connections = 0;
      const server = createServer().on('connection', () => connections++);
      const uri = `${await serve(undefined, server)}/a`.replace('http', scheme);
      expect(await failure(probe(uri), 'CONFIG')).toContain('TLS');
      expect(connections).toBe(1);
    },
  );

  test("a private CA is trusted once it is named, also through a proxy's tunnel", async () => {
    const dir = scratch();
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test';
    execFileSync('openssl', [...request.split(' '), '-addext', 'subjectAltName=IP:127.0.0.1'], {
      cwd: dir,
      stdio: 'pipe',
    });
    const pair = { key: readFileSync(`${dir}/key`), cert: readFileSync(`${dir}/cert`) };
    const server = createTlsServer(pair, (_, response) => response.end('secure'));
    const uri = (await serve(undefined, server)).replace('http', 'https');
    const SSL_CERT_FILE = `${dir}/cert`;
    expect(await failure(probe(uri), 'FORBIDDEN')).toContain('SSL_CERT_FILE');
    await failure(probe(uri, { SSL_CERT_FILE: `${dir}/none` }), 'CONFIG');
    expect(await text(uri, { SSL_CERT_FILE })).toBe('secure');
    const origins = originsWith();
    for (const name of ['SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'NODE_EXTRA_CA_CERTS']) {
      expect(`${await readAll(await origins.probe(uri, signal, { [name]: SSL_CERT_FILE }))}`).toBe('secure');
    }
    await failure(origins.probe(uri, signal), 'FORBIDDEN');
    const misnamed = probe(uri.replace('127.0.0.1', 'localhost'), { SSL_CERT_FILE });
    expect(await failure(misnamed, 'FORBIDDEN')).toContain('another host name');

    const proxy = createServer().on('connect', ({ headers }, socket) => {
      if (!headers['proxy-authorization']) return socket.end('HTTP/1.1 407 No\r\n\r\n');
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      const onward = connect(server.address().port, '127.0.0.1');
      for (const end of [socket, onward]) end.on('error', () => {});
      socket.pipe(onward).pipe(socket);
    });
    const HTTPS_PROXY = await serve(undefined, proxy);
    expect(await failure(probe(uri, { SSL_CERT_FILE, HTTPS_PROXY }), 'FORBIDDEN')).toContain('proxy');
    expect(await text(uri, { SSL_CERT_FILE, HTTPS_PROXY: HTTPS_PROXY.replace('//', '//me:pw@') })).toBe('secure');
  });
});
