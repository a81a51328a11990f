/** The conformance suite on real servers. run.sh starts them. */

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { userInfo } from 'node:os';
import { dirname } from 'node:path';
import {
  CreateBucketCommand,
  DeleteObjectCommand,
  PutBucketVersioningCommand,
  PutObjectCommand,
  S3Client,
} from '@aws-sdk/client-s3';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { encodePath } from '../../src/api/percent.ts';
import { HttpClient } from '../../src/origin/network/http-client.ts';
import { conformance } from '../origin/conformance.ts';
import { awsSettings, failure, MiB, originsWith, readAll, readFiles, signal, withoutKeys } from '../origin/harness.ts';

const state = process.env.SERVERS_STATE;
if (state === undefined) throw new Error('start this suite with test/servers/run.sh');

describe('nginx', () => {
  const local = (path) => `${state}/nginx/www/${path}`;
  conformance({ directories: false }, async () => ({
    uri: (path) => `http://127.0.0.1:8080/${encodePath(path)}`,
    async put(path, bytes) {
      mkdirSync(dirname(local(path)), { recursive: true });
      writeFileSync(local(path), bytes);
    },
    remove: async (path) => rmSync(local(path)),
    intruder: async (path) => ({ uri: `http://owner:hush-wrong@127.0.0.1:8080/private/${path}?token=hush` }),
  }));
});

describe('Ceph', () => {
  const endpoint = 'http://127.0.0.1:7480';
  const env = awsSettings(endpoint);
  const Bucket = 'conformance';
  const client = new S3Client({
    endpoint,
    region: env.AWS_REGION,
    forcePathStyle: true,
    credentials: { accessKeyId: env.AWS_ACCESS_KEY_ID, secretAccessKey: env.AWS_SECRET_ACCESS_KEY },
  });
  const put = (Key, Body) => client.send(new PutObjectCommand({ Bucket, Key, Body }));
  beforeAll(() => client.send(new CreateBucketCommand({ Bucket })));

  conformance({}, async () => ({
    env,
    uri: (path) => `s3://${Bucket}/${encodePath(path)}`,
    put,
    remove: (Key) => client.send(new DeleteObjectCommand({ Bucket, Key })),
    intruder: async () => ({ settings: { AWS_ACCESS_KEY_ID: 'owner', AWS_SECRET_ACCESS_KEY: 'hush-wrong' } }),
  }));

  test.each([
    ['owner', 'hush-wrong', 'SignatureDoesNotMatch'],
    ['nobody', 'hush-owner', 'InvalidAccessKeyId'],
    ['guest', 'hush-guest', 'AccessDenied'],
  ])('the key %s with the secret %s is told %s', async (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, cause) => {
    await put('closed', 'text');
    const probe = originsWith(env).probe(`s3://${Bucket}/closed`, signal, { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY });
    expect(await failure(probe, 'FORBIDDEN')).toContain(cause);
  });

  test('a key with dot segments is read alone, and refused in a directory', async () => {
    await put('dots/../a//b', 'text');
    expect(`${await readAll(await originsWith(env).probe(`s3a://${Bucket}/dots/../a//b`, signal))}`).toBe('text');
    await failure(originsWith(env).probe(`s3://${Bucket}/dots/`, signal), 'USAGE');
  });

  test('an empty key that is also a prefix is a folder, and doubled slashes count as one', async () => {
    await Promise.all([put('odd/7', Buffer.alloc(0)), put('odd/7/x', 'one'), put('odd/a//b', 'two')]);
    const probe = (key) => originsWith(env).probe(`s3://${Bucket}/${key}`, signal);
    const directory = await probe('odd');
    expect(directory.entries.map(({ path }) => path)).toEqual(['7', '7/x', 'a', 'a/b']);
    expect(`${await readFiles(directory)}`).toBe('onetwo');
    expect((await probe('odd/7')).entries).toMatchObject([{ path: 'x' }]);
  });

  test('with no credentials, what is public is read, and a refusal says that none were found', async () => {
    await client.send(new CreateBucketCommand({ Bucket: 'public', ACL: 'public-read' }));
    await client.send(new PutObjectCommand({ Bucket: 'public', Key: 'd/a', Body: 'text', ACL: 'public-read' }));
    await put('closed', 'text');
    const origins = originsWith(withoutKeys(env));
    expect(`${await readAll(await origins.probe('s3://public/d/a', signal))}`).toBe('text');
    expect(`${await readFiles(await origins.probe('s3://public/d/', signal))}`).toBe('text');
    expect(await failure(origins.probe(`s3://${Bucket}/closed`, signal), 'FORBIDDEN')).toContain('no AWS credentials');
  });

  test('an older version is read by its id', async () => {
    const old = { Bucket: 'versioned', Key: 'a' };
    await client.send(new CreateBucketCommand(old));
    await client.send(new PutBucketVersioningCommand({ ...old, VersioningConfiguration: { Status: 'Enabled' } }));
    const { VersionId } = await client.send(new PutObjectCommand({ ...old, Body: 'old' }));
    await client.send(new PutObjectCommand({ ...old, Body: 'new' }));
    const file = await originsWith(env).probe(`s3://versioned/a?versionId=${VersionId}`, signal);
    expect(`${await readAll(file)}`).toBe('old');
  });
});

describe('HDFS', () => {
  const env = { HADOOP_CONF_DIR: `${state}/hdfs/conf` };
  async function call(method, path, query, body) {
    const url = `http://127.0.0.1:50070/webhdfs/v1/${encodePath(path)}?user.name=${userInfo().username}&op=${query}`;
    // Not fetch, which fails on the "100 Continue" that a DataNode sends unasked.
    const send = async (to, bytes) => (await once(request(to, { method }).end(bytes), 'response'))[0].resume();
    const first = await send(url);
    const last = first.headers.location ? await send(first.headers.location, body) : first;
    expect(last.statusCode).toBeLessThan(300);
  }
  const put = (path, bytes) => call('PUT', path, 'CREATE&overwrite=true', bytes);

  // With the Netty that these jars come with, the DataNode decodes "%" twice.
  conformance({ percentInNames: false }, async () => ({
    env,
    uri: (path) => `hdfs:///${encodePath(path)}`,
    put,
    remove: (path) => call('DELETE', path, 'DELETE'),
    async intruder(path) {
      await call('PUT', path, 'SETPERMISSION&permission=600');
      return { settings: { HADOOP_USER_NAME: 'guest' } };
    },
  }));

  test.each(['hdfs://127.0.0.1:8020', 'webhdfs://127.0.0.1:50070'])('%s needs no configuration', async (root) => {
    await put('plain', 'text');
    expect(`${await readAll(await originsWith().probe(`${root}/plain`, signal))}`).toBe('text');
  });

  test('the RPC port is not mistaken for WebHDFS', async () => {
    await failure(originsWith().probe('webhdfs://127.0.0.1:8020/plain', signal), 'CONFIG');
  });

  // This comes last, since the DataNode stays dead. It has the client's address, so the NameNode always prefers it.
  test('a dead DataNode with a host name is offered, and passed over', async () => {
    const bytes = randomBytes(20 * MiB);
    await call('PUT', 'two/large', 'CREATE&replication=2', bytes);
    await call('PUT', 'two/small', 'CREATE&replication=2', 'text');
    await call('PUT', 'one', 'CREATE&replication=1', 'text');
    process.kill(Number(readFileSync(`${state}/hdfs/near.test.pid`, 'utf8')), 'SIGKILL');
    await expect.poll(() => fetch('http://near.test:50075').catch(({ cause }) => cause.code)).toBe('ECONNREFUSED');

    const requests = vi.spyOn(HttpClient.prototype, 'raw');
    onTestFinished(() => requests.mockRestore());
    const probe = (path) => originsWith(env).probe(`hdfs:///${path}`, signal);

    const read = await readAll(await probe('two/large')).catch((error) => error);
    const dataNodes = requests.mock.calls.filter(([{ port }]) => port === '50075').map(([{ hostname }]) => hostname);
    expect(dataNodes.join(' ')).toMatch(/^near\.test( far\.test)+$/);
    expect(bytes.equals(read)).toBe(true);
    expect(`${(await readFiles(await probe('two'))).subarray(bytes.length)}`).toBe('text');
    expect(await failure(readAll(await probe('one')), 'ORIGIN_DOWN')).toContain('near.test');
  });
});
