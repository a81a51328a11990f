import { randomBytes, randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { fakeHttp } from '../fakes.ts';
import { failure, MiB, originsWith, readAll, serve, signal } from '../harness.ts';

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

  test('still fails the read if its version changes', async () => {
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
    (await origins.probe(uri, signal)).noteMismatch();
    expect(`${await readAll(await origins.probe(uri, signal))}`).toBe('GET');
  });

  test('by answering HEAD for a missing file is reported as not found', async () => {
    const handler = ({ method }, response) =>
      method === 'HEAD' ? send(response, { etag: '"v"' }, 'text') : response.writeHead(404).end();
    await failure(probedAgain(handler), 'NOT_FOUND');
  });
});

test('with neither HEAD nor ranges, a version is confirmed by a conditional request', async () => {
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

describe('a placeholder time', () => {
  const at = (date) => ({ 'last-modified': new Date(date).toUTCString() });
  const NIX = at(1000);
  const versionWith = async (headers) => (await probe(await serve((_, reply) => send(reply, headers, 'text')))).version;

  test.each([
    NIX,
    { ...NIX, etag: '"1-4"' },
    { ...NIX, etag: 'W/"4-3e8"' },
    { ...NIX, etag: '"4-f4240"' },
    { ...NIX, etag: '"2717104418"' },
    { ...NIX, ...DIGEST },
    { ...at(0), etag: '"0-4"' },
    { etag: '"1-4"' },
    { etag: '"12cea601-4"' },
    { etag: `"4-${(499162500e6).toString(16)}"` },
    { ...DATED, etag: '"1-4"' },
    { 'last-modified': 'Mon, 01 Jan 0001 00:00:00 GMT' },
    ...['1979-12-31T23:00Z', '1980-01-01T00:00:01Z', '1980-02-01', '1985-10-26T08:15Z', '2000-01-01'].map(at),
    ...[1153704088e3, '2010-01-01T00:00:02Z', '2010-01-01T00:00+05:30', '2020-02-02'].map(at),
    ...['2038-01-19T03:14:07Z', '2100-03-04T05:06:07Z'].map(at),
    ...['""', 'W/""', 'null', '"None"', '"-1-3"', '"ffffffffffffffff-3"'].map((etag) => ({ etag })),
  ])('in %o gives no version', async (headers) => {
    expect(await versionWith(headers)).toBeUndefined();
  });

  test.each([
    { ...NIX, etag: `"${'5a'.repeat(32)}"` },
    { ...NIX, etag: '"99jka132ijzvvgxag0mlimvdim4k0d4f"' },
    { ...NIX, ...DIGEST, ...STORE },
    // Apache's, for a file whose length, taken for a time, would lie in 1979.
    { ...DATED, etag: `"11e1a300-${(1e15).toString(16)}"` },
    { ...DATED, etag: `W/"4-${(1.7e12).toString(16)}"` },
    at('2010-01-01T00:07:09Z'),
    at('2024-01-01'),
  ])('does not keep %o from having a version', async (headers) => {
    expect(await versionWith(headers)).toBeDefined();
  });
});

describe('with one strong ETag', () => {
  /** `lengthOf` gives the length that a reply states, from its number. */
  async function cdn(lengthOf) {
    const methods = [];
    const uri = await serve(({ method }, response) => {
      const length = lengthOf(methods.push(method));
      response.writeHead(200, { etag: '"v"', ...(length && { 'content-length': length }) }).end('text');
    });
    return { uri, methods };
  }

  test.each([1, 2, 3])('a length that the first %i replies lack costs no second download', async (count) => {
    const { uri, methods } = await cdn((reply) => reply > count && 4);
    const file = await probe(uri);
    expect(`${await readAll(file)}`).toBe('text');
    expect(methods.filter((method) => method === 'GET')).toHaveLength(1);
    expect(file.versionWithSize?.(4) ?? file.version).toBe((await probe(uri)).version);
  });

  test('a length that only the first reply has confirms the read too', async () => {
    expect(`${await readAll(await probe((await cdn((reply) => reply === 1 && 4)).uri))}`).toBe('text');
  });

  test('a late length that differs from what was read fails the read', async () => {
    const { uri, methods } = await cdn(() => methods.slice(0, -1).includes('GET') && 5);
    await failure(readAll(await probe(uri)), 'CHANGED');
  });
});

test.each([2 ** 31, 2 ** 32, 2 ** 40])('a range that crosses byte %d is asked for and placed exactly', async (mark) => {
  const size = mark + 3;
  const uri = await serve(({ method, headers: { range } }, response) => {
    if (method === 'HEAD') return response.writeHead(200, { etag: '"v"', 'content-length': size }).end();
    const [first, last] = range.match(/\d+/g).map(Number);
    const body = 'abcdef'.slice(first - (mark - 3), last + 1 - (mark - 3));
    response.writeHead(206, { etag: '"v"', 'content-range': `bytes ${first}-${last}/${size}` }).end(body);
  });
  const file = await probe(uri);
  expect([file.sizeBytes, `${await readAll(file, mark - 2)}`]).toEqual([size, 'bcdef']);
});
