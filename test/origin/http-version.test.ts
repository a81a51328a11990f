import { randomBytes, randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { fakeHttp } from './fakes.ts';
import { failure, MiB, originsWith, readAll, serve, signal } from './harness.ts';

const DATED = { 'last-modified': new Date(1e12).toUTCString() };
const DIGEST = { etag: `"${'5'.repeat(32)}"` };
const STORE = { 'x-amz-request-id': '1' };
const SIGNATURE = '?X-Amz-Credential=c&X-Amz-Signature=hush';
const probe = (uri) => originsWith().probe(uri, signal);
const send = (response, headers, body) =>
  response.writeHead(200, { ...headers, 'content-length': body.length }).end(body);
const redirecting = (target) => serve((_, response) => response.writeHead(302, { location: target() }).end());

describe('behind a redirect', () => {
  test.each([DATED, { etag: '"v1"' }, { ...DATED, ...DIGEST }])(
    'another query or host is another version, though %o stays',
    async (headers) => {
      const mirror = () => serve((_, response) => send(response, headers, 'text'));
      const [one, two] = [await mirror(), await mirror()];
      let target;
      const uri = await redirecting(() => target);
      const versions = [];
      for (target of [`${one}/dl?id=A`, `${one}/dl?id=A`, `${one}/dl?id=B`, `${two}/dl?id=B`]) {
        versions.push((await probe(uri)).version);
      }
      expect(versions.map((version) => versions.indexOf(version))).toEqual([0, 0, 2, 3]);
      expect(versions).not.toContain(undefined);
    },
  );

  test.each([
    ['/', { ...DATED, ...DIGEST, ...STORE }, true],
    ['/', DIGEST, true],
    ['/a?jwt=', { ...DATED, etag: '"0x8D"', 'x-ms-version': '1' }, true],
    [`/a${SIGNATURE}`, DATED, true],
    ['/', { ...DATED, etag: '"v1"' }, false],
    ['/a?token=', { ...DATED, ...DIGEST, 'x-amz-cf-id': '1' }, false],
  ])('all nodes agree on a fresh token after %s with %o (versioned: %s)', async (prefix, headers, versioned) => {
    const mirror = await serve((_, response) => send(response, headers, 'text'));
    const uri = await redirecting(() => mirror + prefix + randomUUID());
    const [here, there] = [await probe(uri), await probe(uri)];
    expect([here.version === there.version, here.version !== undefined]).toEqual([true, versioned]);
    expect(`${await readAll(here)}`).toBe('text');
  });
});

test("only a store's digest is trusted within the second of its write", async () => {
  const looksAt = async (headers) => {
    const now = new Date().toUTCString();
    let looks = 0;
    const stamps = { ...DIGEST, 'last-modified': now, date: now };
    await probe(await serve((_, response) => ++looks && send(response, { ...stamps, ...headers }, 'text')));
    return looks;
  };
  expect(await Promise.all([looksAt({}), looksAt(STORE)])).toEqual([2, 1]);
});

describe('a presigned URL', () => {
  test('is read to its end though it expires on the way, and is then said to have expired', async () => {
    const { wire, files, put } = await fakeHttp();
    await put('a', randomBytes(5 * MiB));
    let requests = 0;
    const base = await serve((request, response) =>
      ++requests > 2 ? response.writeHead(403).end() : wire.sendFile(request, response, files.get('a')),
    );
    const file = await probe(`${base}/${SIGNATURE}`);
    expect((await readAll(file)).equals(files.get('a').bytes)).toBe(true);
    expect(await failure(readAll(file), 'FORBIDDEN')).toContain('may have expired');
  });

  test('is still held to its version', async () => {
    let headers = { etag: '"one"' };
    const file = await probe(`${await serve((_, response) => send(response, headers, 'text'))}/${SIGNATURE}`);
    for (headers of [{ etag: '"two"' }, {}]) {
      for (const offset of [0, 4]) await failure(readAll(file, offset), 'CHANGED');
    }
  });
});

describe('a server that misleads', () => {
  /** The second probe of a fetch whose first read failed. */
  async function probedAgain(handler) {
    const [origins, uri] = [originsWith(), await serve(handler)];
    await failure(readAll(await origins.probe(uri, signal)), 'CHANGED');
    return origins.probe(uri, signal);
  }

  test.each([
    ['a new ETag each time', () => randomUUID()],
    ['an ETag that comes back', (request) => request === 2],
  ])('with %s has no version', async (_, etagOf) => {
    let requests = 0;
    const file = await probedAgain((_, response) => send(response, { etag: `"${etagOf(++requests)}"` }, 'text'));
    expect([file.version, `${await readAll(file)}`]).toEqual([undefined, 'text']);
  });

  test('with a wrong length for HEAD is asked by GET', async () => {
    const file = await probedAgain(({ method }, response) => send(response, { etag: '"v"' }, method));
    expect([file.version, `${await readAll(file)}`]).toEqual(['"v" 3', 'GET']);
  });

  test('is asked by GET once another node has been misled', async () => {
    const origins = originsWith();
    const uri = await serve(({ method }, response) => send(response, { etag: '"v"' }, method));
    (await origins.probe(uri, signal)).doubt();
    expect(`${await readAll(await origins.probe(uri, signal))}`).toBe('GET');
  });

  test('with a HEAD for what it does not have ends as not found', async () => {
    const handler = ({ method }, response) =>
      method === 'HEAD' ? send(response, { etag: '"v"' }, 'text') : response.writeHead(404).end();
    await failure(probedAgain(handler), 'NOT_FOUND');
  });
});

test('with neither HEAD nor ranges, a version is confirmed by a condition', async () => {
  let etag = '"one"';
  let bodies = 0;
  const uri = await serve(({ method, headers }, response) => {
    if (method === 'HEAD') response.writeHead(405).end();
    else if (headers['if-none-match'] === etag) response.writeHead(304).end();
    else send(response, { etag }, `body ${++bodies}`);
  });
  const file = await probe(uri);
  expect([`${await readAll(file)}`, bodies]).toEqual(['body 2', 2]);
  etag = '"two"';
  await failure(readAll(file, file.sizeBytes), 'CHANGED');
});
