import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BLOCK_BYTES, BlockPool } from '../../src/content/block.ts';
import { blockFrame, FrameReader, jsonFrame } from '../../src/transport/blocks/frames.ts';

const pool = new BlockPool();

function framesIn(chunks: Buffer[]) {
  const frames: Buffer[] = [];
  const reader = new FrameReader(pool, (frame) => {
    frames.push(
      frame.kind === 'block' ? blockFrame(frame.block) : jsonFrame(frame.kind, JSON.parse(`${frame.body}` || 'null')),
    );
  });
  for (const chunk of chunks) reader.push(chunk);
  return frames;
}

const header = (...words: number[]) => Buffer.from(Uint32Array.from([...words, 0]).buffer).swap32();

test('frames come out as they went in, wherever the stream is cut', () => {
  const block = fc.tuple(fc.nat(2 ** 32 - 1), fc.constantFrom(1, 77, BLOCK_BYTES)).map(([index, length]) => {
    const made = pool.take(index, length);
    made.frame.fill(`${index}`);
    return blockFrame(made);
  });
  const frame = fc.oneof(
    block,
    fc.constant(jsonFrame('heartbeat')),
    fc.string().map((text) => jsonFrame('end', { text })),
  );
  fc.assert(
    fc.property(fc.array(frame, { maxLength: 5 }), fc.array(fc.nat(400)), (frames, cuts) => {
      const stream = Buffer.concat(frames);
      const edges = [0, ...cuts.sort((a, b) => a - b)];
      const read = framesIn(edges.map((edge, index) => stream.subarray(edge, edges[index + 1])));
      return read.length === frames.length && Buffer.concat(read).equals(stream);
    }),
    { seed: 1 },
  );
});

test('no header makes the reader set aside more than a block', () => {
  const length = fc.oneof(fc.nat(40), fc.nat(2 ** 32 - 1), fc.integer({ min: BLOCK_BYTES, max: BLOCK_BYTES + 64 }));
  fc.assert(
    fc.property(fc.nat(6), fc.nat(), length, (kind, index, bodyBytes) => {
      const reader = new FrameReader(pool, () => {});
      try {
        reader.push(header(kind, index, bodyBytes));
      } catch (error) {
        return error.message === 'it sent a malformed frame';
      }
      return bodyBytes <= BLOCK_BYTES + 32 && reader.space().length === (bodyBytes || 16);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test('a frame of a kind that only a later release knows is skipped', () => {
  const end = jsonFrame('end', { text: 'after' });
  expect(framesIn([header(40, 0, 3), Buffer.from('new'), end])).toEqual([end]);
});

test.each([
  ['an empty block', header(1, 0, 32)],
  ['oversized JSON', header(3, 0, 2049)],
  ['another protocol', Buffer.from('GET / HTTP/1.1\r\n\r\n')],
])('%s is refused', (_name, bytes) => {
  expect(() => framesIn([bytes])).toThrow('malformed frame');
});
