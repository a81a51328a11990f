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

test('Node accepts the bytecode that the build made', () => {
  const check = `const { readFileSync: read } = require('node:fs'), [, file] = process.argv;
    new vm.Script(read(file, 'utf8'), { cachedData: read(file + '.cache') }).cachedDataRejected`;
  expect(execFileSync(process.execPath, ['-p', check, fileURLToPath(bundle)], { env: {} }).toString()).toBe('false\n');
});
