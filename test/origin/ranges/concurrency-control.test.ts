import { expect, test } from 'vitest';
import { ConcurrencyControl, MAX_LIMIT } from '../../../src/origin/ranges/concurrency-control.ts';

const LINK_BYTES_PER_MS = 12_500;

/** Ten seconds on a link of 100 Mbit/s. Gives each millisecond's width, and the most that was asked for early. */
function simulate({ connectionBytesPerMs, isWaiting = true, coldForMs = 0, maxConnections = undefined }) {
  const control = new ConcurrencyControl(false, maxConnections);
  const limits = [];
  let aheadBytes = 0;
  for (let nowMs = 0, open = 0; nowMs < 10_000; nowMs++) {
    // Each connection begins a new range this often.
    if (nowMs % 20 === 0) open = 0;
    for (; open < control.limit; open++) control.answered(1);
    open = control.limit;
    if (!isWaiting) control.busy(1);
    const bytesPerMs = nowMs < coldForMs ? LINK_BYTES_PER_MS / 8 : connectionBytesPerMs;
    control.received(Math.min(open * bytesPerMs, LINK_BYTES_PER_MS), nowMs);
    aheadBytes = Math.max(aheadBytes, (control.limit - 1) * control.rangeBytes(1e12));
    limits.push(control.limit);
  }
  return { limits, aheadBytes, share: (limit) => limits.filter((each) => each === limit).length / limits.length };
}

test('on a full link a read keeps to one connection, and a trial delays the stream by under 50 ms', () => {
  const { limits, share, aheadBytes } = simulate({ connectionBytesPerMs: Infinity });
  expect([Math.max(...limits), share(1) > 0.97]).toEqual([2, true]);
  expect(aheadBytes / LINK_BYTES_PER_MS).toBeLessThan(50);
});

test.each([2, 4, 8, MAX_LIMIT])('a read settles on %i connections if that many fill the link', (needed) => {
  expect(simulate({ connectionBytesPerMs: LINK_BYTES_PER_MS / needed }).share(needed)).toBeGreaterThan(0.9);
});

test('a read gives up the connections that only a cold origin needed', () => {
  const { limits, share } = simulate({ connectionBytesPerMs: Infinity, coldForMs: 400 });
  expect(Math.max(...limits)).toBeGreaterThanOrEqual(8);
  expect(share(1)).toBeGreaterThan(0.85);
});

test('a busy consumer gets no second connection', () => {
  expect(simulate({ connectionBytesPerMs: 1000, isWaiting: false }).share(1)).toBe(1);
});

test('a read keeps within the connections that it is allowed', () => {
  expect(Math.max(...simulate({ connectionBytesPerMs: 500, maxConnections: 5 }).limits)).toBe(4);
});
