import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { serve } from '../origin/harness.ts';
import { cluster, single } from './rig.ts';

test('callers who ask together each get their own reply, if it depends on the password or is private', async () => {
  const nodes = await cluster(2);
  let serial = 0;
  const base = await serve(({ url, method, headers }, response) => {
    if (url === '/me') response.end(atob(headers.authorization.replace('Basic ', '')));
    else response.writeHead(200, { 'cache-control': 'no-store' }).end(method === 'GET' ? `${++serial}` : '');
  });
  const text = async (node, uri) => readFileSync((await node.fetch(uri)).link, 'utf8');
  const as = (password) => `${base.replace('//', `//u:${password}@`)}/me`;
  const asked = [text(nodes[0], as('A')), text(nodes[0], as('B')), text(nodes[1], as('C'))];
  expect(await Promise.all(asked)).toEqual(['u:A', 'u:B', 'u:C']);
  expect((await Promise.all(nodes.map((node) => text(node, `${base}/ticket`)))).sort()).toEqual(['1', '2']);
});

test('a file whose length only later replies state is read once', async () => {
  const node = await single();
  let reads = 0;
  const base = await serve(({ method }, response) => {
    response.writeHead(200, { etag: '"v"', ...(reads > 0 && { 'content-length': 4 }) }).end('text');
    if (method === 'GET') reads++;
  });
  for (const _ of [1, 2]) expect(readFileSync((await node.fetch(`${base}/a`)).link, 'utf8')).toBe('text');
  expect(reads).toBe(1);
});
