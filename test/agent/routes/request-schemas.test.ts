import { expect, test } from 'vitest';
import { fetchRequest, leaseRequest, purgeRequest } from '../../../src/agent/routes/request-schemas.ts';
import { checked } from '../../../src/api/checked.ts';
import { fetch } from '../../../src/client/library.ts';

test.each([
  [{ resources: [], lease: { name: 'a', ttl: 1 } }, 'ttlMs', fetchRequest],
  [{ resources: [], ttl: 1 }, 'lease.ttlMs', fetchRequest],
  [{ resources: [], max_age: 1 }, 'maxAgeMs', fetchRequest],
  [{ resorces: [] }, 'resources', fetchRequest],
  [{ resources: [{ url: 's3://b/k', name: 'k' }] }, 'uri', fetchRequest],
  [{ resources: [], subdirs: { a: { pth: '/a', id: '1' } } }, 'path', fetchRequest],
  [{ name: 'a', cids: [], TTL: 1 }, 'ttlMs', leaseRequest],
  [{ uri: 's3://b/k' }, 'uris', purgeRequest],
])('the request %j is told of %s', (body, nearest, schema) => {
  expect(() => checked(schema, body, 'request')).toThrow(`the nearest is "${nearest}"`);
});

test.each([
  ['ttl', 'ttlMs'],
  ['timeout', 'timeoutMs'],
  ['archive', 'archives'],
  ['directory', 'dir'],
])("the library's unknown option %s is told of %s", async (given, nearest) => {
  await expect(fetch({ [given]: 1 })).rejects.toThrow(`the nearest is "${nearest}"`);
});
