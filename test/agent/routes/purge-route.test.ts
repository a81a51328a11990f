import { rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { origin, single } from '../rig.ts';

test('purge takes a CID as ls prints it, and names what matched nothing', async () => {
  const [node, server] = [await single(), await origin()];
  const dir = node.newDir();
  const uris = ['a', 'b', 'c'.repeat(3), 'd'].map((name) => server.put(name, name.repeat(100_000)));
  const [a, b, c] = (await node.cli('fetch', '--dir', dir, ...uris)).resources.map(({ cid }) => cid);
  expect(await node.cli('purge', a)).toMatchObject({ kept: [{ cid: a }], unmatched: [], stderr: '' });
  rmSync(dir, { recursive: true });

  const typo = `${server.base}/e`;
  const reply = await node.cli('purge', a, c.toUpperCase(), `${typo}?token=secret`);
  expect(reply.purged.map(({ cid }) => cid).sort()).toEqual([a, c].sort());
  expect(reply).toMatchObject({
    status: 0,
    unmatched: [typo],
    stderr: expect.stringContaining(`nothing matched ${typo};`),
  });
  expect(await node.ask('/v1/purge', { uris: [a, b, 'cid:zzz'] })).toMatchObject({
    purged: [{ cid: b }],
    unmatched: [a, 'cid:zzz'],
  });
  expect(await node.cids()).toHaveLength(1);
});
