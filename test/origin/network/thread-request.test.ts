/** Reads from each kind of origin with a real data thread making the requests. */
import { randomBytes } from 'node:crypto';
import { closeSync, openSync, readFileSync, writeSync } from 'node:fs';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { Thread } from '../../../src/async/thread.ts';
import { BLOCK_BYTES } from '../../../src/content/block.ts';
import { BlockTable } from '../../../src/content/block-table.ts';
import { ConcurrencyControl } from '../../../src/origin/ranges/concurrency-control.ts';
import { fakeHdfs, fakeHttp, fakeS3 } from '../fakes.ts';
import { failure, MiB, originsWith, scratch, serve, signal } from '../harness.ts';

const bytes = randomBytes(9 * MiB + 12_345);

// A read must otherwise be fast to get threads, which a busy machine would prevent.
beforeEach(() => {
  const spy = vi.spyOn(ConcurrencyControl.prototype, 'wantsThreads', 'get').mockReturnValue(true);
  return () => spy.mockRestore();
});

/** Gives what is in the file afterwards, and how much of it the thread has written. */
async function readOnThread(file, { offset = 0, onChunk = () => {} } = {}) {
  const path = `${scratch()}/file`;
  const fd = openSync(path, 'w');
  const thread = new Thread(new URL('../../../dist/data-worker.js', import.meta.url), {});
  onTestFinished(() => thread.end().then(() => closeSync(fd)));
  const writable = { fd, ...BlockTable.forFile(file.sizeBytes).memory };
  const offload = (...request) => thread.call('request', writable, () => {}, ...request);
  let [position, storedBytes] = [offset, 0];
  for await (const chunk of file.read(offset, signal, { offload })) {
    if (chunk.isStored) storedBytes += chunk.length;
    else writeSync(fd, chunk, 0, chunk.length, position);
    position += chunk.length;
    await onChunk();
  }
  return { isRight: readFileSync(path).subarray(offset).equals(bytes.subarray(offset)), storedBytes };
}

describe.each([
  ['HTTP', fakeHttp],
  ['S3', fakeS3],
  ['WebHDFS', fakeHdfs],
])('%s', (_, start) => {
  async function given() {
    const subject = await start();
    await subject.put('a/f', bytes);
    const file = await originsWith(subject.env).probe(subject.uri('a/f'), signal);
    subject.wire.sentBytes = 0;
    return { ...subject, file };
  }

  test('the thread stores every block, and each byte is read once', async () => {
    const { file, wire } = await given();
    expect(await readOnThread(file)).toEqual({ isRight: true, storedBytes: bytes.length });
    expect(wire.sentBytes).toBe(bytes.length);
  });

  test('a read that begins inside a block is stored from the next one on', async () => {
    const read = await readOnThread((await given()).file, { offset: BLOCK_BYTES + 7 });
    expect(read).toEqual({ isRight: true, storedBytes: bytes.length - 2 * BLOCK_BYTES });
  });

  test('ranges that break off or are refused are read again', async () => {
    const { file, wire } = await given();
    wire.bodyFaults.push('cut', 'cut', 'cut');
    wire.requestFaults.push(undefined, 'busy', 'reset');
    const { isRight, storedBytes } = await readOnThread(file);
    expect([isRight, wire.bodyFaults, wire.requestFaults]).toEqual([true, [], []]);
    expect(storedBytes).toBeGreaterThan(0);
  });

  test('a file that is overwritten in mid-read fails the read', async () => {
    const { file, put } = await given();
    await failure(readOnThread(file, { onChunk: () => put('a/f', bytes.toReversed()) }), 'CHANGED');
  });
});

describe('a server that', () => {
  async function given(answer, env = () => ({})) {
    const base = await serve((request, response) => {
      response.setHeader('etag', '"1"');
      if (request.method === 'HEAD') return response.writeHead(200, { 'content-length': bytes.length }).end();
      const [start, last] = request.headers.range.match(/\d+/g).map(Number);
      const send = (from, end, body = bytes.subarray(from, end)) =>
        response.writeHead(206, { 'content-range': `bytes ${from}-${end - 1}/${bytes.length}` }).end(body);
      answer({ start, end: last + 1, send, response });
    });
    return originsWith(env(base)).probe(`${base}/f`, signal);
  }

  test('ignores Range has its one reply stored', async () => {
    const file = await given(({ response }) => response.writeHead(200, { 'content-length': bytes.length }).end(bytes));
    expect(await readOnThread(file)).toEqual({ isRight: true, storedBytes: bytes.length });
  });

  test('cuts its ranges short, or begins them early, still gives the right bytes', async () => {
    const short = await given(({ start, end, send }) => send(start, Math.min(end, start + 300_000)));
    const early = await given(({ start, end, send }) => send(Math.max(0, start - 5), end));
    for (const file of [short, early]) {
      const { isRight, storedBytes } = await readOnThread(file);
      expect([isRight, storedBytes > 0, storedBytes < bytes.length]).toEqual([true, true, true]);
    }
  });

  test('sends more than its range says fails the read', async () => {
    const file = await given(({ start, end, send }) => send(start, end, bytes.subarray(start, end + BLOCK_BYTES)));
    await failure(readOnThread(file), 'CHANGED');
  });

  test("is behind a proxy that stops forwarding gives the proxy's refusal", async () => {
    const refuse = ({ response }) => response.writeHead(407).end();
    const file = await given(refuse, (base) => ({ HTTP_PROXY: base }));
    expect(await failure(readOnThread(file), 'FORBIDDEN')).toContain('HTTP 407 from the proxy');
  });
});
