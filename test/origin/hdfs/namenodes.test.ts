import { expect, test } from 'vitest';
import { nameServiceOf } from '../../../src/origin/hdfs/namenodes.ts';
import { failure, originsWith, signal } from '../harness.ts';
import { haProperties } from './site-files.ts';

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
])('the NameNodes for %s are found (case %#)', (uri, properties, addresses, hdfsHttp) => {
  expect(nameServiceOf(new URL(uri), (name) => properties[name], hdfsHttp).addresses).toEqual(addresses);
});

test('hdfs:/// with no default file system says what to set', async () => {
  expect(await failure(originsWith().probe('hdfs:///x', signal), 'CONFIG')).toContain('HADOOP_CONF_DIR');
});
