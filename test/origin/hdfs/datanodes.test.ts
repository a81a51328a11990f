import { describe, expect, test } from 'vitest';
import { fakeHdfs } from '../fakes.ts';
import { failure, HASTY, originsWith, readAll, serve, signal } from '../harness.ts';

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
