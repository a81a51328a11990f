import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { tarOf } from '../../materialize/builders.ts';
import { fakeHdfs, fakeHttp, fakeS3 } from '../../origin/fakes.ts';
import { cluster, directoryOf } from '../rig.ts';

// Each release of Node warns of other things, in plain text, when a library is loaded or first used.
test('every line of the log is JSON, whichever origins and libraries a member has used', async () => {
  const nodes = await cluster(2);
  const fetchEverywhere = async (uri, kind, settings) => {
    for (const node of nodes) {
      const reply = await node.ask('/v1/fetch', { resources: [{ uri, name: 'a', kind }], settings });
      expect(reply).toMatchObject({ httpStatus: 200 });
    }
  };
  for (const origin of await Promise.all([fakeHttp(), fakeS3(), fakeHdfs()])) {
    await origin.put('a.tgz', gzipSync(tarOf([{ name: 'f', content: origin.uri('a.tgz') }])));
    await fetchEverywhere(origin.uri('a.tgz'), 'archive', origin.env);
  }
  await fetchEverywhere(`file://${await directoryOf({ f: 'f' })}`, 'file');
  for (const node of nodes) {
    const lines = (await node.kill('SIGTERM')).stderr.trim().split('\n');
    expect(lines.filter((line) => !line.startsWith('{"level":'))).toEqual([]);
    expect(lines.map((line) => JSON.parse(line).msg)).toContain('cold fetch');
  }
});
