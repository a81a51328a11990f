import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { fakeS3 } from './fakes.ts';
import { failure, originsWith, readAll, scratch, serve, signal } from './harness.ts';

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

test('folder markers are directories', async () => {
  const { probe } = await given(['d/', 'd/new/', 'd/old_$folder$', 'd/old/a', 'empty/']);
  const listed = (await probe('d/')).entries.map(({ type, path }) => `${type} ${path}`);
  expect(listed).toEqual(['directory new', 'directory old', 'file old/a']);
  expect((await probe('empty/')).entries).toEqual([]);
});

test.each([[['d/../x']], [['d//x']], [['d/a/./x']], [['d/a', 'd/a/b']]])(
  'the keys %j make no directory',
  async (keys) => {
    await failure((await given(keys)).probe('d/'), 'USAGE');
  },
);

test('the right to list is not taken for the right to read', async () => {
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

test('a throttled check goes on while other keys get through, and no longer', async () => {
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
