import { writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { readTokenFiles, tokenFor } from '../../../src/origin/hdfs/hadoop-tokens.ts';
import { Mounts } from '../../../src/origin/mounts.ts';
import { fakeHdfs } from '../fakes.ts';
import { failure, HASTY, originsWith, scratch, serve, signal } from '../harness.ts';
import { configured } from './site-files.ts';

/** Three made-up tokens as Hadoop 2.7's Credentials class wrote them, and two of them as it encodes them for URLs. */
const TOKEN_FILE = Buffer.from(
  'SERUUwADDGhhLWhkZnM6cHJvZAMAAAAHbWFkZS11cBVIREZTX0RFTEVHQVRJT05fVE9LRU4MaGEtaGRmczpwcm9kDjEyNy4wLjAuMTo4MDMwj4IAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB21hZGUtdXAQWUFSTl9BTV9STV9UT0tFTg4xMjcuMC4wLjE6ODAzMA4xMjcuMC4wLjE6ODAyMAMAAAAHbWFkZS11cBVIREZTX0RFTEVHQVRJT05fVE9LRU4OMTI3LjAuMC4xOjgwMjAA',
  'base64',
);
const PROD_TOKEN = 'AwAAAAdtYWRlLXVwFUhERlNfREVMRUdBVElPTl9UT0tFTgxoYS1oZGZzOnByb2Q';
const LOOPBACK_TOKEN = 'AwAAAAdtYWRlLXVwFUhERlNfREVMRUdBVElPTl9UT0tFTg4xMjcuMC4wLjE6ODAyMA';

describe('authentication', () => {
  test('a token is sent in place of a user name, and is not part of the identity', async () => {
    const { env, uri, put, wire } = await fakeHdfs();
    await put('a', '');
    const file = `${scratch()}/tokens`;
    writeFileSync(file, TOKEN_FILE);
    for (const [query, settings, sent] of [
      ['', {}, 'user.name=owner'],
      ['', { HADOOP_USER_NAME: 'a&b' }, 'user.name=a%26b'],
      ['', { HADOOP_TOKEN: 'hush\n' }, 'delegation=hush'],
      ['', { HADOOP_TOKEN_FILE_LOCATION: file }, `delegation=${LOOPBACK_TOKEN}`],
      ['?delegation=hush', {}, 'delegation=hush'],
    ]) {
      expect((await originsWith(env).probe(uri('a') + query, signal, settings)).identity).not.toContain('hush');
      expect(wire.requests.at(-1).url).toBe(`/webhdfs/v1/a?op=OPEN&length=1&${sent}`);
    }
  });

  test('of a list of token files, missing ones are skipped, and the last token for the cluster is sent', async () => {
    const { uri, put, wire } = await fakeHdfs();
    await put('a', '');
    const edited = (from, to) => Buffer.from(TOKEN_FILE.toString('latin1').replaceAll(from, to), 'latin1');
    const files = { ours: TOKEN_FILE, old: edited('made-up', 'expired'), theirs: edited('127.0.0.1', '127.0.0.2') };
    const { HADOOP_CONF_DIR: folder } = configured(files);
    const probe = (list) =>
      originsWith().probe(uri('a'), signal, { HADOOP_TOKEN_FILE_LOCATION: list.replace(/\w+/g, `${folder}/$&`) });
    for (const list of ['ours,theirs', 'theirs , ours,', 'none,ours', 'old,ours']) {
      await probe(list);
      expect(wire.requests.at(-1).url).toContain(`delegation=${LOOPBACK_TOKEN}`);
    }
    expect(await failure(probe('none,neither'), 'CONFIG')).toContain(`${folder}/neither`);
  });

  test('each cluster is given only its own token', async () => {
    const token = async (host, address, bytes = TOKEN_FILE) => {
      const file = `${configured({ bytes }).HADOOP_CONF_DIR}/bytes`;
      return tokenFor({ host, addresses: [address] }, await readTokenFiles(file, new Mounts(HASTY), signal));
    };
    expect(await token('prod', 'http://127.0.0.2')).toBe(PROD_TOKEN);
    expect(await token('localhost', 'http://localhost')).toBe(LOOPBACK_TOKEN);
    expect(await token('other', 'http://127.0.0.2')).toBeUndefined();
    await failure(token('prod', 'http://127.0.0.2', TOKEN_FILE.subarray(0, 99)), 'CONFIG');
  });

  test('a Kerberos challenge says what is needed', async () => {
    const hdfsHttp = await serve((_, response) => response.writeHead(401, { 'www-authenticate': 'Negotiate' }).end());
    expect(await failure(originsWith({}, { hdfsHttp }).probe('hdfs:///a', signal), 'FORBIDDEN')).toContain('token');
  });
});
