/** The conformance suite on real servers. run.sh starts them. */

import { once } from 'node:events';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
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
import { beforeAll, describe, expect, test } from 'vitest';
import { encodePath } from '../../src/model/percent.ts';
import { conformance } from '../origin/conformance.ts';
import { awsSettings, failure, originsWith, readAll, signal } from '../origin/harness.ts';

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
});
