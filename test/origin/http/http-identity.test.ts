import dns from 'node:dns';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { isHostLocal } from '../../../src/origin/network/http-route.ts';
import { bootId } from '../../../src/os/process-id.ts';
import { failure, originsWith, readAll, SECRET, serve, signal } from '../harness.ts';

vi.mock('../../../src/os/process-id.ts');
afterEach(() => vi.restoreAllMocks());

const TAGGED = { etag: '"v"' };
const STORED = { etag: `"${'5'.repeat(32)}"`, 'x-goog-generation': '1' };
const answering = (headers) =>
  serve((_, response) => response.writeHead(200, { ...headers, 'content-length': 1 }).end('x'));

/** As a new agent on that host sees it. */
function probeOn(host, uri, env = {}, options = {}) {
  vi.mocked(bootId).mockReturnValue(host);
  return originsWith(env, options).probe(uri, signal);
}

async function areShared(one, other) {
  return (await probeOn(...one)).identity === (await probeOn(...other)).identity;
}

/** A server that is not at a loopback address, as far as an agent can tell: it is reached through a proxy. */
async function remote(headers) {
  return { uri: 'http://origin.test/a', env: { HTTP_PROXY: await answering(headers) } };
}

describe('two hosts', () => {
  test.each([
    [{}, true],
    [TAGGED, true],
    [{ vary: 'Accept-Encoding, Origin,Authorization', 'cache-control': 'no-cache, max-age=0' }, true],
    [{ ...TAGGED, 'cache-control': 'private="set-cookie, private"' }, true],
    [{ ...TAGGED, 'set-cookie': 'balancer=1' }, true],
    [{ ...STORED, 'cache-control': 'private, no-store' }, true],
    [{ 'set-cookie': 'session=1' }, false],
    [{ 'cache-control': 'no-store' }, false],
    [{ 'cache-control': ['max-age=0', 'Private'] }, false],
    [{ ...TAGGED, 'cache-control': 'max-age=0,private' }, false],
    [{ ...TAGGED, 'cache-control': 'no-store' }, false],
    [{ ...TAGGED, vary: '*' }, false],
    [{ ...TAGGED, vary: ['Accept', 'X-Forwarded-For'] }, false],
  ])('share a reply with %o: %s', async (headers, shared) => {
    const { uri, env } = await remote(headers);
    expect(await areShared(['a', uri, env], ['b', uri, env])).toBe(shared);
    expect((await probeOn('a', uri, env)).isPrivate).toBe(!shared);
  });

  test.each([{}, TAGGED])('do not share a loopback reply with %o, as two agents of one host do', async (headers) => {
    const { port } = new URL(await answering(headers));
    vi.spyOn(dns, 'lookup').mockImplementation((_name, _options, done) =>
      done(null, [{ address: '127.0.0.1', family: 4 }]),
    );
    for (const name of ['127.0.0.1', 'localhost', 'own-name.test']) {
      const uri = `http://${name}:${port}/`;
      expect([await areShared(['a', uri], ['b', uri]), await areShared(['a', uri], ['a', uri])]).toEqual([false, true]);
    }
  });

  test('do not share what a private redirect, or one to loopback, leads to', async () => {
    for (const redirect of [{ location: '/mine', 'cache-control': 'private' }, { location: 'http://localhost/mine' }]) {
      const HTTP_PROXY = await serve(({ url }, response) =>
        (url.endsWith('/mine') ? response : response.writeHead(302, redirect)).end('x'),
      );
      const caller = ['http://origin.test/me', { HTTP_PROXY }];
      expect(await areShared(['a', ...caller], ['b', ...caller])).toBe(false);
    }
  });
});

test.each([
  ...['localhost.', 'db.localhost', '127.9.9.9', '0.0.0.0', '[::1]', '[::]', '[::ffff:7f00:1]'].map((host) => [
    host,
    true,
  ]),
  ...['169.254.7.7', '[fe80::1]'].map((host) => [host, true]),
  ...['localhost.test', 'notlocalhost', '10.0.0.1', '128.0.0.1', '[fd00::1]'].map((host) => [host, false]),
])('%s means another server on each host: %s', (host, expected) => {
  expect(isHostLocal(host)).toBe(expected);
});

test.each([{}, TAGGED, { ...TAGGED, 'cache-control': 'public' }])(
  'a reply with %o is shared under one password only',
  async (headers) => {
    const { uri, env } = await remote(headers);
    const as = (host, password) => [host, uri.replace('//', `//u:${password}@`), env];
    expect([await areShared(as('a', 'A'), as('a', 'B')), await areShared(as('a', 'A'), as('b', 'A'))]).toEqual([
      false,
      true,
    ]);
  },
);

test("an identity holds no password, and cannot be worked out without the cluster's secret", async () => {
  const uri = (await answering({})).replace('//', `//u:${SECRET}@`);
  const identities = [];
  for (const secret of ['one', 'one', 'two']) {
    identities.push((await probeOn('a', `${uri}/?sv=1&sig=${SECRET}`, {}, { secret: Buffer.from(secret) })).identity);
  }
  expect(identities.map((identity) => identities.indexOf(identity))).toEqual([0, 0, 2]);
  expect(identities.join()).not.toContain(SECRET);
});

test.each([
  [{}, false],
  [{ ...TAGGED, 'cache-control': 'private' }, false],
  [TAGGED, true],
  [{ ...STORED, 'cache-control': 'private, max-age=0' }, true],
])('two signatures, or two proxies, share a reply with %o: %s', async (headers, shared) => {
  const [{ uri, env }, other] = [await remote(headers), await remote(headers)];
  const origins = originsWith();
  const identityOf = async (signature, settings) =>
    (await origins.probe(`${uri}?sv=1&sig=${signature}`, signal, settings)).identity;
  const first = await identityOf('A', env);
  const others = [await identityOf('A', env), await identityOf('B', env), await identityOf('A', other.env)];
  expect(others.map((identity) => identity === first)).toEqual([true, shared, shared]);
});

test.each([{ 'cache-control': 'no-store' }, { vary: '*' }])(
  'a reply with %o has no version, and stays with its agent',
  async (headers) => {
    const uri = await answering({ ...TAGGED, ...headers });
    expect((await probeOn('a', uri)).version).toBeUndefined();
    expect(await areShared(['a', uri], ['a', uri])).toBe(false);
  },
);

test.each([{}, TAGGED])('a reply with %o that is private only for GET is not read for others', async (headers) => {
  const uri = await serve(({ method }, response) => {
    response
      .writeHead(200, { ...headers, 'content-length': 1, ...(method === 'GET' && { 'cache-control': 'private' }) })
      .end('x');
  });
  const origins = originsWith();
  await failure(readAll(await origins.probe(uri, signal)), 'CHANGED');
  const again = await origins.probe(uri, signal);
  expect([again.isPrivate, `${await readAll(again)}`]).toEqual([true, 'x']);
});
