import '../../src/async/polyfill.ts';
import { randomBytes } from 'node:crypto';
import { setImmediate as settle } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { BLOCK_BYTES } from '../../src/content/block.ts';
import { HEARTBEAT_MS } from '../../src/transport/blocks/block-channel.ts';
import { limitMemory, UploadLimit } from '../../src/transport/blocks/upload-limit.ts';

const block = randomBytes(BLOCK_BYTES);

/** A limited parent whose timers fire `lateMs` late, in virtual time. */
function parent(bytesPerSecond, lateMs = 0) {
  let [nowMs, timer] = [0, undefined];
  const limit = new UploadLimit(limitMemory(bytesPerSecond), {
    nowMs: () => nowMs,
    after(delayMs, action) {
      timer = { atMs: nowMs + delayMs + lateMs, action };
      return () => {};
    },
  });
  return {
    /** A child that is sent blocks until it leaves. */
    child({ urgency = 'task', write = async () => {} } = {}) {
      const leaving = new AbortController();
      const child = { bytes: 0, longestSilenceMs: 0, blockTimesMs: [], leave: () => leaving.abort() };
      let [heardAtMs, beganAtMs] = [nowMs, nowMs];
      const receive = (slice) => {
        if (child.bytes % BLOCK_BYTES === 0) beganAtMs = nowMs;
        child.bytes += slice.length;
        child.longestSilenceMs = Math.max(child.longestSilenceMs, nowMs - heardAtMs);
        heardAtMs = nowMs;
        return write(slice);
      };
      child.ended = (async () => {
        for (;;) {
          await limit.send(block, urgency, receive, leaving.signal);
          child.blockTimesMs.push(nowMs - beganAtMs);
        }
      })().catch((error) => error.name);
      return child;
    },
    async pass(durationMs) {
      const endMs = nowMs + durationMs;
      for (await settle(); timer?.atMs <= endMs; await settle()) {
        const { atMs, action } = timer;
        [nowMs, timer] = [atMs, undefined];
        action();
      }
      nowMs = endMs;
    },
  };
}

const totalOf = (children) => children.reduce((sum, { bytes }) => sum + bytes, 0);

test.each([
  [1000, 1],
  [10_000, 200],
  [1e6, 7],
  [50e6, 3],
])('%i bytes a second are shared by %i children, and none hears silence', async (rate, count) => {
  const { child, pass } = parent(rate, 0.1);
  const children = Array.from({ length: count }, () => child());
  await pass(1000);
  const before = children.map(({ bytes }) => bytes);
  await pass(4000);
  expect(totalOf(children) / (5 * rate)).toBeCloseTo(1, 1);
  for (const [index, { bytes, longestSilenceMs }] of children.entries()) {
    expect((bytes - before[index]) / ((4 * rate) / count)).toBeCloseTo(1, 1);
    expect(longestSilenceMs).toBeLessThan(HEARTBEAT_MS);
  }
});

test('late timers cost no rate, and a long rest earns no burst', async () => {
  const { child, pass } = parent(100e6, 5);
  await pass(60_000);
  const only = child();
  await pass(1000);
  expect(only.bytes / 100e6).toBeCloseTo(1, 1);
});

test.each([100e3, 50e6])(
  'at %i bytes a second a block arrives whole, and as slowly as on such a link',
  async (rate) => {
    const { child, pass } = parent(rate);
    const slices = [];
    const { blockTimesMs } = child({ write: async (slice) => void slices.push(slice) });
    const blockMs = (1000 * BLOCK_BYTES) / rate;
    await pass(3 * blockMs);
    expect(Buffer.concat(slices).subarray(0, BLOCK_BYTES).equals(block)).toBe(true);
    expect(blockTimesMs.at(-1)).toBeGreaterThan(0.7 * blockMs);
  },
);

test('a child that takes nothing, or leaves, leaves its share to the others', async () => {
  const { child, pass } = parent(1e6);
  const [reading, , leaving] = [child(), child({ write: () => new Promise(() => {}) }), child()];
  await pass(100);
  leaving.leave();
  expect(await leaving.ended).toBe('AbortError');
  const [before, leftWith] = [reading.bytes, leaving.bytes];
  await pass(5000);
  expect((reading.bytes - before) / 5e6).toBeCloseTo(1, 1);
  expect(leaving.bytes).toBe(leftWith);
});

test('background copies give way to a task even inside a block, and have the whole limit after it', async () => {
  const { child, pass } = parent(20_000);
  const copies = Array.from({ length: 8 }, () => child({ urgency: 'background' }));
  await pass(1000);
  const task = child();
  await pass(10_000);
  expect(task.bytes).toBeGreaterThan(0.9 * 200_000);
  task.leave();
  const before = totalOf(copies);
  await pass(10_000);
  expect((totalOf(copies) - before) / 200_000).toBeCloseTo(1, 1);
  for (const copy of copies) expect(copy.longestSilenceMs).toBeLessThan(HEARTBEAT_MS);
});
