// Writes the bytecode that bin/dcache-p2p.cjs loads. `createCachedData` includes the functions that have been called, so
// this first uses a single-node agent and a small cluster on loopback, all in one process. build.js starts it in an empty
// directory.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { Script } from 'node:vm';

const TIMEOUT_MS = 60_000;
const dist = join(import.meta.dirname, 'dist');
const scripts = new Map(
  ['cli.js', 'agent.js'].map((name) => {
    const filename = join(dist, name);
    return [name, new Script(readFileSync(filename, 'utf8'), { filename })];
  }),
);
const loadScript = (name) => scripts.get(name).runInThisContext()(createRequire(import.meta.url), dist, loadScript);

// A warm-up that fails, as where /tmp is a network file system, costs only speed. So it does not fail the build.
process.on('exit', () => {
  for (const [name, script] of scripts) writeFileSync(join(dist, `${name}.cache`), script.createCachedData());
  process.exitCode = 0;
});
setTimeout(() => process.exit(), TIMEOUT_MS);

writeFileSync('file', 'content');
writeFileSync('config.toml', 'socket = "agent.sock"\ncache-dir = "cache"\nthreads = 0');
process.env.DCACHE_P2P_CONFIG = 'config.toml';
const { main } = loadScript('cli.js');
main(['agent']);
await main(['fetch', 'file', '--dir', 'fetched']);
await main(['fetch', 'file', '--dir', 'fetched', '--json']);
await main(['run', 'file', '--dir', 'task', '--', 'true']);

const origin = createServer(({ url }, response) => {
  const body = Buffer.alloc(Number(url.slice(1)));
  response.writeHead(200, { etag: '"1"', 'content-length': body.length }).end(body);
});
await once(origin.listen(0, '127.0.0.1'), 'listening');
const { port } = origin.address();
const hosts = ['127.0.0.2', '127.0.0.3', '127.0.0.4'];
const on = (host, ...args) => main([...args, '--socket', `${host}.sock`]);
await main(['keygen', 'key']);
for (const host of hosts)
  on(
    host,
    'agent',
    '--cache-dir',
    host,
    '--key-file',
    'key',
    '--listen',
    `${host}:${port}`,
    '--peers',
    `${hosts[0]}:${port}`,
  );
const urls = [1000, 3_000_000].map((sizeBytes) => `http://127.0.0.1:${port}/${sizeBytes}`);
await Promise.all(hosts.map((host) => on(host, 'fetch', ...urls, '--dir', `${host}.task`)));
await on(hosts[1], 'status', '--cluster');

if (!process.exitCode) console.error('warmed up');
// This only prints the lines for a launcher, and then exits.
await main(['--launcher', `${process.pid}`, 'run', '--', 'true']);
process.exit();
