import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { loadHadoopConfig } from '../../../src/origin/hdfs/hadoop-config.ts';
import { readTokenFiles, tokenFor } from '../../../src/origin/hdfs/hadoop-tokens.ts';
import { nameServiceOf } from '../../../src/origin/hdfs/namenodes.ts';
import { Mounts } from '../../../src/origin/mounts.ts';
import { fakeHdfs } from '../fakes.ts';
import { failure, HASTY, originsWith, readAll, scratch, serve, signal } from '../harness.ts';

/** Three made-up tokens as Hadoop 2.7's Credentials class wrote them, and two of them as it encodes them for URLs. */
const TOKEN_FILE = Buffer.from(
  'SERUUwADDGhhLWhkZnM6cHJvZAMAAAAHbWFkZS11cBVIREZTX0RFTEVHQVRJT05fVE9LRU4MaGEtaGRmczpwcm9kDjEyNy4wLjAuMTo4MDMwj4IAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB21hZGUtdXAQWUFSTl9BTV9STV9UT0tFTg4xMjcuMC4wLjE6ODAzMA4xMjcuMC4wLjE6ODAyMAMAAAAHbWFkZS11cBVIREZTX0RFTEVHQVRJT05fVE9LRU4OMTI3LjAuMC4xOjgwMjAA',
  'base64',
);
const PROD_TOKEN = 'AwAAAAdtYWRlLXVwFUhERlNfREVMRUdBVElPTl9UT0tFTgxoYS1oZGZzOnByb2Q';
const LOOPBACK_TOKEN = 'AwAAAAdtYWRlLXVwFUhERlNfREVMRUdBVElPTl9UT0tFTg4xMjcuMC4wLjE6ODAyMA';

const property = (name, value, more = '') => `<property><name>${name}</name><value>${value}</value>${more}</property>`;

function configured(files) {
  const HADOOP_CONF_DIR = scratch();
  for (const [name, xml] of Object.entries(files)) {
    mkdirSync(dirname(`${HADOOP_CONF_DIR}/${name}`), { recursive: true });
    writeFileSync(`${HADOOP_CONF_DIR}/${name}`, xml);
  }
  return { HADOOP_CONF_DIR };
}

const haProperties = (first, second) => ({
  'fs.defaultFS': 'hdfs://prod',
  'dfs.nameservices': 'other, prod',
  'dfs.ha.namenodes.prod': 'a,b',
  'dfs.namenode.rpc-address.prod.a': 'nn1:8020',
  'dfs.namenode.http-address.prod.a': first,
  'dfs.namenode.http-address.prod.b': second,
});

describe('configuration', () => {
  const load = (files) => loadHadoopConfig({ ...configured(files), PORT: '1' }, new Mounts(HASTY), signal);

  test('XML is read as Hadoop reads it', async () => {
    const variable = (name) => `\${${name}}`;
    const config = await load({
      'core-site.xml': `\uFEFF<?xml version="1.0"?>\r\n<?xml-stylesheet href="c.xsl"?>\r\n
        <configuration xmlns:xi="http://www.w3.org/2001/XInclude">
          ${property('\r\n host ', ' <![CDATA[nn]]>\r\n', '<final>true</final>')} ${property('later', 'core')}
          <!-- ${property('commented', 'x')} --> ${property('loop', variable('loop'))}
          <xi:include href="more.xml"/> <xi:include href="none.xml"><xi:fallback/></xi:include>
        </configuration>`,
      'more.xml': `<configuration>${property('address', `${variable('host')}:${variable('env.PORT')}`)}</configuration>`,
      'hdfs-site.xml': `<configuration>${property('host', 'x')}${property('later', '007&amp;')}</configuration>`,
    });
    expect(['address', 'later', 'commented', 'loop'].map(config)).toEqual([
      'nn:1',
      '007&',
      undefined,
      variable('loop'),
    ]);
  });

  const site = (xml) => `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">${xml}</configuration>`;
  const include = (href, fallback) =>
    `<xi:include href="${href}">${fallback === undefined ? '' : `<xi:fallback>${fallback}</xi:fallback>`}</xi:include>`;
  const [right, wrong] = [property('a', 'right'), property('a', 'wrong')];

  test.each(['file://', 'file:', 'FILE://localhost', ''])('an include of %s/PATH is read', async (scheme) => {
    const { HADOOP_CONF_DIR: elsewhere } = configured({ 'a b.xml': site(right) });
    const href = `${scheme}${elsewhere}/${scheme ? 'a%20b' : 'a b'}.xml`;
    expect((await load({ 'core-site.xml': site(include(href, wrong)) }))('a')).toBe('right');
  });

  test.each([
    ['a fallback', include('none.xml', right)],
    ['a fallback for a URL', include('file:///nonexistent/none.xml', right)],
    ['an include in a fallback', include('none.xml', include('none.xml', include('sub/right.xml')))],
    ['an include beside its includer', include('sub/near.xml')],
    ['an include from the configuration folder', include('sub/top.xml')],
    ['attributes', '<property name="a" value="right"/>'],
    ['attributes that are final', `<property name="a" value="right" final="true"/>${wrong}`],
    ['an attribute and an element', '<property name="a" value="wrong"><value>right</value></property>'],
    ['a final property with no value', `${right}<property><name>a</name><final>true</final></property>${wrong}`],
    ['text in pieces', property('a', 'r<!-- x -->i<![CDATA[g]]>&#104;&#x74;')],
    ['an element around properties', `<properties>${right}</properties>`],
  ])('a value is taken from %s', async (_, xml) => {
    const included = {
      'sub/right.xml': right,
      'sub/near.xml': include('right.xml'),
      'sub/top.xml': include('sub/right.xml'),
    };
    expect((await load({ 'core-site.xml': site(xml), ...included }))('a')).toBe('right');
  });

  test.each([
    ['<xi:include href="none.xml"><other/></xi:include>', 'none.xml'],
    [include('none.xml', include('neither.xml')), 'neither.xml'],
    [include('http://me:hush@config.test/site.xml', wrong), 'http://config.test/site.xml'],
    [include('file://far/site.xml'), 'file://far/site.xml'],
  ])('%s is refused by name', async (xml, culprit) => {
    expect(await failure(load({ 'core-site.xml': site(xml) }), 'CONFIG')).toContain(culprit);
  });

  test.each([
    '<configuration><hush></configuration>',
    '<configuration><include href="core-site.xml"/></configuration>',
    '<configuration><include href="none.xml"/></configuration>',
  ])('%s is a configuration error', async (xml) => {
    await failure(load({ 'core-site.xml': xml }), 'CONFIG');
  });

  const single = { 'fs.default.name': 'hdfs://nn:9000', 'dfs.namenode.http-address': '0.0.0.0:1' };
  const ha = haProperties('0.0.0.0:1', 'nn2:2');
  test.each([
    ['hdfs://nn:8020/x', {}, ['http://nn:9870', 'http://nn:50070']],
    ['hdfs:///x', single, ['http://nn:1']],
    ['hdfs://NN/x', single, ['http://nn:1']],
    ['hdfs://far:9000/x', single, ['http://far:9870', 'http://far:50070']],
    ['hdfs:///x', { ...single, 'dfs.http.policy': 'HTTPS_ONLY' }, ['https://nn:9871', 'https://nn:50470']],
    ['swebhdfs://nn:5/x', single, ['https://nn:5']],
    ['hdfs:///x', ha, ['http://nn1:1', 'http://nn2:2']],
    ['webhdfs://prod/x', ha, ['http://nn1:1', 'http://nn2:2']],
    ['hdfs://nn1:8020/x', ha, ['http://nn1:1', 'http://nn2:2']],
    ['hdfs://other/x', { ...ha, 'dfs.namenode.http-address.other': 'o:3' }, ['http://o:3']],
    ['hdfs:///x', ha, ['http://a:1', 'https://b/gateway'], 'a:1, https://b/gateway/webhdfs/v1/'],
    ['webhdfs://nn:5/x', {}, ['http://nn:5'], 'a:1'],
  ])('case %#: %s is found', (uri, properties, addresses, hdfsHttp) => {
    expect(nameServiceOf(new URL(uri), (name) => properties[name], hdfsHttp).addresses).toEqual(addresses);
  });

  test('hdfs:/// with no default file system says what to set', async () => {
    expect(await failure(originsWith().probe('hdfs:///x', signal), 'CONFIG')).toContain('HADOOP_CONF_DIR');
  });
});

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

test('one closed file among open ones closes its directory', async () => {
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

describe('a DataNode that fails', () => {
  /** Puts DataNodes before the one that works. `asked` gets the place of each that a request reaches. */
  async function given(dataNodes, options, fail = ({ socket }) => socket.destroy(), retryPolicy = HASTY) {
    const hdfs = await fakeHdfs(options);
    await hdfs.put('a', 'text');
    const asked = [];
    for (const [place, dataNode] of dataNodes.entries()) {
      const base = await serve((request, response) => asked.push(place) && fail(request, response));
      hdfs.node.dataNodes.splice(place, 0, { infoPort: +new URL(base).port, xferPort: place + 1, ...dataNode });
    }
    const origins = originsWith({}, { retryPolicy });
    return { ...hdfs, asked, read: async () => `${await readAll(await origins.probe(hdfs.uri('a'), signal))}` };
  }
  const named = { hostName: 'localhost', ipAddr: '127.0.0.1' };

  test.each([
    ['an address', [{ ...named, hostName: '127.0.0.1' }]],
    ['a name', [named]],
    ['a name that the NameNode has another address for', [{ hostName: 'LocalHost', ipAddr: '127.0.0.7' }]],
    ['the name and address of another that fails', [named, named]],
    ['a name, where the NameNode does not list replicas', [named], { blockLocations: false }],
  ])('is tried once if it has %s', async (_, dataNodes, options) => {
    const { read, asked } = await given(dataNodes, options);
    expect(await read()).toBe('text');
    expect(asked).toEqual([...dataNodes.keys()]);
  });

  test('by falling silent is tried once, and so is a second that does so in mid-reply', async () => {
    const hang = (_, response) => asked.length === 2 && response.writeHead(200).write('te');
    const { read, asked } = await given([named, named], {}, hang, { ...HASTY, stallTimeoutMs: 500 });
    expect([await read(), asked]).toEqual(['text', [0, 1]]);
  });

  test('is tried again, and then named, if it has the only replica', async () => {
    const { read, asked, node } = await given([named]);
    node.dataNodes.pop();
    expect(await failure(read(), 'ORIGIN_DOWN')).toContain('DataNode localhost');
    expect(asked.length).toBeGreaterThan(1);
  });
});

test.each([2n ** 53n, 2n ** 63n - 2n, -(2n ** 63n)])('the file id %s is told from the next', async (fileId) => {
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
});

describe('authentication', () => {
  test('a token is sent in place of a user name, and is no part of the identity', async () => {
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

  test('of a list of token files, missing ones are passed over, and the last token for the cluster is sent', async () => {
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
