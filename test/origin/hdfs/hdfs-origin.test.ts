import { expect, test } from 'vitest';
import { fakeHdfs } from '../fakes.ts';
import { failure, originsWith, readAll, scratch, signal } from '../harness.ts';
import { configured, haProperties, property } from './site-files.ts';

test('a fail-over in mid-read is followed, and the active NameNode is remembered', async () => {
  const nodes = [await fakeHdfs(), await fakeHdfs()];
  await nodes[1].put('a', 'text');
  nodes[0].files.set('a', nodes[1].files.get('a'));
  const properties = Object.entries(haProperties(...nodes.map(({ base }) => new URL(base).host)));
  const xml = `<configuration>${properties.map((pair) => property(...pair)).join('')}</configuration>`;
  const origins = originsWith(configured({ 'hdfs-site.xml': xml }));
  const file = await origins.probe('hdfs:///a', signal);
  nodes[0].node.standby = true;
  expect(`${await readAll(file)}`).toBe('text');
  const askedOfStandby = nodes[0].wire.requests.length;
  expect((await origins.probe('hdfs://prod/a', signal)).identity).toBe(file.identity);
  expect(nodes[0].wire.requests).toHaveLength(askedOfStandby);
  nodes[1].node.standby = true;
  expect(await failure(origins.probe('hdfs:///a', signal), 'ORIGIN_DOWN')).toContain('StandbyException');
});

test('a HADOOP_CONF_DIR that does not exist is named, where the URI needs it', async () => {
  const { uri, put } = await fakeHdfs();
  await put('a', 'text');
  const HADOOP_CONF_DIR = `${scratch()}/none`;
  const origins = originsWith({ HADOOP_CONF_DIR });
  for (const needy of ['hdfs:///a', 'hdfs://127.0.0.1/a']) {
    expect(await failure(origins.probe(needy, signal), 'CONFIG')).toContain(HADOOP_CONF_DIR);
  }
  expect((await origins.probe(uri('a'), signal)).sizeBytes).toBe(4);
});

test('a URI with no authority is given that of the default file system, and keeps no token', async () => {
  const { base, put } = await fakeHdfs();
  await put('d/a b', 'text');
  const xml = `<configuration>${property('fs.defaultFS', 'hdfs://me:hush@nn:9000/')}</configuration>`;
  const origins = originsWith(configured({ 'core-site.xml': xml }), { hdfsHttp: base });
  const absolute = async (uri) => (await origins.probe(uri, signal)).absoluteUri;
  expect(await absolute('hdfs:///d/a%20b?delegation=hush')).toBe('hdfs://nn:9000/d/a%20b');
  expect(await absolute('hdfs:///d')).toBe('hdfs://nn:9000/d');
  expect(await absolute('hdfs://nn/d')).toBeUndefined();
});

test('a directory is refused if one of its files is unreadable', async () => {
  const { env, uri, put, intruder } = await fakeHdfs();
  for (const path of ['d/a', 'd/sub/a', 'd/sub/z']) await put(path, 'text');
  const { settings } = await intruder('d/sub/z');
  expect(await failure(originsWith(env).probe(uri('d'), signal, settings), 'FORBIDDEN')).toContain('sub/z');
});

test('a file in an encryption zone is refused to a user who may open it but not decrypt it', async () => {
  const { env, uri, put, files } = await fakeHdfs();
  for (const path of ['d/a', 'd/one/a', 'd/two/a', 'd/z/a']) await put(path, 'text');
  await put('d/one/empty', '');
  for (const path of ['d/one/a', 'd/one/empty']) files.get(path).keyUser = 'owner';
  const origins = originsWith(env);
  for (const path of ['d/one/a', 'd']) {
    await origins.probe(uri(path), signal);
    const refused = origins.probe(uri(path), signal, { HADOOP_USER_NAME: 'guest' });
    expect(await failure(refused, 'FORBIDDEN')).toContain('d/one/a');
  }
  files.get('d/two/a').keyUser = 'guest';
  expect(await failure(origins.probe(uri('d'), signal), 'FORBIDDEN')).toContain('d/two/a');
});

test.each([2n ** 53n, 2n ** 63n - 2n, -(2n ** 63n)])(
  'the file id %s is distinguished from the next',
  async (fileId) => {
    const { uri, put, files } = await fakeHdfs();
    const name = '"fileId":1';
    await put(`d/${name}`, 'text');
    const probe = (path) => originsWith().probe(uri(path), signal);
    const file = Object.assign(files.get(`d/${name}`), { fileId, mtimeMs: 5 });
    expect((await probe(`d/${name}`)).version).toBe(`${fileId} 4 5`);
    const directory = await probe('d');
    expect(directory.entries[0].path).toBe(name);
    file.fileId++;
    await failure(directory.confirm(signal), 'CHANGED');
  },
);
