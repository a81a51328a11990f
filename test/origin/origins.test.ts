import { expect, test } from 'vitest';
import { SCHEMES } from '../../src/api/schemes.ts';
import { failure, originsWith, signal } from './harness.ts';

test.each([
  'gopher://user:hush@host/x?hush',
  'no scheme',
  'http://',
  's3n://key:hush/more@bucket/x',
  's3a://key:hush@bucket/x',
  's3://bucket/x?token=hush',
  's3:///x',
  'hdfs:relative',
  'hdfs:///x?op=hush',
])('%s is a usage error', async (uri) => {
  await failure(originsWith().probe(uri, signal), 'USAGE');
});

test.each(Object.entries(SCHEMES))('the row for %s names a folder with the exports that it needs', async (_, row) => {
  const load = (part) => import(`../../src/origin/${row.origin}/${row.origin}-${part}.ts`);
  expect((await load('origin')).createOrigin).toBeTypeOf('function');
  if (row.variables) expect((await load('settings')).examine).toBeTypeOf('function');
});

test('an unknown scheme is named', async () => {
  await expect(originsWith().probe('gopher://host/x', signal)).rejects.toThrow('unknown scheme "gopher:"');
});

test('preloading needs no server', async () => {
  await expect(originsWith().preload()).resolves.toBeUndefined();
});
