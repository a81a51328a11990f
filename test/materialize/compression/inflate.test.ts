import { deflateRawSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { decode } from '../../../src/materialize/compression/decoders.ts';
import { free, tryGunzip, ZLIB_BUFFER_BYTES } from '../../../src/materialize/compression/inflate.ts';
import { ByteStream } from '../../../src/materialize/input/byte-stream.ts';
import { noise } from '../builders.ts';

/** Like a file's chunks, these all share one buffer. */
function* chunksOf(bytes, chunkBytes) {
  const shared = Buffer.alloc(chunkBytes);
  for (let at = 0; at < bytes.length; at += chunkBytes) yield shared.subarray(0, bytes.copy(shared, 0, at));
}

async function decoded(method, chunks, output = []) {
  await decode(method, new ByteStream(chunks), (bytes) => output.push(Buffer.from(bytes)));
  return Buffer.concat(output);
}

test('gzip members and their padding may be cut into chunks anywhere', async () => {
  const gzip = Buffer.concat([gzipSync('one '), gzipSync('two '), Buffer.alloc(3), gzipSync('three'), Buffer.alloc(2)]);
  for (let chunkBytes = 1; chunkBytes <= gzip.length; chunkBytes++) {
    expect(String(await decoded('gzip', chunksOf(gzip, chunkBytes)))).toBe('one two three');
  }
});

test('bytes after a deflate stream are ignored, and a stream that is cut anywhere is refused', async () => {
  const deflated = deflateRawSync('some text');
  for (let length = 1; length < deflated.length + 3; length++) {
    expect(String(await decoded('deflate', chunksOf(Buffer.concat([deflated, noise(9)]), length)))).toBe('some text');
  }
  for (let length = 1; length < deflated.length; length++) {
    await expect(decoded('deflate', [deflated.subarray(0, length)])).rejects.toThrow('it is truncated');
  }
});

test.each([-1, 0, 1])('output is whole when it ends %i bytes from the end of a zlib buffer', async (step) => {
  const content = Buffer.alloc(2 * ZLIB_BUFFER_BYTES + step, noise(1001));
  expect((await decoded('gzip', chunksOf(gzipSync(content), 9000))).equals(content)).toBe(true);
});

test('the sink gets all the output of a chunk before the next read, which may block', async () => {
  const content = Buffer.alloc(ZLIB_BUFFER_BYTES + 100_000);
  const output = [];
  function* chunks() {
    yield gzipSync(content);
    expect(Buffer.concat(output).length).toBe(content.length);
    yield gzipSync('more');
  }
  expect((await decoded('gzip', chunks(), output)).length).toBe(content.length + 4);
});

test('a system error from the input or from the sink comes out as it is', async () => {
  const error = Object.assign(new Error('the disk failed'), { syscall: 'read' });
  const fail = () => {
    throw error;
  };
  function* chunks() {
    yield gzipSync('text').subarray(0, 12);
    fail();
  }
  await expect(decoded('gzip', chunks())).rejects.toBe(error);
  await expect(decode('gzip', new ByteStream([gzipSync('text')]), fail)).rejects.toBe(error);
});

test('one call inflates only gzip data that has the expected size and nothing after it', () => {
  const gzip = gzipSync('text');
  expect(String(tryGunzip(gzip, 4))).toBe('text');
  expect([tryGunzip(gzip, 3), tryGunzip(gzip, 5)]).toEqual([undefined, undefined]);
  expect(tryGunzip(Buffer.concat([gzip, Buffer.of(0), gzip]), 4)).toBeUndefined();
});

test("free detaches a large buffer, and leaves Node's shared pool alone", () => {
  const [large, pooled] = [tryGunzip(gzipSync(noise(2 ** 20)), 2 ** 20), Buffer.from('text')];
  free(large);
  free(pooled);
  expect([large.length, String(pooled)]).toEqual([0, 'text']);
});
