import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parseFetched, startCluster } from '../../bench/rig/cluster.ts';
import { createNetwork } from '../../bench/rig/network.ts';
import { Child } from '../../bench/rig/process.ts';
import { newScope } from '../agent/rig.ts';

/** Answers with its argument, under validators that are the same on every host. */
const SERVER = `
  const headers = { etag: '"v"', 'content-length': process.argv[1].length };
  require('node:http')
    .createServer((_, response) => response.writeHead(200, headers).end(process.argv[1]))
    .listen(8000, '127.0.0.1', () => console.log());`;

test("each node gets its own server's reply to a localhost URL", async () => {
  const scope = newScope();
  const hosts = await createNetwork(scope, 2, Infinity);
  for (const { enter, address } of hosts) {
    await new Child(scope, [...enter, process.execPath, '-e', SERVER, address]).nextLine();
  }
  const { nodes } = await startCluster(scope, hosts);
  const replies = [];
  for (const node of nodes) {
    const { stdout } = await new Child(scope, node.fetchCommand('http://localhost:8000/who')).exited;
    replies.push(readFileSync(parseFetched(stdout).link, 'utf8'));
  }
  expect(replies).toEqual(hosts.map(({ address }) => address));
});
