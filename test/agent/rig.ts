/** Real agents on loopback, and an origin that counts what it sends. Everything ends with the test that made it. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer, request } from 'node:http';
import { dirname, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished } from 'vitest';
import { ClusterNode, DCACHE_P2P, planCluster, startAgent } from '../../bench/rig/cluster.ts';
import { loopbackHosts } from '../../bench/rig/host.ts';
import { Child } from '../../bench/rig/process.ts';
import { Scope } from '../../bench/rig/scope.ts';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
export const eventually = (look) => expect.poll(look, { timeout: 30_000, interval: 25 });

export function newScope() {
  const scope = new Scope();
  onTestFinished(() => scope.close());
  return scope;
}

export function cli(scope, ...args) {
  return new Child(scope, [...DCACHE_P2P, ...args]).exited;
}

class Node {
  tasks = 0;

  constructor(scope, place, options) {
    Object.assign(this, { scope, place, options, socket: place.socket, cacheDir: place.cacheDir });
  }

  async start(memberCount = 1) {
    this.agent = await startAgent(this.scope, this.place, memberCount, this.options);
    return this;
  }

  async kill(signal = 'SIGKILL') {
    this.agent.kill(signal);
    return this.agent.exited;
  }

  spawn(command, ...args) {
    return new Child(this.scope, this.place.command(command, '--json', ...args));
  }

  /** The command's exit status, beside the fields of its JSON. */
  async cli(command, ...args) {
    const { status, stdout, stderr } = await this.spawn(command, ...args).exited;
    return { status, stdout, stderr, ...JSON.parse(stdout) };
  }

  newDir() {
    return join(this.place.taskDir, `${++this.tasks}`);
  }

  /** Into a new directory. */
  tryFetch(...args) {
    return this.cli('fetch', '--dir', this.newDir(), ...args);
  }

  async fetch(...args) {
    const { status, stderr, resources } = await this.tryFetch(...args);
    expect(status, stderr).toBe(0);
    return resources[0];
  }

  /** Straight on the socket, which is many times quicker than a command. */
  async ask(path, body) {
    const outgoing = request({ socketPath: this.socket, path, method: body ? 'POST' : 'GET', agent: false });
    const [response] = await once(outgoing.end(typeof body === 'object' ? JSON.stringify(body) : body), 'response');
    return { httpStatus: response.statusCode, ...(await json(response)) };
  }

  async cids() {
    return (await this.ask('/v1/entries')).entries.map(({ cid }) => cid).sort();
  }

  async usedBytes() {
    return (await this.ask('/v1/status')).cache.usedBytes;
  }

  scratch() {
    return fs.readdirSync(join(this.cacheDir, 'v1/scratch'));
  }
}

/** One replica unless the test says otherwise, so that bytes move only when it fetches. */
export async function cluster(count, ...agentArgs) {
  const scope = newScope();
  const places = await planCluster(scope, await loopbackHosts(count), { agentArgs: ['--replicas', '1', ...agentArgs] });
  return Promise.all(places.map((place) => new Node(scope, place).start(count)));
}

export async function single(agentArgs = [], enter = []) {
  const scope = newScope();
  const host = { address: '127.0.0.1', port: 1, enter };
  return new Node(scope, new ClusterNode(host, await scope.directory(), agentArgs)).start();
}

export async function origin() {
  const files = new Map();
  const state = { requests: 0, reads: 0, sentBytes: 0, versioned: true, pauseAt: Infinity, paused: [] };
  const server = createServer((request, response) => {
    state.requests++;
    const bytes = files.get(new URL(request.url, 'http://origin').pathname);
    if (!bytes) return response.writeHead(404).end();
    const [, first = 0, last] = (state.versioned && /bytes=(\d+)-(\d*)/.exec(request.headers.range ?? '')) || [];
    const part = bytes.subarray(+first, last ? +last + 1 : undefined);
    if (last !== undefined && part.length === 0) return response.writeHead(416).end();
    response.writeHead(last === undefined ? 200 : 206, {
      'content-length': part.length,
      ...(state.versioned && { etag: `"${bytes.etag}"` }),
      ...(last !== undefined && { 'content-range': `bytes ${first}-${+first + part.length - 1}/${bytes.length}` }),
    });
    if (request.method === 'HEAD') return response.end();
    state.reads++;
    const now = part.subarray(0, Math.max(0, state.pauseAt - first));
    state.sentBytes += now.length;
    if (now.length === part.length) return response.end(part);
    response.write(now);
    state.paused.push(() => {
      if (!response.destroyed) state.sentBytes += part.length - now.length;
      response.end(part.subarray(now.length));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const base = `http://127.0.0.1:${server.address().port}`;
  return Object.assign(state, {
    base,
    put(name, content) {
      files.set(`/${name}`, Object.assign(Buffer.from(content), { etag: `v${sha256(content)}` }));
      return `${base}/${name}`;
    },
    remove: (name) => files.delete(`/${name}`),
    resume() {
      state.pauseAt = Infinity;
      for (const finish of state.paused.splice(0)) finish();
    },
  });
}

export async function directoryOf(files) {
  const root = await newScope().directory();
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(root, path)), { recursive: true });
    fs.writeFileSync(join(root, path), content);
  }
  return root;
}

export function expectBytes(path, bytes) {
  expect(sha256(fs.readFileSync(path))).toBe(sha256(bytes));
}

/** Does what root could do without asking. */
export function overwrite(path, bytes) {
  fs.chmodSync(path, 0o755);
  fs.writeFileSync(path, bytes, { flag: 'r+' });
  fs.chmodSync(path, 0o555);
}
