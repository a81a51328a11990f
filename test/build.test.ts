import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { Scope } from '../bench/rig/scope.ts';

const bundle = new URL('../dist/cli.js', import.meta.url);
const source = readFileSync(bundle, 'utf8');

test('the client contains no libp2p, SDK or HTTP client', () => {
  const libraries = [...source.matchAll(/\/\/ \S*node_modules\/([^/]+)/g)].map(([, name]) => name);
  expect(libraries).toContain('commander');
  expect(libraries.join(' ')).not.toMatch(/libp2p|chainsafe|aws|smithy|socks|multiformats|pino/);
});

test('the agent contains no library that only S3, HDFS or metrics need', () => {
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

// The build only warns of a warm-up that fails, and every start would then be slower.
test('the warm-up runs all its commands', async ({ onTestFinished }) => {
  const scope = new Scope();
  onTestFinished(() => scope.close());
  const cwd = await scope.directory();
  for (const name of ['bin', 'dist', 'package.json', 'warm-up.js'])
    cpSync(new URL(`../${name}`, import.meta.url), join(cwd, name), { recursive: true });
  const env = { HOME: cwd, PATH: process.env.PATH };
  const { stdout, stderr } = spawnSync(process.execPath, ['warm-up.js'], { cwd, env, encoding: 'utf8' });
  expect(stderr).toContain('warmed up\n');
  expect(stdout).toContain('# dcache-p2p exec\n');
});
