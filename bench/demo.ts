/** `npm start [-- URI]`: a few real agents on loopback fetch one resource together. It needs no privileges. */
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { pipeline } from 'node:stream';
import { Command } from 'commander';
import prettyBytes from 'pretty-bytes';
import { formatTable } from './report.ts';
import { type ClusterNode, type Fetched, parseFetched, startCluster } from './rig/cluster.ts';
import { checkCopies, createTestFile, LONG_AGO, MiB, type TestFile } from './rig/data.ts';
import { endpoint, loopbackHosts } from './rig/host.ts';
import { Child } from './rig/process.ts';
import { secondsSince } from './rig/race.ts';
import { runProgram, type Scope } from './rig/scope.ts';

const NODE_COUNT = 4;
const SAMPLE_BYTES = 64 * MiB;

/** A user's own URI may need their proxy and certificates, and a relative path means where they typed it. */
const asTheUser = {
  cwd: process.env.INIT_CWD,
  env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('DCACHE_P2P_'))),
};

const [ownUri] = new Command('npm start --')
  .description(`Starts ${NODE_COUNT} agents on loopback, fetches on all of them at once, and cleans up.`)
  .argument('[uri]', 'a URI or path to fetch in place of the sample file')
  .parse().args;

await runProgram(async (scope) => {
  const sample = ownUri === undefined ? await serveSample(scope) : undefined;
  const uri = sample?.url ?? ownUri ?? '';

  console.log(`Starting ${NODE_COUNT} agents on loopback.`);
  const { nodes } = await startCluster(scope, await loopbackHosts(NODE_COUNT), sample ? {} : asTheUser);

  console.log(`Fetching ${sample?.url ?? 'your resource'} on all of them at once.`);
  const startMs = performance.now();
  const exits = await Promise.all(nodes.map((node) => new Child(scope, node.fetchCommand(uri), asTheUser).exited));
  const seconds = secondsSince(startMs);
  scope.signal.throwIfAborted();

  const failure = exits.find((exit) => exit.status !== 0);
  if (failure) {
    console.error(`${failure.stderr.trim() || failure.stdout.trim()}\nThe fetch exited with status ${failure.status}.`);
    return failure.status;
  }

  const results = exits.map((exit) => parseFetched(exit.stdout));
  const links = results.map((result) => result.link);
  if (sample) await checkCopies(scope, sample.file, links);
  const [first] = results;
  if (!first || results.some(({ cid }) => cid !== first.cid)) throw new Error('the nodes got different content');

  const rows = results.map((result, index) => [`node ${index + 1}`, describeSources(result, nodes)]);
  console.log(`\n${formatTable(rows)}\n`);
  console.log(`After ${seconds.toFixed(2)} s every node had the same ${size(first.sizeBytes)}: ${first.cid}`);
  const originBytes = sample?.bytesSent() ?? results.reduce((sum, { bytesFrom }) => sum + (bytesFrom.origin ?? 0), 0);
  const reads = first.sizeBytes > 0 ? `: ${(originBytes / first.sizeBytes).toFixed(2)} reads` : '';
  console.log(`The origin sent ${size(originBytes)}${reads} for ${NODE_COUNT} nodes.`);
  return 0;
});

function describeSources({ bytesFrom, source }: Fetched, nodes: readonly ClusterNode[]): string {
  const parts = Object.entries(bytesFrom).map(([sender, bytes]) => {
    const index = nodes.findIndex((node) => endpoint(node.host) === sender);
    return `${size(bytes)} from ${index >= 0 ? `node ${index + 1}` : sender}`;
  });
  return parts.join(', ') || `no bytes to move (${source})`;
}

function size(bytes: number): string {
  return prettyBytes(bytes, { binary: true });
}

/** An origin that counts what it sends. */
async function serveSample(scope: Scope): Promise<{ url: string; file: TestFile; bytesSent(): number }> {
  const file = await createTestFile(scope, SAMPLE_BYTES);
  const etag = `"${file.sha256}"`;
  let sentBytes = 0;
  const server = createServer((request, response) => {
    const [range, from = 0, to] = /^bytes=(\d+)-(\d+)?$/.exec(request.headers.range ?? '') ?? [];
    const start = Number(from);
    const end = Math.min(Number(to ?? Number.POSITIVE_INFINITY), file.sizeBytes - 1);
    if (start > end) return void response.writeHead(416).end();
    response.writeHead(range ? 206 : 200, {
      etag,
      'last-modified': LONG_AGO.toUTCString(),
      'accept-ranges': 'bytes',
      'content-length': end - start + 1,
      ...(range && { 'content-range': `bytes ${start}-${end}/${file.sizeBytes}` }),
    });
    if (request.method === 'HEAD') return void response.end();
    const body = createReadStream(file.path, { start, end }).on('data', (chunk) => {
      sentBytes += chunk.length;
    });
    pipeline(body, response, () => {}); // A broken response is the fetch's to report.
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scope.defer(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}/sample.bin`, file, bytesSent: () => sentBytes };
}
