/** Test data: incompressible files, and the check that a copy has the same bytes. */
import { createCipheriv, createHash, randomBytes } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Scope } from './scope.ts';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

/** An agent waits out a fresh time stamp, since the file could change again within the same tick. */
export const LONG_AGO = new Date('2020-01-01T00:00:00Z');

export interface TestFile {
  path: string;
  sizeBytes: number;
  sha256: string;
}

export async function createTestFile(scope: Scope, sizeBytes: number): Promise<TestFile> {
  const path = join(await scope.directory(), 'data.bin');
  await writeFile(path, noise(sizeBytes), { signal: scope.signal });
  return describeFile(scope, path);
}

/** Also dates the file long ago. */
export async function describeFile(scope: Scope, path: string): Promise<TestFile> {
  await utimes(path, LONG_AGO, LONG_AGO);
  return { path, sizeBytes: (await stat(path)).size, sha256: await sha256(scope, path) };
}

export async function checkCopies(scope: Scope, file: TestFile, paths: readonly string[]): Promise<void> {
  for (const path of paths) {
    if ((await sha256(scope, path)) !== file.sha256) throw new Error(`${path} does not have the origin's bytes`);
  }
}

/** A key stream, because it comes faster than the system's random bytes. */
function* noise(sizeBytes: number): Generator<Buffer> {
  const cipher = createCipheriv('aes-128-ctr', randomBytes(16), randomBytes(16));
  const zeros = Buffer.alloc(MiB);
  for (let leftBytes = sizeBytes; leftBytes > 0; leftBytes -= MiB) {
    yield cipher.update(zeros.subarray(0, Math.min(leftBytes, MiB)));
  }
}

async function sha256({ signal }: Scope, path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: MiB, signal })) hash.update(chunk);
  return hash.digest('hex');
}
