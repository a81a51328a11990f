/** What the origin tests share. */

import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { inspect } from 'node:util';
import { expect, onTestFinished, vi } from 'vitest';
import { Origins } from '../../src/origin/origins.ts';

export const { signal } = new AbortController();
export const HASTY = { connectTimeoutMs: 5000, stallTimeoutMs: 20_000, firstBackOffMs: 1 };
export const MiB = 1024 * 1024;
/** Every made-up password, token and signature contains this. */
export const SECRET = 'hush';

const workerUrl = new URL('../../dist/disk-worker.js', import.meta.url);

/** Origins that are closed when the test ends. */
export function originsWith(env = {}, options = {}) {
  const origins = new Origins(env, { workerUrl, retryPolicy: HASTY, ...options });
  onTestFinished(() => origins.close());
  return origins;
}

export function scratch() {
  const directory = mkdtempSync(`${tmpdir()}/dcache-origin-`);
  onTestFinished(() => rmSync(directory, { recursive: true }));
  return directory;
}

/** Serves on loopback until the test ends. */
export async function serve(handler, server = createServer(handler)) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

export async function readAll(file, offset = 0) {
  const chunks = [];
  for await (const chunk of file.read(offset, signal)) chunks.push(Buffer.from(chunk));
  return Buffer.concat(chunks);
}

/** All the files of a directory, joined and confirmed. */
export async function readFiles(directory) {
  const chunks = [];
  const files = directory.entries.filter(({ type }) => type === 'file');
  for await (const chunk of directory.readWhole(files, signal)) chunks.push(Buffer.from(chunk));
  await directory.confirm(signal);
  return Buffer.concat(chunks);
}

/** Expects a failure with this code, and no secret in its message, stack or causes. Returns the message. */
export async function failure(promise, code) {
  const error = await promise.then(
    () => expect.unreachable(`expected ${code}`),
    (error) => error,
  );
  expect(error).toMatchObject({ name: 'DcacheError', code });
  expect(inspect(error, { depth: 9 })).not.toContain(SECRET);
  return error.message;
}

/** Made-up keys for a loopback endpoint. Also keeps the SDK away from this host's own account and metadata service. */
export function awsSettings(endpoint) {
  for (const name of Object.keys(process.env)) if (name.startsWith('AWS_')) vi.stubEnv(name, undefined);
  vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'true');
  vi.stubEnv('AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED', 'true');
  return {
    HOME: '/nonexistent',
    AWS_ENDPOINT_URL: endpoint,
    AWS_REGION: 'us-east-1',
    AWS_ACCESS_KEY_ID: 'owner',
    AWS_SECRET_ACCESS_KEY: `${SECRET}-owner`,
  };
}

export function withoutKeys({ AWS_ACCESS_KEY_ID: _id, AWS_SECRET_ACCESS_KEY: _secret, ...settings }) {
  return settings;
}
