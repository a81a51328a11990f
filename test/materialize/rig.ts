/** An Unpacker with its worker bundled as the product bundles it, sources to feed it, and a way to read trees. */

import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import { afterAll, beforeAll, expect } from 'vitest';
import { Unpacker } from '../../src/materialize/unpacker.ts';

export const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
export const file = (content) => ({ type: 'file', sha256: sha256(content), size: Buffer.byteLength(content) });
export const DIR = { type: 'dir' };
export const symlink = (target) => ({ type: 'symlink', target });

/** By path, what is under `root`. Also checks that all of it is read-only. */
export function readTree(root, encoding = 'utf8') {
  const tree = {};
  const visit = (prefix) => {
    const locate = (path) => Buffer.concat([Buffer.from(`${root}/`), Buffer.from(path, encoding)]);
    for (const name of fs.readdirSync(locate(prefix), encoding)) {
      const path = prefix + name;
      const stats = fs.lstatSync(locate(path));
      if (stats.isSymbolicLink()) {
        tree[path] = symlink(fs.readlinkSync(locate(path), encoding));
        continue;
      }
      expect(stats.mode & 0o7777, path).toBe(0o555);
      tree[path] = stats.isDirectory() ? DIR : file(fs.readFileSync(locate(path)));
      if (stats.isDirectory()) visit(`${path}/`);
    }
  };
  visit('');
  return tree;
}

export function useRig() {
  const root = fs.mkdtempSync(join(tmpdir(), 'dcache-é-'));
  const workerUrl = pathToFileURL(join(root, 'dist/worker.mjs'));
  const unpacker = new Unpacker(workerUrl);
  const descriptors = [];
  const newDir = () => fs.mkdtempSync(join(root, 'd'));

  beforeAll(() =>
    build({
      entryPoints: [fileURLToPath(new URL('../../src/materialize/worker.ts', import.meta.url))],
      outdir: join(root, 'dist'),
      outExtension: { '.js': '.mjs' },
      bundle: true,
      splitting: true,
      define: { fetch: 'undefined' },
      format: 'esm',
      platform: 'node',
      banner: { js: "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);" },
    }),
  );

  afterAll(async () => {
    await unpacker.remove(root);
    await unpacker.close();
    for (const fd of descriptors) fs.closeSync(fd);
  });

  /** A download that moves when told to. The file holds only what has arrived. */
  function download(bytes) {
    const fd = fs.openSync(join(newDir(), 'archive'), 'w+');
    descriptors.push(fd);
    const changes = new EventTarget();
    let availableBytes = 0;
    let complete = false;
    let failure;
    return {
      fd,
      arrive(upTo = Number.POSITIVE_INFINITY) {
        availableBytes += fs.writeSync(fd, bytes.subarray(availableBytes, upTo));
        complete = upTo > bytes.length;
        changes.dispatchEvent(new Event('change'));
        return this;
      },
      fail(error) {
        failure = error;
        changes.dispatchEvent(new Event('change'));
      },
      async waitBeyond(wanted, signal) {
        while (failure === undefined && !complete && availableBytes <= wanted)
          await once(changes, 'change', { signal });
        if (failure !== undefined) throw failure;
        return { availableBytes, complete };
      },
    };
  }

  /** A download that brings `pieceBytes(position)` more bytes whenever it is waited for. */
  function trickle(bytes, pieceBytes) {
    const source = download(bytes);
    const waitBeyond = (at, signal) => source.arrive(at + pieceBytes(at)).waitBeyond(at, signal);
    return { fd: source.fd, waitBeyond };
  }

  /** `input` is bytes or a source. */
  function start(input, { on = unpacker, ...options } = {}) {
    const treeDir = join(newDir(), 'tree');
    fs.mkdirSync(treeDir);
    const reserved = [];
    const done = on.unpack({
      source: input instanceof Uint8Array ? download(input).arrive() : input,
      format: 'archive',
      treeDir,
      label: 'the-label',
      reserve: async (totalBytes) => void reserved.push(totalBytes),
      signal: new AbortController().signal,
      ...options,
    });
    return { treeDir, reserved, done };
  }

  /** Also checks what every success promises. */
  async function unpack(input, { encoding = 'utf8', ...options } = {}) {
    const { treeDir, reserved, done } = start(input, options);
    const result = await done;
    const tree = readTree(treeDir, encoding);
    expect(fs.statSync(treeDir).mode & 0o7777).toBe(0o755);
    expect(result.entryCount).toBe(Object.keys(tree).length);
    expect(await unpacker.fingerprint(treeDir)).toBe(result.fingerprint);
    expect(reserved.at(-1)).toBeGreaterThanOrEqual(result.diskBytes);
    return { ...result, treeDir, tree, reserved };
  }

  async function expectBadArchive(input, cause, options = {}) {
    const { treeDir, done } = start(input, options);
    await expect(done).rejects.toMatchObject({ code: 'BAD_ARCHIVE', message: expect.stringMatching(cause) });
    await expect(done).rejects.toThrow(/^cannot unpack the-label: /);
    expect(fs.readdirSync(join(treeDir, '..'))).toEqual([]);
  }

  /** Runs a shell script in a new directory, and gives what it prints. */
  const shell = (script, input) => execFileSync('sh', ['-ec', script], { cwd: newDir(), input, maxBuffer: 2 ** 28 });

  return { unpacker, workerUrl, newDir, download, trickle, start, unpack, expectBadArchive, shell };
}
