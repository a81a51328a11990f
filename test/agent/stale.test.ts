import { expect, test } from 'vitest';
import { noise } from '../materialize/builders.ts';
import { serve } from '../origin/harness.ts';
import { cluster, eventually, expectBytes, MiB, sha256 } from './rig.ts';

test('a digest that the cached copy lacks costs one new read, which replaces that copy on every node', async () => {
  const [nodes, fresh] = [await cluster(3), noise(MiB, 2)];
  let [bytes, reads] = [noise(MiB, 1), 0];
  const url = `${await serve(({ method }, response) => {
    if (method === 'GET') reads++;
    response.writeHead(200, { etag: '"same"', 'content-length': MiB }).end(bytes);
  })}/model`;
  await Promise.all(nodes.map((node) => node.fetch(url)));
  const demand = `${url}#sha256=${sha256(fresh)}`;
  expect([(await nodes[0].tryFetch(demand)).status, reads]).toEqual([65, 2]);

  bytes = fresh;
  for (const { link } of await Promise.all(nodes.slice(0, 2).map((node) => node.fetch(demand))))
    expectBytes(link, fresh);
  const { cid } = await nodes[0].fetch(url);
  await eventually(async () => (await nodes[2].fetch(url)).cid).toBe(cid);
  expectBytes((await nodes[2].fetch(url)).link, fresh);
  expect(reads).toBe(3);
});

test('a file with no version is not replicated, though one with a version that came after it is', async () => {
  const [node, other] = await cluster(2, '--replicas', '2');
  const base = await serve(({ url }, response) =>
    response.writeHead(200, url === '/b' ? { etag: '"v"' } : {}).end(url),
  );
  await node.fetch(`${base}/a`);
  const { cid } = await node.fetch(`${base}/b`);
  await eventually(() => other.cids()).toContain(cid);
  await node.kill('SIGTERM');
  expect(await other.cids()).toEqual([cid]);
});
