import { randomBytes } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { DcacheError } from '../../../src/api/errors.ts';
import { RangeReader, ReadAheadBudget } from '../../../src/origin/ranges/range-reader.ts';
import { TransientError } from '../../../src/origin/retry-policy.ts';
import { HASTY, MiB, signal } from '../harness.ts';

const CHUNK_BYTES = 64 * 1024;
const bytes = randomBytes(24 * MiB);

beforeEach(() => vi.useFakeTimers({ toFake: ['setTimeout', 'performance'] }));
afterEach(() => vi.useRealTimers());
const elapse = (ms) => new Promise((resolve) => globalThis.setTimeout(resolve, ms));

/** An origin whose every connection is slow. `answer` may throw, or say how a reply differs from the request. */
function slowOrigin(answer = () => ({})) {
  const seen = { requests: 0, sentBytes: 0, open: 0, widest: 0 };
  async function* body(start, end, cut, signal) {
    seen.widest = Math.max(seen.widest, ++seen.open);
    try {
      for (let at = start; at < end; at += CHUNK_BYTES) {
        await elapse(5);
        signal.throwIfAborted();
        if (cut && at > start) throw new TransientError('ORIGIN_DOWN', 'cut');
        const chunk = bytes.subarray(at, Math.min(at + CHUNK_BYTES, end));
        seen.sentBytes += chunk.length;
        yield chunk;
      }
    } finally {
      seen.open--;
    }
  }
  async function open(from, to, signal) {
    seen.requests++;
    const { start = from, end = to, cut } = answer(seen);
    return { start, end, body: body(start, end, cut, signal) };
  }
  return { seen, source: { name: 'x', sizeBytes: bytes.length, joinable: true, open } };
}

/** Checks every byte as the fake clock runs. `each` may dawdle, or return true to stop. */
async function read({ source }, budget = new ReadAheadBudget(), each = async () => false) {
  const freeBytes = budget.freeBytes;
  let done = false;
  const reading = (async () => {
    let position = 0;
    for await (const chunk of new RangeReader(source, 0, HASTY, budget).read(signal)) {
      expect(bytes.subarray(position, position + chunk.length).equals(chunk)).toBe(true);
      position += chunk.length;
      if (await each(position)) return;
    }
    expect(position).toBe(bytes.length);
  })().finally(() => {
    done = true;
  });
  reading.catch(() => {});
  while (!done) await (vi.getTimerCount() > 0 ? vi.advanceTimersByTimeAsync(5) : setTimeout(1));
  await reading;
  expect(budget.freeBytes).toBe(freeBytes);
}

test('more connections are opened if each is slow, and each byte comes once and in order', async () => {
  const origin = slowOrigin();
  await read(origin);
  expect(origin.seen).toMatchObject({ widest: 16, sentBytes: bytes.length });
});

test('ranges that break off at the same time are each resumed', async () => {
  let cuts = 0;
  const origin = slowOrigin(({ requests, open }) => ({ cut: open > 0 && requests % 3 === 0 && ++cuts }));
  await read(origin);
  expect([cuts > 5, origin.seen.sentBytes]).toEqual([true, bytes.length]);
});

test.each([
  [1, new DcacheError('FORBIDDEN', 'too many')],
  [4, new TransientError('ORIGIN_DOWN', 'too many')],
])('a server that allows %i connections is read with that many', async (limit, error) => {
  let refusals = 0;
  const origin = slowOrigin(({ open }) => {
    if (open >= limit && ++refusals) throw error;
    return {};
  });
  await read(origin);
  expect(refusals).toBeGreaterThan(0);
  expect(refusals).toBeLessThanOrEqual(2 * limit);
});

test('a server that begins to ignore ranges is left to send the rest', async () => {
  const origin = slowOrigin(({ requests }) => (requests > 5 ? { start: 0, end: bytes.length } : {}));
  await read(origin);
  expect(origin.seen.requests).toBeGreaterThan(5);
  expect(origin.seen.sentBytes).toBeLessThan(1.5 * bytes.length);
});

test('a reader that pauses holds no more than the budget, and one that leaves closes every connection', async () => {
  const origin = slowOrigin();
  await read(origin, Object.assign(new ReadAheadBudget(), { freeBytes: 4 * MiB }), async (position) => {
    if (position < 8 * MiB) return false;
    await elapse(5000);
    expect(origin.seen.widest).toBeGreaterThan(2);
    expect(origin.seen.sentBytes - position).toBeLessThanOrEqual(5 * MiB + CHUNK_BYTES);
    return true;
  });
  await vi.advanceTimersByTimeAsync(5);
  expect(origin.seen.open).toBe(0);
});

test('when a signature is about to expire, the rest is read in one request', async () => {
  const origin = slowOrigin();
  origin.source.oneRequestFromMs = Date.now() + 60_000;
  let requestsBefore;
  await read(origin, undefined, async (position) => {
    if (position < 8 * MiB) return;
    origin.source.oneRequestFromMs = Date.now();
    requestsBefore ??= origin.seen.requests;
  });
  expect(origin.seen.widest).toBeGreaterThan(1);
  expect(origin.seen).toMatchObject({ requests: requestsBefore + 1, sentBytes: bytes.length });
});
