import { writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { fakeS3 } from '../fakes.ts';
import { failure, originsWith, readAll, readFiles, scratch, serve, signal } from '../harness.ts';

async function given(keys, options) {
  const s3 = await fakeS3(options);
  for (const key of keys) await s3.put(key, /(\/|\$)$/.test(key) ? '' : 'text');
  const origins = originsWith(s3.env);
  const signer = () => /Credential=(\w+)/.exec(s3.wire.requests.at(-1).headers.authorization)[1];
  return { ...s3, signer, probe: (key, settings) => origins.probe(`s3://bucket/${key}`, signal, settings) };
}

test('the three schemes name one object, and two endpoints name two', async () => {
  const [here, there] = [await given(['a']), await given(['a'])];
  const { identity } = await here.probe('a');
  for (const scheme of ['s3a', 's3n']) {
    expect((await originsWith(here.env).probe(`${scheme}://bucket/a`, signal)).identity).toBe(identity);
  }
  expect((await here.probe('a', { AWS_ENDPOINT_URL: there.base })).identity).not.toBe(identity);
  expect(there.wire.requests).toHaveLength(1);
});

test("a bucket's region is learnt once, and each range is conditional", async () => {
  const { probe, wire, files } = await given(['a'], { region: 'eu-west-1' });
  expect(`${await readAll(await probe('a'))}`).toBe('text');
  expect(wire.requests.map(({ method }) => method)).toEqual(['HEAD', 'HEAD', 'GET', 'HEAD']);
  expect(wire.requests[2].headers['if-match']).toBe(files.get('a').etag);
});

test('a query is sent in the encoding that its signature covers', async () => {
  const { env, uri, put, wire } = await fakeS3();
  await put("a b+*~!'()é/x", 'text');
  await originsWith(env).probe(uri("a b+*~!'()é/"), signal);
  expect(wire.requests[0].url.split(/[?&]/)).toContain('prefix=a%20b%2B%2A~%21%27%28%29%C3%A9%2F');
});

test('folder markers are directories', async () => {
  const { probe } = await given(['d/', 'd/new/', 'd/old_$folder$', 'd/old/a', 'empty/']);
  const listed = (await probe('d/')).entries.map(({ type, path }) => `${type} ${path}`);
  expect(listed).toEqual(['directory new', 'directory old', 'file old/a']);
  expect((await probe('empty/')).entries).toEqual([]);
});

test.each([
  [{ 'd/7': '', 'd/7/x': 'x' }, ['7/', '7/x']],
  [{ 'd/7': '', 'd/7-a': '', 'd/7/8': '', 'd/7/8/x': '' }, ['7/', '7-a', '7/8/', '7/8/x']],
  [{ 'd/7': '', 'd/7/': '' }, ['7/']],
  [{ 'd/7': '', 'd/7_$folder$': '', 'd/8/_$folder$': '' }, ['7/', '8/']],
  [{ 'd/a//b': 'b', 'd/a///c': 'c', 'd/a//': '' }, ['a/', 'a/b', 'a/c']],
  [{ 'd//': '', 'd//x': 'x' }, ['x']],
  [{ 'd//7': '', 'd/7//x': 'x' }, ['7/', '7/x']],
])('the keys %j are the paths %j', async (objects, paths) => {
  const { probe, put } = await given([]);
  for (const [key, text] of Object.entries(objects)) await put(key, text);
  const directory = await probe('d/');
  expect(directory.entries.map(({ type, path }) => (type === 'file' ? path : `${path}/`))).toEqual(paths);
  expect(`${await readFiles(directory)}`).toBe(Object.values(objects).join(''));
});

test('an empty key that is asked for by name is a directory only if it is also a prefix', async () => {
  const { probe, put } = await given(['e/7/x', 'e/80/x', 'e/9', 'e/9/x']);
  for (const key of ['e/7', 'e/8']) await put(key, '');
  expect(await probe('e/7')).toMatchObject({ type: 'directory', entries: [{ path: 'x' }] });
  expect(await probe('e/8')).toMatchObject({ type: 'file', sizeBytes: 0 });
  expect(await probe('e/9')).toMatchObject({ type: 'file', sizeBytes: 4 });
});

test('an empty object is read without the right to list', async () => {
  const s3 = await fakeS3();
  let refused = 0;
  const AWS_ENDPOINT_URL = await serve((request, response) => {
    if (request.url.includes('list-type') && ++refused) response.writeHead(403).end();
    else s3.wire.sendFile(request, response, { bytes: Buffer.alloc(0), etag: '"1"' });
  });
  const file = await originsWith(s3.env).probe(s3.uri('a'), signal, { AWS_ENDPOINT_URL });
  expect([`${await readAll(file)}`, refused]).toEqual(['', 1]);
});

test.each([
  [['d/../x'], '../x'],
  [['d/a/./x'], 'a/./x'],
  [['d/a', 'd/a/b'], '"a"'],
  [['d/a//b', 'd/a/b'], '"d/a//b" and "d/a/b"'],
  [['d//a', 'd/a/b'], '"a"'],
])('the keys %j make no directory', async (keys, culprit) => {
  expect(await failure((await given(keys)).probe('d/'), 'USAGE')).toContain(culprit);
});

describe.each([
  ['a header', { status: 400, header: true }],
  ['the body alone', { status: 400, header: false }],
])('a wrong region that is answered with 400 and named in %s', (_, wrongRegion) => {
  test.each(['d/a', 'd/', 'd'])('is corrected in the first probes of %s', async (key) => {
    const { probe, wire } = await given(['d/a'], { region: 'af-south-1', wrongRegion });
    for (const found of await Promise.all([probe(key), probe(key), probe(key)])) {
      expect(`${await (found.type === 'file' ? readAll(found) : readFiles(found))}`).toBe('text');
    }
    expect(wire.requests[0].headers.authorization).toContain('/us-east-1/');
  });
});

test('a server that names another region each time is not followed for ever', async () => {
  let asked = 0;
  const redirect = (_, response) => response.writeHead(301, { 'x-amz-bucket-region': `r-${asked++}` }).end();
  await failure((await given([])).probe('a', { AWS_ENDPOINT_URL: await serve(redirect) }), 'USAGE');
  expect(asked).toBe(4);
});

describe('behind a CDN', () => {
  /** Serves one object and its listing. `head` gives the headers for HEAD, and `get` answers in place of S3. */
  async function behind(text, head, get) {
    const s3 = await fakeS3();
    const object = { bytes: Buffer.from(text), etag: '"1"', listed: `<Size>${text.length}</Size>` };
    const AWS_ENDPOINT_URL = await serve((request, response) => {
      const contents = `<Contents><Key>d/a</Key><ETag>"1"</ETag>${object.listed}</Contents>`;
      const listing = `<ListBucketResult>${request.url.endsWith('prefix=d%2F') ? contents : ''}</ListBucketResult>`;
      if (request.url.includes('list-type')) response.end(listing);
      else if (request.method === 'HEAD') response.writeHead(200, head).end();
      else if (get) get(request, response, object.bytes);
      else s3.wire.sendFile(request, response, object);
    });
    const origins = originsWith({ ...s3.env, AWS_ENDPOINT_URL });
    return { object, probe: (key) => origins.probe(s3.uri(key), signal) };
  }
  const inChunks = (etag) => (request, response, bytes) => {
    if (request.headers['if-match']?.startsWith('W/')) return response.writeHead(412).end();
    response.writeHead(200, { etag }).write(bytes);
    response.end();
  };

  describe.each([
    ['no length', { etag: '"1"' }],
    ['a length of zero', { etag: '"1"', 'content-length': 0 }],
    ['a weak ETag', { etag: 'W/"1"' }],
    ['no length, as GET does', { etag: '"1"' }, inChunks('"1"')],
    ['a weak ETag and no length, as GET does', { etag: 'W/"1"' }, inChunks('W/"1"')],
  ])('whose HEAD gives %s', (_, head, get) => {
    test.each(['text', ''])('the object %j is read whole, alone and under a prefix', async (text) => {
      const { probe } = await behind(text, head, get);
      const file = await probe('d/a');
      expect(file).toMatchObject({ sizeBytes: get ? undefined : text.length, version: expect.any(String) });
      expect(`${await readAll(file)}`).toBe(text);
      const directory = await probe('d/');
      expect(`${await readFiles(directory)}`).toBe(text);
      expect(`${await readAll(directory.entries[0].file)}`).toBe(text);
    });
  });

  test('an empty object whose range is given as "bytes 0--1/0" has the version that its listing gives', async () => {
    const get = (_, response) => response.writeHead(206, { etag: '"1"', 'content-range': 'bytes 0--1/0' }).end();
    const { probe } = await behind('', { etag: '"1"' }, get);
    const { version } = (await probe('d/')).entries[0].file;
    expect(await probe('d/a')).toMatchObject({ sizeBytes: 0, version });
  });

  test('a listing that gives no size does not make an empty file', async () => {
    const { probe, object } = await behind('text', { etag: '"1"' });
    object.listed = '';
    await failure(probe('d/'), 'ORIGIN_DOWN');
  });
});

describe('an object that KMS encrypts', () => {
  test.each([
    ['aws:kms', 403, 'AccessDenied'],
    ['aws:kms:dsse', 403, 'AccessDenied'],
    ['aws:kms', 400, 'KMS.DisabledException'],
  ])('as %s is refused to a key that may only HEAD it (%i %s), alone or under a prefix', async (type, ...refusal) => {
    const { probe, files, wire } = await given(['d/a', 'd/b', 'd/c']);
    files.get('d/b').kms = { type, user: 'owner', refusal };
    const other = { AWS_ACCESS_KEY_ID: 'other', AWS_SECRET_ACCESS_KEY: 'hush' };
    for (const key of ['d/b', 'd/', 'd']) {
      wire.sentBytes = 0;
      await probe(key);
      expect(wire.sentBytes).toBeLessThanOrEqual(1);
      expect(await failure(probe(key, other), 'FORBIDDEN')).toMatch(new RegExp(`d/b.*${refusal[1]}`));
    }
    expect(`${await readAll(await probe('d/b'))}`).toBe('text');
    expect((await probe('d/a', other)).sizeBytes).toBe(4);
  });

  test('under a prefix that begins with an empty file is refused once the right to decrypt is taken away', async () => {
    const { probe, files, put } = await given(['d/part']);
    await put('d/_SUCCESS', '');
    files.get('d/part').kms = { user: 'owner', refusal: [403, 'AccessDenied'] };
    await probe('d/');
    files.get('d/part').kms.user = 'other';
    await failure(probe('d/'), 'FORBIDDEN');
  });
});

test('permission to list does not count as permission to read', async () => {
  await failure((await given(['d/a'], { listOnly: true })).probe('d/'), 'FORBIDDEN');
});

test('every key of a prefix is checked, once for each signer and version', async () => {
  const { probe, files, wire, put } = await given(['d/a', 'd/b', 'd/c']);
  const checked = async () => {
    wire.requests.length = 0;
    await probe('d/');
    return wire.requests.flatMap(({ method, url }) => (method === 'HEAD' ? [url.at(-1)] : [])).sort();
  };
  expect(await checked()).toEqual(['a', 'b', 'c']);
  await put('d/b', 'new');
  expect(await checked()).toEqual(['a', 'b']);
  files.get('d/c').owner = 'owner';
  const other = { AWS_ACCESS_KEY_ID: 'other', AWS_SECRET_ACCESS_KEY: 'hush' };
  for (const key of ['d/', 'd']) expect(await failure(probe(key, other), 'FORBIDDEN')).toContain('d/c');
});

test('a throttled check is retried only while checks of other keys succeed', async () => {
  const { probe, files } = await given(['d/a', 'd/b']);
  files.get('d/a').slowDowns = 6;
  await probe('d/');
  expect(files.get('d/a').slowDowns).toBe(0);
  files.get('d/a').slowDowns = Infinity;
  await failure(probe('d/'), 'ORIGIN_DOWN');
});

test.each([
  ['AWS_ACCESS_KEY_ID', 'owner\r'],
  ['AWS_SECRET_ACCESS_KEY', 'hush\r'],
  ['AWS_SESSION_TOKEN', 'hush\n'],
  ['AWS_REGION', 'us east'],
])('a garbled %s is named, and nothing is sent', async (name, value) => {
  const { probe, env, wire } = await given(['a']);
  expect(await failure(probe('a', { ...env, [name]: value }), 'CONFIG')).toContain(name);
  expect(wire.requests).toEqual([]);
});

test("errors name the endpoint, and a caller's proxy", async () => {
  const { probe, base } = await given([]);
  for (const key of ['a', 'd/']) expect(await failure(probe(key), 'NOT_FOUND')).toContain(base);
  const HTTP_PROXY = await serve((_, response) => response.writeHead(502).end());
  expect(await failure(probe('a', { HTTP_PROXY }), 'ORIGIN_DOWN')).toContain(`proxy ${new URL(HTTP_PROXY).host}`);
});

test('an expired token is named', async () => {
  const settings = { AWS_ACCESS_KEY_ID: 'expired', AWS_SECRET_ACCESS_KEY: 'hush', AWS_SESSION_TOKEN: 'hush' };
  expect(await failure((await given(['a'])).probe('a', settings), 'FORBIDDEN')).toContain('ExpiredToken');
});

test("a caller's unusable credentials never fall back on the agent's", async () => {
  const { probe, wire } = await given(['a']);
  await failure(probe('a', { AWS_ACCESS_KEY_ID: 'caller' }), 'CONFIG');
  await failure(probe('a', { AWS_SESSION_TOKEN: 'hush' }), 'CONFIG');
  expect(await failure(probe('a', { AWS_PROFILE: 'none' }), 'CONFIG')).toContain('"none"');
  await failure(probe('a', { AWS_WEB_IDENTITY_TOKEN_FILE: '/nonexistent', AWS_ROLE_ARN: 'role' }), 'FORBIDDEN');
  expect(wire.requests).toEqual([]);
});

test('a profile gives the keys, region and endpoint, and is read again after a refusal', async () => {
  const { base, signer } = await given(['a'], { region: 'eu-west-1' });
  const settings = { AWS_CONFIG_FILE: `${scratch()}/config`, AWS_PROFILE: 'work' };
  const origins = originsWith({ HOME: '/nonexistent' });
  const probeAs = (key) => {
    const profile = `region=eu-west-1\nendpoint_url=${base}\naws_access_key_id=${key}\naws_secret_access_key=hush`;
    writeFileSync(settings.AWS_CONFIG_FILE, `[profile work]\n${profile}\n`);
    return origins.probe('s3://bucket/a', signal, settings);
  };
  await failure(probeAs('guest'), 'FORBIDDEN');
  expect((await probeAs('mended')).identity).toContain(encodeURIComponent(base));
  expect(signer()).toBe('mended');
});

test("a caller's container credentials sign only its own requests, and leave the process alone", async () => {
  const { probe, signer } = await given(['a']);
  const before = { ...process.env };
  const keys = { AccessKeyId: 'pod', SecretAccessKey: 'hush', Token: 'hush', Expiration: new Date(Date.now() + 1e7) };
  const source = await serve((_, response) => response.end(JSON.stringify(keys)));
  await probe('a', { AWS_CONTAINER_CREDENTIALS_FULL_URI: source });
  expect(signer()).toBe('pod');
  await probe('a');
  expect(signer()).toBe('owner');
  expect({ ...process.env }).toEqual(before);
});
