import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { fakeS3 } from '../fakes.ts';
import { failure, originsWith, readAll, readFiles, scratch, serve, signal, withoutKeys } from '../harness.ts';

const KEYS = 'aws_access_key_id = mine\naws_secret_access_key = hush\n';
const ROLE = 'arn:aws:iam::123456789012:role/reader';
const later = () => new Date(Date.now() + 1e7).toJSON();

/** An agent with no keys and these files in ~/.aws. Requests for other hosts end at a proxy, which notes them. */
async function given(files = {}, options = {}) {
  const s3 = await fakeS3(options);
  await s3.put('d/a', 'text');
  const HOME = scratch();
  mkdirSync(`${HOME}/.aws`);
  const write = (name, content) => writeFileSync(`${HOME}/.aws/${name}`, content);
  for (const [name, content] of Object.entries(files)) write(name, content);
  const tunnels = [];
  const proxy = createServer().on('connect', ({ url }, socket) => {
    tunnels.push(url);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  const { AWS_ENDPOINT_URL, ...env } = { ...withoutKeys(s3.env), HOME, HTTPS_PROXY: await serve(undefined, proxy) };
  const probe = (settings, key = 'd/a') =>
    originsWith({ ...env, AWS_ENDPOINT_URL }).probe(s3.uri(key), signal, settings);
  const signers = () => [...new Set(s3.wire.requests.map(({ headers }) => headers.authorization?.match(/=(\w*)/)[1]))];
  return { ...s3, env, HOME, write, tunnels, probe, signers };
}

describe('with no credentials', () => {
  test.each([
    ['no files', {}, {}],
    ['only a region', { config: '[default]\nregion = us-east-1\n', credentials: '# None yet.\n[default]\n' }, {}],
    ["only another profile's keys", { credentials: `[work]\n${KEYS}` }, {}],
    ['a named profile without keys', { config: '[profile open]\nregion = us-east-1\n' }, { AWS_PROFILE: 'open' }],
    ['/dev/null for files', {}, { AWS_SHARED_CREDENTIALS_FILE: '/dev/null', AWS_CONFIG_FILE: '/dev/null' }],
  ])('and %s, a public bucket is read unsigned', async (_, files, settings) => {
    const { probe, signers } = await given(files, { isPublic: true });
    expect(`${await readAll(await probe(settings))}`).toBe('text');
    expect(`${await readFiles(await probe(settings, 'd'))}`).toBe('text');
    expect(signers()).toEqual([undefined]);
  });

  test('a refusal says so, and keys that are then saved are used at once', async () => {
    const { env, base, uri, write, signers } = await given();
    const origins = originsWith({ ...env, AWS_ENDPOINT_URL: base });
    for (const key of ['d/a', 'd/']) {
      const message = await failure(origins.probe(uri(key), signal), 'FORBIDDEN');
      expect(message).toMatch(/AccessDenied.*no AWS credentials were found/);
    }
    write('credentials', `[default]\n${KEYS}`);
    await origins.probe(uri('d/a'), signal);
    expect(signers()).toEqual([undefined, 'mine']);
  });

  test('a public prefix is refused if one of its objects is private', async () => {
    const { probe, put, files } = await given({}, { isPublic: true });
    await put('d/b', 'text');
    files.get('d/b').owner = 'owner';
    expect(await failure(probe({}, 'd/'), 'FORBIDDEN')).toContain('d/b');
  });
});

describe('broken credentials are named, and nothing is sent unsigned', () => {
  test.each([
    ['half a pair of keys', { credentials: '[default]\naws_access_key_id = mine\n' }, 'FORBIDDEN', '"default"'],
    ['a process that fails', { config: '[default]\ncredential_process = false\n' }, 'FORBIDDEN', '"default"'],
    ['a role with no source', { config: `[default]\nrole_arn = ${ROLE}\n` }, 'FORBIDDEN', '"default"'],
    ['half an SSO profile', { config: '[default]\nsso_account_id = 1\n' }, 'FORBIDDEN', '"default"'],
    [
      'empty keys',
      { credentials: '[default]\naws_access_key_id =\naws_secret_access_key =\n' },
      'CONFIG',
      '/credentials',
    ],
    ['an endpoint in lines that end in CR', { config: '[default]\rendpoint_url = http://x\r' }, 'CONFIG', '/config'],
    ['keys under no heading', { credentials: KEYS }, 'CONFIG', '/credentials'],
    ['UTF-16', { credentials: Buffer.from(`\uFEFF[default]\n${KEYS}`, 'utf16le') }, 'CONFIG', '/credentials'],
  ])('%s', async (_, files, code, culprit) => {
    const { probe, wire } = await given(files, { isPublic: true });
    expect(await failure(probe(), code)).toContain(culprit);
    expect(wire.requests).toEqual([]);
  });

  test('a file that cannot be read, or is named and missing', async () => {
    const { probe, wire, HOME } = await given({}, { isPublic: true });
    for (const name of ['AWS_SHARED_CREDENTIALS_FILE', 'AWS_CONFIG_FILE']) {
      expect(await failure(probe({ [name]: `${HOME}/none` }), 'CONFIG')).toContain(`${HOME}/none`);
    }
    mkdirSync(`${HOME}/.aws/credentials`);
    expect(await failure(probe(), 'CONFIG')).toContain(`${HOME}/.aws/credentials`);
    expect(wire.requests).toEqual([]);
  });

  test("a container's endpoint that refuses", async () => {
    const { probe, wire } = await given({}, { isPublic: true });
    const AWS_CONTAINER_CREDENTIALS_FULL_URI = await serve((_, response) => response.writeHead(403).end('{}'));
    expect(await failure(probe({ AWS_CONTAINER_CREDENTIALS_FULL_URI }), 'FORBIDDEN')).toContain('AWS_CONTAINER');
    expect(wire.requests).toEqual([]);
  });
});

test.each([
  ['a BOM and CRLF', `\uFEFF[default]\r\n${KEYS.replaceAll('\n', '\r\n')}`],
  ['names in capitals', '[default]\nAWS_ACCESS_KEY_ID=mine\nAWS_SECRET_ACCESS_KEY=hush\n'],
])('a credentials file with %s is used to sign requests', async (_, credentials) => {
  const { probe, signers } = await given({ credentials }, { isPublic: true });
  await probe();
  expect(signers()).toEqual(['mine']);
});

describe('the instance metadata service', () => {
  /** Stands in for the service, which answers every request with this status. */
  async function instance(status) {
    const world = await given({ config: '[profile open]\nregion = us-east-1\n' }, { isPublic: true });
    const keys = { AccessKeyId: 'instance', SecretAccessKey: 'hush', Token: 'hush', Expiration: later() };
    const asked = [];
    const endpoint = await serve(({ url, socket }, response) => {
      asked.push(url);
      if (status === 'nothing') socket.destroy();
      else response.writeHead(status).end(url.endsWith('/role') ? JSON.stringify(keys) : 'role');
    });
    vi.stubEnv('AWS_EC2_METADATA_SERVICE_ENDPOINT', endpoint);
    vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'false');
    onTestFinished(() => void vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'true'));
    return { ...world, asked };
  }

  test.each([
    [200, 'instance'],
    [404, undefined],
    ['nothing', undefined],
  ])('that answers %s has requests signed by %s', async (status, signer) => {
    const { probe, signers, asked } = await instance(status);
    await probe();
    expect(signers()).toEqual([signer]);
    expect(asked).not.toEqual([]);
  });

  test('that fails is not mistaken for a host without a role', async () => {
    const { probe, wire } = await instance(500);
    expect(await failure(probe(), 'ORIGIN_DOWN')).toContain('metadata');
    expect(wire.requests).toEqual([]);
  });

  test.each([{ AWS_EC2_METADATA_DISABLED: 'true' }, { AWS_PROFILE: 'open' }])(
    'is not asked for a caller with %j',
    async (settings) => {
      const { probe, signers, asked } = await instance(200);
      await probe(settings);
      expect([signers(), asked]).toEqual([[undefined], []]);
    },
  );

  test('is asked for one probe, not for each of many at once', async () => {
    const { env, base, uri, asked } = await instance(404);
    const origins = originsWith({ ...env, AWS_ENDPOINT_URL: base });
    await Promise.all(Array.from({ length: 10 }, () => origins.probe(uri('d/a'), signal)));
    expect(asked).toHaveLength(2);
  });
});

describe('addressing_style', () => {
  test.each([
    ['s3 =\n  addressing_style = virtual', 'http://bucket.store.test/d/a'],
    ['services = own\n[services own]\ns3 =\n  addressing_style = virtual', 'http://bucket.store.test/d/a'],
    ['s3 =\n  addressing_style = path', 'http://store.test/bucket/d/a'],
    ['s3 =\n  addressing_style = auto', 'http://store.test/bucket/d/a'],
  ])('in %j asks for %s', async (lines, url) => {
    const { probe, base, wire } = await given({ config: `[default]\n${KEYS}${lines}\n` });
    expect(`${await readAll(await probe({ AWS_ENDPOINT_URL: 'http://store.test', HTTP_PROXY: base }))}`).toBe('text');
    expect(wire.requests[0].url).toBe(url);
  });

  test('"path" holds for AWS too', async () => {
    const { env, uri, tunnels } = await given({ config: `[default]\n${KEYS}s3 =\n  addressing_style = path\n` });
    await failure(originsWith(env).probe(uri('d/a'), signal), 'FORBIDDEN');
    expect(tunnels[0]).toBe('s3.us-east-1.amazonaws.com:443');
  });

  test('that is unknown is named', async () => {
    const { probe } = await given({ config: `[default]\n${KEYS}s3 =\n  addressing_style = host\n` });
    expect(await failure(probe(), 'CONFIG')).toContain('addressing_style');
  });
});

describe('a role', () => {
  /** One endpoint for both STS and S3, as MinIO and Ceph have. */
  async function store(refusal) {
    const world = await given({ token: 'hush-token' });
    const forms = [];
    const signers = [];
    const url = await serve(async (request, response) => {
      if (request.method !== 'POST') {
        signers.push(/=(\w+)/.exec(request.headers.authorization)[1]);
        return world.wire.sendFile(request, response, world.files.get('d/a'));
      }
      const form = Object.fromEntries(new URLSearchParams(await text(request)));
      forms.push(form);
      const tag = (name, content) => `<${name}>${content}</${name}>`;
      const error = tag('Code', refusal?.code) + tag('Message', form.WebIdentityToken);
      if (refusal) return response.writeHead(refusal.status).end(tag('ErrorResponse', tag('Error', error)));
      const keys = { AccessKeyId: 'role', SecretAccessKey: 'hush', SessionToken: 'hush', Expiration: later() };
      const credentials = Object.entries(keys).map((pair) => tag(...pair));
      response.end(
        tag(`${form.Action}Response`, tag(`${form.Action}Result`, tag('Credentials', credentials.join('')))),
      );
    });
    const identity = { AWS_WEB_IDENTITY_TOKEN_FILE: `${world.HOME}/.aws/token`, AWS_ROLE_ARN: ROLE };
    return { ...world, url, forms, identity, storeSigners: signers };
  }

  test("is assumed at the caller's endpoint, and not at AWS or the agent's", async () => {
    const { env, uri, url, identity, forms, tunnels, storeSigners } = await store();
    for (const agents of [{}, { AWS_ENDPOINT_URL_STS: 'https://sts.us-east-1.amazonaws.com' }]) {
      const probe = originsWith({ ...env, ...agents }).probe(uri('d/a'), signal, {
        ...identity,
        AWS_ENDPOINT_URL: url,
      });
      await probe.finally(() => expect(tunnels).toEqual([]));
    }
    expect(forms).toMatchObject(Array(2).fill({ WebIdentityToken: 'hush-token', RoleArn: ROLE }));
    expect(storeSigners).toEqual(['role', 'role']);
  });

  test('is assumed at AWS_ENDPOINT_URL_STS, also beside a profile that has no credentials', async () => {
    const { probe, base, url, identity, signers, write } = await store();
    write('config', '[profile open]\nregion = us-east-1\n');
    await probe({ ...identity, AWS_PROFILE: 'open', AWS_ENDPOINT_URL: base, AWS_ENDPOINT_URL_STS: url });
    expect(signers()).toEqual(['role']);
  });

  test("is assumed at AWS if only S3's endpoint is set, whatever the agent's process has", async () => {
    const { probe, base, url, identity, forms, tunnels } = await store();
    vi.stubEnv('AWS_ENDPOINT_URL', url);
    await failure(probe({ ...identity, AWS_ENDPOINT_URL_S3: base }), 'FORBIDDEN');
    expect([forms, tunnels]).toEqual([[], ['sts.us-east-1.amazonaws.com:443']]);
  });

  test.each([
    ['a web identity', 'endpoint_url = URL\nweb_identity_token_file = TOKEN', ['AssumeRoleWithWebIdentity']],
    ['keys', `endpoint_url = URL\nsource_profile = keys\n[profile keys]\n${KEYS}`, ['AssumeRole']],
    [
      'another role',
      `services = own\nsource_profile = web\n[profile web]\nrole_arn = ${ROLE}\nweb_identity_token_file = TOKEN
[services own]\ns3 =\n  endpoint_url = URL\nsts =\n  endpoint_url = URL`,
      ['AssumeRoleWithWebIdentity', 'AssumeRole'],
    ],
  ])("that a profile takes from %s is assumed at the profile's endpoint", async (_, lines, actions) => {
    const { env, uri, url, identity, write, forms, tunnels, storeSigners } = await store();
    const filled = lines.replaceAll('URL', url).replace('TOKEN', identity.AWS_WEB_IDENTITY_TOKEN_FILE);
    write('config', `[profile work]\nrole_arn = ${ROLE}\n${filled}\n`);
    const probe = originsWith(env).probe(uri('d/a'), signal, { AWS_PROFILE: 'work' });
    await probe.finally(() => expect(tunnels).toEqual([]));
    expect([forms.map(({ Action }) => Action), storeSigners]).toEqual([actions, ['role']]);
  });

  test.each([
    [400, 'InvalidIdentityToken', 'FORBIDDEN'],
    [400, 'Throttling', 'ORIGIN_DOWN'],
    [503, 'ServiceUnavailable', 'ORIGIN_DOWN'],
  ])('that STS answers with %i %s fails as %s, and S3 is not asked', async (status, code, expected) => {
    const { probe, url, identity, storeSigners } = await store({ status, code });
    const message = await failure(probe({ ...identity, AWS_ENDPOINT_URL: url }), expected);
    expect(message).toMatch(new RegExp(`AWS_WEB_IDENTITY_TOKEN_FILE.*${code}`));
    expect(storeSigners).toEqual([]);
  });
});
