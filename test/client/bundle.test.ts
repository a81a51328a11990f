import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const bundle = new URL('../../dist/cli.js', import.meta.url);
const source = readFileSync(bundle, 'utf8');

test('the client holds no libp2p, SDK or HTTP client', () => {
  const libraries = [...source.matchAll(/\/\/ \S*node_modules\/([^/]+)/g)].map(([, name]) => name);
  expect(libraries).toContain('commander');
  expect(libraries.join(' ')).not.toMatch(/libp2p|chainsafe|aws|smithy|undici|multiformats|pino/);
});

test('the agent holds no library that only S3, HDFS or metrics need', () => {
  const agent = readFileSync(new URL('agent.js', bundle), 'utf8');
  expect(agent).toContain('// node_modules/libp2p/');
  expect(agent.match(/\/\/ node_modules\/(@aws|@smithy|fast-xml|prom-client)/)).toBeNull();
});

test.each(['cli.js', 'agent.js'])('Node accepts the bytecode that the build made for %s', (name) => {
  const check = `const { readFileSync: read } = require('node:fs'), [, file] = process.argv;
    new vm.Script(read(file, 'utf8'), { cachedData: read(file + '.cache') }).cachedDataRejected`;
  expect(
    execFileSync(process.execPath, ['-p', check, fileURLToPath(new URL(name, bundle))], { env: {} }).toString(),
  ).toBe('false\n');
});
